"""Whether a sampler or a stream can say where it is."""

from typing import Any

from feedline._imports import imported


def is_stateful(value: object) -> bool:
    return all(callable(getattr(value, name, None)) for name in ("state_dict", "load_state_dict"))


def is_lossy(stream: object) -> bool:
    """A Hugging Face stream's state leaves out the samples that wait in its shuffle buffer."""
    module = imported("datasets.iterable_dataset")
    if module is None or not isinstance(stream, module.IterableDataset):
        return False
    steps: list[Any] = [stream._ex_iterable]
    for step in steps:
        if isinstance(step, module.BufferShuffledExamplesIterable):
            return True
        steps += (
            [step.ex_iterable]
            if hasattr(step, "ex_iterable")
            else getattr(step, "ex_iterables", [])
        )
    return False
