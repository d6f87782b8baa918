"""What each of feedline.sources implements, so that its batches are read and decoded whole."""

import contextlib
import enum
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from feedline import _arguments, _traffic
from feedline._imports import imported


class FileWork(NamedTuple):
    read_seconds: float = 0.0
    cache_hits: int = 0
    cache_misses: int = 0
    cache_bytes: int = 0
    stamps: int = 0  # The sum of the files' fingerprints, as they were read.


# Is given a task's indices, its stamps and seconds, and whether it ran on a shared pool. Tells
# whether it would read the same now.
StampCheck = Callable[[list[int], int, float, bool], bool]

_NO_WORK = FileWork()
_work: FileWork | None = None

NO_STEP = 2**64 - 1
progress: Any = [NO_STEP]  # An executor puts here the cell in which it notes its step.


class Form(enum.Enum):
    """What is to become of the samples that are read together."""

    SAMPLES = enum.auto()  # Any code may see them.
    BATCH = enum.auto()  # They go straight to _collation(), so images may lie in the slot.
    LEVELS = enum.auto()  # Likewise, and the batch is to cross a network or a bus as uint8.


class BatchSource:
    """A map-style dataset whose samples follow from their indices and a seed each."""

    def __len__(self) -> int:
        raise NotImplementedError

    def _read(
        self,
        indices: Sequence[int],
        seeds: Sequence[int],
        begin_row: Callable[[int], None],
        form: Form = Form.SAMPLES,
    ) -> list[Any]:
        """Each row's sample, or its exception. It calls count() with what the reading took."""
        raise NotImplementedError

    def _read_batches(self, batches: Sequence[Sequence[int]]) -> list[Any] | None:
        """What _collation() would make of each one's rows, if it can give that with no draws.

        The arrays may lie in the slot. If it gives None or raises, the rows are read instead.
        """

    def _joined(self, others: Sequence[object]) -> "BatchSource | None":
        """One source of its samples and then the others', if that has _read_batches()."""

    def _is_plain(self) -> bool:
        """Whether _read() gives what indexing would, so that no code of the user's is passed by."""
        raise NotImplementedError

    def _has_callables(self) -> bool:
        raise NotImplementedError

    def _seeds(self, indices: Sequence[int], places: tuple[int, int, int] | None) -> list[int]:
        """From a request's `seeds`, or else drawn as indexing draws them."""
        return [0] * len(indices)

    def _stamp_check(self) -> StampCheck | None:
        """For one epoch's batches that were made before it began. With None, none are made."""

    def _reads_only_versions(self) -> bool:
        """Whether, so far, it has run no callable, and read only files that may not change."""
        return False

    def _is_self_contained(self) -> bool:
        """Whether reading it depends on no library's state, no variable and no generator."""
        return False

    def _expect(self, indices: Sequence[int], plan: Any = None) -> None:
        """They are about to be read, together or one by one. `plan` is their request's."""

    def _replacement(self, index: int, attempt: int, failed: int) -> int:
        """For an index that was drawn to replace the `failed` one, it or one that serves better."""
        return index

    def _collation(self) -> Callable[[list[Any]], Any] | None:
        """What makes a batch of its samples, if the default collation does not."""

    def _image_views(self) -> object:
        """Sources for which it is equal, and not None, may decode into the rows of one batch."""

    def _blocks(self) -> Any:
        """Its _records.blocks.Stored, if it is to be shuffled by blocks."""

    def _digest(self) -> str | None:
        """If it has arranged its samples itself, what tells that arrangement from others."""

    def _native_source(self) -> Any:
        """What executors with no interpreter need to load it, if they can."""

    def _names(self) -> tuple[str, ...] | None:
        """The keys of its samples, if they are dicts and not tuples."""

    def _as_counted(self, size: object) -> "BatchSource":
        """The source whose places a state with this size means."""
        return self


def checked_index(index: object, size: int) -> int:
    number = _arguments.whole("index", index)
    if not -size <= number < size:
        raise IndexError(f"there is no sample {number} among {size}")
    return number % size


def fetches_in_bulk(dataset: Any) -> bool:
    """torch's Subset has __getitems__ only to pass it on, and single calls are easier to blame."""
    bulk = getattr(type(dataset), "__getitems__", None)
    data = imported("torch.utils.data")
    if data is not None and bulk is data.Subset.__getitems__:
        return fetches_in_bulk(dataset.dataset)
    return callable(getattr(dataset, "__dict__", {}).get("__getitems__", bulk))


def indexes_as(source: object, own: Any) -> bool:
    """Whether a subclass of `own` has left its indexing and its length as they were."""
    kind: Any = type(source)
    is_own = kind.__getitem__ is own.__getitem__ and kind.__len__ is own.__len__
    return is_own and not getattr(source, "__getitems__", None)


def tell_epoch(holders: Iterable[object], epoch: int) -> None:
    """Each that has a set_epoch() hears it once."""
    for holder in {id(it): it for it in holders}.values():
        if callable(tell := getattr(holder, "set_epoch", None)):
            tell(epoch)


def is_stream_class(kind: type) -> bool:
    """Such a class may inherit a __getitem__."""
    return any(base.__name__ in ("IterableDataset", "IterDataset") for base in kind.__mro__)


def is_indexed(dataset: object) -> bool:
    """Whether its samples can be had by their numbers. Hugging Face's dict of splits cannot."""
    kind = type(dataset)
    is_other = isinstance(dataset, str | bytes) or is_stream_class(kind)
    is_splits = isinstance(dataset, Mapping) and 0 not in dataset
    return hasattr(kind, "__getitem__") and hasattr(kind, "__len__") and not (is_other or is_splits)


def blocks_of(dataset: object) -> Any:
    """How it is stored, if it is a source whose records lie in large files."""
    return dataset._blocks() if isinstance(dataset, BatchSource) else None


def digest_of(dataset: object) -> str | None:
    return dataset._digest() if isinstance(dataset, BatchSource) else None


def plain(dataset: object) -> BatchSource | None:
    return dataset if isinstance(dataset, BatchSource) and dataset._is_plain() else None


def behind(dataset: Any) -> BatchSource | None:
    """The source that the dataset is, or is torch's Subset of."""
    data = imported("torch.utils.data")
    while data is not None and type(dataset) is data.Subset:
        dataset = dataset.dataset
    return dataset if isinstance(dataset, BatchSource) else None


def locate(dataset: Any, keys: Sequence[Any]) -> tuple[BatchSource, list[int]] | None:
    """The source that is behind the dataset, and its indices, unless a key is wrong."""
    try:
        while not isinstance(dataset, BatchSource):
            keys, dataset = [dataset.indices[key] for key in keys], dataset.dataset
        every = range(len(dataset))
        indices = [every[operator.index(key)] for key in keys]
    except (TypeError, LookupError, AttributeError):
        return None
    return None if bool in map(type, keys) else (dataset, indices)


def count(work: FileWork) -> None:
    global _work
    seconds, hits, misses, _, stamps = map(operator.add, _work or _NO_WORK, work)
    _work = FileWork(seconds, hits, misses, work.cache_bytes, stamps % 2**64)


def take_work() -> FileWork | None:
    """All in this process since the last call."""
    global _work
    work, _work = _work, None
    return work


@contextlib.contextmanager
def awaiting_storage() -> Iterator[None]:
    """No sample is timed meanwhile, so that an outage does not fail it by its sample_timeout."""
    step, progress[0] = progress[0], NO_STEP
    try:
        yield
    finally:
        progress[0] = step
        _traffic.claim()
