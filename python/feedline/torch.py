"""A drop-in for torch's DataLoader. Importing this imports torch."""

import inspect as _inspect
import multiprocessing.context as _context
import typing as _typing
from collections import abc as _abc

import torch.utils.data as _data

from feedline import _floors, _stage
from feedline._patch import hooks as _hooks
from feedline._routing_options import Options as _Options

__all__ = ["DataLoader"]

_Sample_co = _typing.TypeVar("_Sample_co", covariant=True)

_floors.require("torch")
_hooks.install()

# torch has it from 2.6. feedline's iterator serves it under any release.
_TAKES_IN_ORDER = "in_order" in _inspect.signature(_data.DataLoader.__init__).parameters


class _Context(_context.ForkContext):
    """Marks a loader as ours. Wrappers that rebuild one as torch's own pass its context on."""

    def __init__(self, options: _Options, replaced: object) -> None:
        self.feedline_options = options
        # The script's own choice, or None.
        self.feedline_replaced: object = getattr(replaced, "feedline_replaced", replaced)


class DataLoader(_data.DataLoader[_Sample_co]):
    """torch's DataLoader, with workers that are fresh, CPU-only processes.

    docs/moving-over.md describes the added arguments, and every difference from torch.
    """

    # Lightning reads this signature, and rebuilds the loader from attributes of the same names.
    def __init__(
        self,
        dataset: _typing.Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: _abc.Iterable[_typing.Any] | None = None,
        batch_sampler: _abc.Iterable[_typing.Any] | None = None,
        num_workers: int = 0,
        collate_fn: _abc.Callable[[_typing.Any], _typing.Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: _abc.Callable[[int], None] | None = None,
        multiprocessing_context: _typing.Any = None,
        generator: _typing.Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        broker: str | None = None,
        device: object = None,
        stages: _abc.Iterable[_stage.Stage] = (),
        on_error: str | None = None,
        sample_timeout: float | None = None,
        seeding: str | None = None,
        native: bool | None = None,
    ) -> None:
        given = _Options(
            broker,
            device,
            on_error,
            sample_timeout,
            seeding,
            _stage.checked(stages) or None,
            native,
        )
        options = given.over(getattr(multiprocessing_context, "feedline_options", None))
        self.broker = options.broker
        self.device = options.device
        self.stages = options.stages or ()
        self.on_error = options.on_error
        self.sample_timeout = options.sample_timeout
        self.seeding = options.seeding
        self.native = options.native
        self.in_order = in_order
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            **({"in_order": in_order} if _TAKES_IN_ORDER else {}),
        )

    @property
    def multiprocessing_context(self) -> _Context:
        return _Context(
            _Options(
                self.broker,
                self.device,
                self.on_error,
                self.sample_timeout,
                self.seeding,
                _stage.checked(self.stages) or None,
                self.native,
            ),
            vars(self).get("_DataLoader__multiprocessing_context"),
        )

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: object) -> None:
        """torch checks it. It says only whether workers may be forked as a last resort."""
        vars(_data.DataLoader)["multiprocessing_context"].fset(self, context)
