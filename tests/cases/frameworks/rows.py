"""What the scripts beside this have in common. Their last argument names the loader's class."""

import importlib
import sys

import torch

SIZE = 24
module, _, name = sys.argv[-1].rpartition(".")
Loader = getattr(importlib.import_module(module), name)


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        assert torch.utils.data.get_worker_info() is not None
        return {"index": torch.tensor(index), "noise": torch.rand(1)}


def make_loader():
    return Loader(Rows(), batch_size=3, shuffle=True, num_workers=2)


def gathered(own):
    """Each rank's."""
    every = [None] * torch.distributed.get_world_size()
    # gloo's threads abort a process that exits while they still hold tensors, so they are joined.
    group = torch.distributed.new_group()
    torch.distributed.all_gather_object(every, own, group)
    torch.distributed.destroy_process_group(group)
    assert len(every) == 2
    return every


def check_epochs(epochs):
    """Each is this rank's batches."""
    for batches in epochs:
        indices = [index for own in gathered(batches) for batch in own for index in batch]
        assert sorted(indices) == list(range(SIZE)), indices
    assert epochs[0] != epochs[1]
