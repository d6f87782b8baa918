"""Each loader on a Python dataset, giving shuffled batches in order."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from workloads import Workload


class Endless:
    """Epochs from a peer's one endless iterator, which is how it keeps its workers."""

    def __init__(self, batches: Iterable[Any], dataset: Any, workload: Workload) -> None:
        self._batches = iter(batches)
        self._count = -(-len(dataset) // workload.batch_size)
        self._ahead = 8 * workload.workers

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self._batches, self._count)

    def drain(self) -> None:
        """Takes more than it can have made ahead."""
        for _ in range(self._ahead):
            next(self._batches)


def feedline(dataset: Any, workload: Workload) -> Iterable[Any]:
    from feedline import Loader

    return Loader(
        dataset, workload.batch_size, shuffle=True, num_workers=workload.workers, framework="torch"
    )


def _drop_in(dataset: Any, workload: Workload, persistent: bool, **options: Any) -> Iterable[Any]:
    from feedline.torch import DataLoader

    return DataLoader(
        dataset,
        workload.batch_size,
        shuffle=True,
        num_workers=workload.workers,
        persistent_workers=persistent,
        **options,
    )


def _torch(
    dataset: Any, workload: Workload, start: str | None, persistent: bool = False
) -> Iterable[Any]:
    from torch.utils.data import DataLoader

    _one_thread()
    return DataLoader(
        dataset,
        workload.batch_size,
        shuffle=True,
        num_workers=workload.workers if start else 0,
        persistent_workers=persistent,
        multiprocessing_context=start,
    )


def _stack(samples: Any) -> Any:
    rows = (each.values() if isinstance(each, dict) else each for each in samples)
    values, labels = zip(*rows, strict=True)
    return np.stack(values), np.array(labels)


def _one_thread(*_: int) -> None:
    import torch

    torch.set_num_threads(1)


def grain(dataset: Any, workload: Workload) -> Iterable[Any]:
    """In worker processes, with no reading threads, as it advises for data in memory."""
    import grain

    batches = (
        grain.MapDataset.source(dataset)
        .shuffle(0)
        .repeat()
        .batch(workload.batch_size, batch_fn=_stack)
    )
    stream = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    processes = grain.MultiprocessingOptions(workload.workers, per_worker_buffer_size=2)
    return Endless(stream.mp_prefetch(processes, _one_thread), dataset, workload)


def spdl(dataset: Any, workload: Workload) -> Iterable[Any]:
    """In threads, which is its design, a whole batch at a time."""
    from spdl.pipeline import PipelineBuilder

    def indices() -> Iterator[list[int]]:
        for epoch in itertools.count():
            order = np.random.default_rng(epoch).permutation(len(dataset)).tolist()
            for start in range(0, len(order), workload.batch_size):
                yield order[start : start + workload.batch_size]

    def load(batch: list[int]) -> Any:
        return _stack([dataset[index] for index in batch])

    _one_thread()
    builder: Any = PipelineBuilder()
    pipeline = (
        builder.add_source(indices())
        .pipe(load, concurrency=workload.workers, output_order="input")
        .add_sink(2 * workload.workers)
        .build(num_threads=workload.workers)
    )
    pipeline.start()
    return Endless(pipeline, dataset, workload)


LOADERS: dict[str, Callable[[Any, Workload], Iterable[Any]]] = {
    "feedline": feedline,
    "drop_in": functools.partial(_drop_in, persistent=True),
    "drop_in_not_persistent": functools.partial(_drop_in, persistent=False),
    "drop_in_by_batch": functools.partial(_drop_in, persistent=True, seeding="batch"),
    "torch": functools.partial(_torch, start="fork", persistent=True),
    "torch_no_workers": functools.partial(_torch, start=None),
    "torch_fork": functools.partial(_torch, start="fork"),
    "torch_spawn": functools.partial(_torch, start="spawn"),
    "grain": grain,
    "spdl": spdl,
}
