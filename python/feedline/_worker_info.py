import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True, slots=True)
class WorkerInfo:
    id: int
    num_workers: int
    seed: int
    epoch: int
    rank: int
    world_size: int
    dataset: Any = dataclasses.field(repr=False)


# WorkerInfo's fields. They change with every batch, and few datasets ask.
current: tuple[int, int, int, int, int, int, Any] | None = None


def worker_info() -> WorkerInfo | None:
    """Where the calling dataset code runs, or None if no loader is running it."""
    return None if current is None else WorkerInfo(*current)
