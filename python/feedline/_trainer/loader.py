import json
import logging
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, Self

from feedline import _arguments, _native, sources
from feedline._trainer import placement
from feedline._trainer.shard import resolve as resolve_shard

_log = logging.getLogger("feedline")


def _warn(message: str) -> None:
    _log.warning("%s", message)


class Loader:
    """Gives a source's batches as (images, labels). Each pass over it is the next epoch.

    Each batch comes once and in order, with the same bytes for the same seed, whatever the number
    of executors and whichever helper process dies. A batch is yours for as long as any view of it
    lives. docs/reference.md describes the arguments.
    """

    __module__ = "feedline"

    def __init__(
        self,
        dataset: sources.ImageFolder | sources.ImageList,
        batch_size: int | None = 1,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        num_workers: int | None = None,
        shard: tuple[int, int] | str | None = None,
        uneven: str = "pad",
        device: object = None,
        framework: str | None = None,
        prefetch_bytes: int | None = None,
        on_error: str = "raise",
        metrics_port: int | str | None = None,
    ) -> None:
        if not isinstance(dataset, sources.ImageFolder | sources.ImageList):
            raise TypeError(
                "dataset must be a feedline.sources.ImageFolder or ImageList, "
                f"got {type(dataset).__module__}.{type(dataset).__qualname__}"
            )
        if type(dataset).__getitem__ is not sources.ImageList.__getitem__:
            raise TypeError(
                f"{type(dataset).__qualname__} overrides __getitem__, which native executors never "
                "call; choose the files and labels with ImageList instead"
            )
        self._dataset = dataset
        self._batch_size = _arguments.whole_or_none("batch_size", batch_size)
        self._placement = placement.choose(device, framework, dataset._source.dtype())
        options = _native.Options(
            batch_size=1 if self._batch_size is None else self._batch_size,
            shuffle=_arguments.flag("shuffle", shuffle),
            seed=_arguments.whole("seed", seed, _arguments.UINT64),
            drop_last=_arguments.flag("drop_last", drop_last),
            num_workers=_arguments.whole_or_none("num_workers", num_workers),
            shard=_native.Shard(*resolve_shard(shard)),
            uneven=_native.Uneven[_arguments.choice("uneven", uneven, _native.Uneven.__members__)],
            device=self._placement.device_name,
            prefetch_bytes=_arguments.whole_or_none("prefetch_bytes", prefetch_bytes),
            on_error=_native.OnError[
                _arguments.choice("on_error", on_error, _native.OnError.__members__)
            ],
            metrics_port="" if metrics_port is None else str(metrics_port),
        )
        self._engine = _native.Engine(
            dataset._source, options, _warn, self._placement.device_memory
        )

    @property
    def dataset(self) -> sources.ImageFolder | sources.ImageList:
        return self._dataset

    @property
    def batch_size(self) -> int | None:
        return self._batch_size

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return len(self._engine)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        """Starts the next epoch, even if the last was not finished."""
        return _Epoch(self._engine.start_pass(), self._placement, self._batch_size is not None)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the next pass runs. A loaded state's place in it is kept."""
        self._engine.set_epoch(_arguments.whole("epoch", epoch, _arguments.UINT64))

    def state_dict(self) -> dict[str, Any]:
        """The place after the newest iterator's last batch, as plain JSON values."""
        state: dict[str, Any] = json.loads(self._engine.state())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, at this loader's batch size and world size."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be what state_dict() returned, got {type(state).__name__}")
        # Other libraries add keys of their own, with any kind of value.
        self._engine.load_state(json.dumps(dict(state), default=repr, skipkeys=True))

    def stats(self) -> dict[str, float]:
        """Each metric's value, under its name and labels as Prometheus writes them."""
        return self._engine.stats()

    def report(self) -> str:
        """What limits the loader and what to change, in words."""
        return self._engine.report()

    def close(self) -> None:
        """Ends the executors. Batches already delivered stay valid."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Loader cannot be pickled or copied; save its state_dict(), or send its dataset and "
            "make the Loader where it will be used"
        )


class _Epoch(Iterator[tuple[Any, Any]]):
    """Not a generator, so that it goes on after raising a batch's error."""

    def __init__(self, native: _native.Pass, place: placement.Placement, batched: bool) -> None:
        self._pass = native
        self._placement = place
        self._batched = batched
        self._lock = threading.Lock()

    def __next__(self) -> tuple[Any, Any]:
        with self._lock:
            arrays = self._pass.next(self._placement.stream())
        if arrays is None:
            raise StopIteration
        images, labels = self._placement.convert(*arrays)
        return (images, labels) if self._batched else (images[0], labels[0])
