import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self

from feedline import _arguments, _native, _stage
from feedline._mix import lengths as bucket_lengths
from feedline._trainer import global_batch, lightning
from feedline._trainer.dataset_spec import DatasetSpec
from feedline._trainer.placed_loader import Arguments, PlacedLoader, Ranks, assumed_ranks
from feedline._trainer.shard import resolve as resolve_shard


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
        lengths: object = None,
        max_padded: float | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        worker_init_fn: Callable[[int], object] | None = None,
        num_workers: int | None = None,
        broker: str | None = None,
        shard: object = None,
        uneven: str = "pad",
        device: object = None,
        framework: str | None = None,
        stages: Iterable[_stage.Stage] = (),
        prefetch_bytes: int | None = None,
        on_error: str = "raise",
        sample_timeout: float | None = None,
        metrics_port: int | str | None = None,
        native: bool = True,
    ) -> None:
        batch_size = _arguments.whole_or_none("batch_size", batch_size)
        buckets = bucket_lengths.checked(dataset, lengths, max_padded, batch_size)
        self._spec = DatasetSpec(
            dataset=dataset,
            batch_size=1 if batch_size is None and buckets is not None else batch_size,
            shuffle=_arguments.flag("shuffle", shuffle),
            seed=_arguments.whole("seed", seed, _arguments.UINT64),
            drop_last=_arguments.flag("drop_last", drop_last),
            sampler=sampler,
            batch_sampler=batch_sampler,
            collate_fn=_arguments.function_or_none("collate_fn", collate_fn),
            worker_init_fn=_arguments.function_or_none("worker_init_fn", worker_init_fn),
            shard=None if shard is None else resolve_shard(shard),
            on_error=_arguments.choice("on_error", on_error, _native.OnError.__members__),
            native=_arguments.flag("native", native),
            lengths=buckets,
            has_peers=not isinstance(shard, Sequence | None),
        )
        options = {
            "num_workers": _arguments.whole_or_none("num_workers", num_workers),
            "uneven": _native.Uneven[
                _arguments.choice("uneven", uneven, _native.Uneven.__members__)
            ],
            "prefetch_bytes": _arguments.whole_or_none("prefetch_bytes", prefetch_bytes),
            "metrics_port": "" if metrics_port is None else str(metrics_port),
            "sample_timeout": _arguments.seconds_or_none("sample_timeout", sample_timeout),
            "broker": _arguments.text_or_none("broker", broker) or "",
        }
        steps = _stage.checked(stages)
        joined = global_batch.fit(shard, device, self._spec, steps)
        self._arguments = Arguments(
            self._spec, shard == "auto", options, device, framework, steps, joined
        )
        self._lock = threading.RLock()
        self._is_closed = False
        # A launcher may start its ranks and choose their devices after this. The next pass then
        # gets another PlacedLoader, which repeats the calls that led to where the pass starts.
        self._upcoming = PlacedLoader(self._arguments, Ranks.now(self._arguments))
        self._calls: list[Callable[[PlacedLoader], None]] = []
        # Those that later passes depend on too. With None, it is all that the next one does.
        self._lasting_calls: list[Callable[[PlacedLoader], None]] | None = []
        self._last_used = self._upcoming
        self._iterators: weakref.WeakKeyDictionary[Iterator[Any], PlacedLoader]
        self._iterators = weakref.WeakKeyDictionary()
        self._first_epoch = lightning.FirstEpoch(self._start_pass)

    @property
    def dataset(self) -> Any:
        return self._spec.dataset

    @property
    def batch_size(self) -> int | None:
        buckets = self._spec.lengths
        varies = self._spec.batch_sampler is not None or (buckets and buckets.max_padded)
        return None if varies else self._spec.batch_size

    @property
    def sampler(self) -> Iterable[Any] | None:
        return self._spec.sampler

    @property
    def batch_sampler(self) -> Any:
        """As given. With no sampler of either kind, Lightning finds here what hears its epoch."""
        is_listening = self._spec.user_order is None and lightning.is_in_use()
        return self._first_epoch if is_listening else self._spec.batch_sampler

    @property
    def collate_fn(self) -> Callable[[Any], Any] | None:
        return self._spec.collate_fn

    def __len__(self) -> int:
        """This rank's batches in a whole epoch."""
        return len(self._placed().engine)

    def __iter__(self) -> Iterator[Any]:
        """Starts the next epoch, even if the last was not finished."""
        return self._first_epoch.start(self._start_pass)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch that the next pass runs, and tells the sampler and the dataset.

        A loaded state's place in that epoch is kept.
        """
        number = _arguments.whole("epoch", epoch, _arguments.UINT64)
        self._move(lambda placed: placed.engine.set_epoch(number))
        self._first_epoch.is_open = False
        self._spec.set_epoch(number)

    def state_dict(self) -> dict[str, Any]:
        """The place after the newest iterator's last batch.

        It is plain JSON values, apart from a sampler's or a stream's own state.
        """
        placed = self._last_used if self._last_used.has_begun else self._placed()
        state: dict[str, Any] = placed.stages.state(placed.engine.state)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`."""
        if not isinstance(state, Mapping):
            raise TypeError(f"state must be what state_dict() returned, got {type(state).__name__}")
        if not self._is_closed and (assumed := assumed_ranks(self._arguments, state)):
            self._assume(assumed, state)
        self._move(lambda placed: placed.engine.load_state(state))
        kept = self.state_dict()  # The caller may change its own.
        self._calls = [lambda other: other.engine.load_state(kept, is_repeated=True)]
        self._first_epoch.is_open = False
        self._lasting_calls = None if self._upcoming.engine.carries_over else []

    def stats(self) -> dict[str, float]:
        """Each metric's value, under its name and labels as Prometheus writes them."""
        return self._last_used.engine.context.stats()

    def report(self) -> str:
        """What limits the loader and what to change, in words."""
        return self._last_used.stages.report(self._last_used.engine.report)

    def close(self) -> None:
        """Ends the executors. Batches already delivered stay valid."""
        self._is_closed = True
        for placed in {self._upcoming, self._last_used, *self._iterators.values()}:
            placed.close()

    def _start_pass(self, chosen: int | None) -> Iterator[Any]:
        if chosen is not None:
            self._move(lambda placed: placed.engine.set_epoch(chosen))
        placed = self._last_used = self._placed(PlacedLoader.suits_a_pass)
        batches, epoch = placed.start_pass()
        if self._lasting_calls is None:
            self._lasting_calls = self._calls
        self._calls = [*self._lasting_calls, lambda other: other.engine.set_epoch(epoch + 1)]
        self._iterators[batches] = placed
        return batches

    def _placed(
        self, suits: Callable[[PlacedLoader, Ranks], bool] = PlacedLoader.suits
    ) -> PlacedLoader:
        """For the ranks as they are now."""
        with self._lock:
            ranks = Ranks.now(self._arguments)
            if not self._is_closed and not suits(self._upcoming, ranks):
                self._replace(ranks, self._calls)
            return self._upcoming

    def _replace(self, ranks: Ranks, calls: list[Callable[[PlacedLoader], None]]) -> None:
        self._upcoming.engine.context.unregister()  # The new one takes its place among the metrics.
        self._upcoming = PlacedLoader(self._arguments, ranks)
        self._calls = []  # A state that these ranks refuse is dropped.
        for call in calls:
            call(self._upcoming)
        self._calls = calls

    def _assume(self, ranks: Ranks, state: Mapping[str, Any]) -> None:
        """A state that even its own ranks refuse leaves the loader at its place."""
        calls = self._calls
        try:
            self._replace(ranks, [lambda placed: placed.engine.load_state(state)])
        except ValueError:
            self._replace(Ranks.now(self._arguments), calls)
            raise

    def _move(self, call: Callable[[PlacedLoader], None]) -> None:
        call(placed := self._placed())
        placed.stages.forget_place()
        self._last_used = placed
        self._calls.append(call)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Loader cannot be pickled or copied; save its state_dict(), or send its dataset and "
            "make the Loader where it will be used"
        )
