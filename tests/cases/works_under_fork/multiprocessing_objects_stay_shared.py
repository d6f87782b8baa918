"""Arrays, queues, events, pipes, managers and named memory all work between trainer and workers."""

import multiprocessing as mp
from multiprocessing import shared_memory

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset


class Reporting(Dataset):
    def __init__(self, manager, segment):
        self.counts = mp.Array("i", 4)
        self.cache = np.ctypeslib.as_array(mp.RawArray("d", 8)).reshape(4, 2)
        self.grid = torch.zeros(2, 4).share_memory_()[1]
        self.queue, self.simple, self.done = mp.Queue(), mp.SimpleQueue(), mp.Event()
        self.heard, self.said = mp.Pipe(duplex=False)
        self.spawn_lock = mp.get_context("spawn").Lock()
        self.table = manager.dict()
        self.segment_name = segment.name

    def __len__(self):
        return 4

    def __getitem__(self, index):
        with self.counts.get_lock(), self.spawn_lock:
            self.counts[index] += 1
            self.said.send(index)
        self.cache[index, 1] += 1
        self.grid[index] += 1
        self.queue.put(index)
        self.simple.put(index)
        self.table[index] = self.table.get(index, 0) + 1
        segment = shared_memory.SharedMemory(self.segment_name)
        segment.buf[index] += 1
        self.done.set()
        return index


if __name__ == "__main__":
    segment = shared_memory.SharedMemory(create=True, size=4)
    with mp.Manager() as manager:
        dataset = Reporting(manager, segment)
        loader = DataLoader(dataset, num_workers=2)
        for _ in range(2):
            assert len(list(loader)) == 4
            for take in (
                lambda: dataset.queue.get(timeout=5),
                dataset.simple.get,
                dataset.heard.recv,
            ):
                assert sorted(take() for _ in range(4)) == [0, 1, 2, 3]
        assert dict(dataset.table) == dict.fromkeys(range(4), 2)
    for counts in (dataset.counts, dataset.cache[:, 1], dataset.grid, segment.buf):
        assert list(counts) == [2] * 4, counts
    assert dataset.done.is_set()
    segment.unlink()
    print("ok")
