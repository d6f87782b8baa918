from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn, Self

from feedline import _arguments, _native, _stage
from feedline._trainer import placement
from feedline._trainer.native_engine import NativeEngine, is_native
from feedline._trainer.python_jobs.engine import PythonEngine
from feedline._trainer.python_jobs.request import Request
from feedline._trainer.shard import resolve as resolve_shard
from feedline._trainer.stages.pipeline import Stages, first_place


class Loader:
    """Gives the batches of a native source or a Python dataset. Each pass is the next epoch.

    Each batch comes once and in order, with the same bytes for the same seed, whatever the number
    of executors and whichever helper process dies. A batch is yours for as long as any view of it
    lives. docs/reference.md describes the arguments.
    """

    __module__ = "feedline"

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        *,
        shuffle: bool = False,
        seed: int = 0,
        drop_last: bool = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        worker_init_fn: Callable[[int], object] | None = None,
        num_workers: int | None = None,
        broker: str | None = None,
        shard: tuple[int, int] | str | None = None,
        uneven: str = "pad",
        device: object = None,
        framework: str | None = None,
        stages: Iterable[_stage.Stage] = (),
        prefetch_bytes: int | None = None,
        on_error: str = "raise",
        sample_timeout: float | None = None,
        metrics_port: int | str | None = None,
    ) -> None:
        self._request = request = Request(
            dataset=dataset,
            batch_size=_arguments.whole_or_none("batch_size", batch_size),
            shuffle=_arguments.flag("shuffle", shuffle),
            seed=_arguments.whole("seed", seed, _arguments.UINT64),
            drop_last=_arguments.flag("drop_last", drop_last),
            sampler=sampler,
            batch_sampler=batch_sampler,
            collate_fn=_arguments.function_or_none("collate_fn", collate_fn),
            worker_init_fn=_arguments.function_or_none("worker_init_fn", worker_init_fn),
            shard=None if shard is None else resolve_shard(shard),
            on_error=_arguments.choice("on_error", on_error, _native.OnError.__members__),
        )
        stages = _stage.checked(stages)
        last_place = placement.choose(device, framework)
        place = first_place(stages, last_place)
        runs_natively = is_native(dataset) and all(
            part is None for part in (sampler, batch_sampler, collate_fn, worker_init_fn)
        )
        if has_one_lane := num_workers is None and request.is_stream:
            num_workers = 1
        options = _native.Options(
            batch_size=1 if request.batch_size is None else request.batch_size,
            shuffle=request.shuffle,
            seed=request.seed,
            drop_last=request.drop_last,
            num_workers=_arguments.whole_or_none("num_workers", num_workers),
            shard=_native.Shard(*(request.shard or (0, 1))),
            uneven=_native.Uneven[_arguments.choice("uneven", uneven, _native.Uneven.__members__)],
            device=place.device_name,
            prefetch_bytes=_arguments.whole_or_none("prefetch_bytes", prefetch_bytes),
            on_error=_native.OnError[request.on_error],
            metrics_port="" if metrics_port is None else str(metrics_port),
            sample_timeout=_arguments.seconds_or_none("sample_timeout", sample_timeout),
            broker=_arguments.text_or_none("broker", broker) or "",
        )
        self._engine = (
            NativeEngine(dataset, options, place, request.batch_size is not None)
            if runs_natively
            else PythonEngine(request, options, place)
        )
        desk = self._engine.desk
        self._has_stages = bool(stages)
        self._stages = Stages(
            stages, desk.with_executors(desk.cpus) if has_one_lane else desk, last_place
        )

    @property
    def dataset(self) -> Any:
        return self._request.dataset

    @property
    def batch_size(self) -> int | None:
        return None if self._request.batch_sampler is not None else self._request.batch_size

    @property
    def sampler(self) -> Iterable[Any] | None:
        return self._request.sampler

    @property
    def collate_fn(self) -> Callable[[Any], Any] | None:
        return self._request.collate_fn

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return len(self._engine)

    def __iter__(self) -> Iterator[Any]:
        """Starts the next epoch, even if the last was not finished."""
        request, begun = self._request, self._engine.start_pass()
        if not self._has_stages:
            return begun.batches
        shard = request.shard or resolve_shard("auto")
        return self._stages.begin(begun, request.seed, shard, request.batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the next pass runs, and tells the sampler and the dataset.

        A loaded state's place in that epoch is kept.
        """
        number = _arguments.whole("epoch", epoch, _arguments.UINT64)
        self._engine.set_epoch(number)
        self._stages.forget_place()
        self._request.set_epoch(number)

    def state_dict(self) -> dict[str, Any]:
        """The place after the newest iterator's last batch.

        It is plain JSON values, apart from a sampler's or a stream's own state.
        """
        state: dict[str, Any] = self._stages.state(self._engine.state)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be what state_dict() returned, got {type(state).__name__}")
        self._engine.load_state(state)
        self._stages.forget_place()

    def stats(self) -> dict[str, float]:
        """Each metric's value, under its name and labels as Prometheus writes them."""
        return self._engine.stats()

    def report(self) -> str:
        """What limits the loader and what to change, in words."""
        return self._stages.report(self._engine.report)

    def close(self) -> None:
        """Ends the executors. Batches already delivered stay valid."""
        self._stages.close()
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
