"""Steps in where each framework would start its workers, as soon as the script imports it.

Wrappers rebuild a loader as a plain one of the framework's, so the loader's class is no place.
"""

import functools
import importlib
import inspect
import logging
from collections.abc import Callable
from typing import Any

from feedline import _floors, _semaphores
from feedline._imports import when_imported
from feedline._routing_options import DEFAULTS, Options

_TORCH = "torch.utils.data.dataloader"
_TORCHDATA = "torchdata.stateful_dataloader.stateful_dataloader"
_KERAS = "keras.src.trainers.data_adapters.py_dataset_adapter"
_OLD_KERAS = ("tf_keras.src.utils.data_utils", "keras.src.utils.data_utils")
_USE_ANOTHER = "use torch's DataLoader or feedline.Loader"
_warned: set[str] = set()

patched: Options | None = None  # Once this process is patched.


@functools.cache
def install() -> None:
    """Until patch() is called, the hooks pass on all but feedline.torch.DataLoader's work."""
    when_imported("_multiprocessing", _semaphores.keep_descriptors)
    hooks = {_TORCH: _hook_torch, _TORCHDATA: _hook_torchdata, _KERAS: _hook_keras}
    when_imported("cv2", _note_opencvs_seed)
    for name, hook in (hooks | dict.fromkeys(_OLD_KERAS, _watch_old_keras)).items():
        when_imported(name, functools.partial(_apply, hook))


def _apply(hook: Callable[[Any], None], module: Any) -> None:
    try:
        hook(module)
    except AttributeError as error:
        _warn_once(f"the loaders of {module.__name__}", f"this release is unknown to it ({error})")


def _warn_once(subject: str, reason: str, remedy: str = _USE_ANOTHER) -> None:
    if subject not in _warned:
        _warned.add(subject)
        logging.getLogger("feedline").warning(
            "feedline cannot route %s, since %s. Its own workers will be started, and may be "
            "forked from the trainer; to avoid that, %s",
            subject,
            reason,
            remedy,
        )


def _is_supported(subject: str) -> bool:
    """A script whose framework is too old runs as it would without feedline."""
    if (reason := _floors.shortfall()) is not None:
        _warn_once(subject, reason, "upgrade it")
    return reason is None


def _options_of(loader: Any) -> Options | None:
    """None if the loader is to be left alone."""
    context = getattr(loader, "multiprocessing_context", None)
    own: Options | None = getattr(context, "feedline_options", None)
    if own is not None:
        return own.over(patched).over(DEFAULTS)
    if loader.num_workers and patched is not None and _is_supported("a DataLoader"):
        return patched.over(DEFAULTS)
    return None


def _divert(kind: Any, module: str) -> None:
    """Has `kind(loader, ...)` give the iterator that the drop-in's `module` opens."""

    def new(cls: type, loader: Any = None, *more: object, **named: object) -> object:
        if cls is kind and (chosen := _options_of(loader)) is not None:
            routed = importlib.import_module(f"feedline._trainer.drop_in.{module}")
            if (iterator := routed.open_iterator(loader, chosen, *more, **named)) is not None:
                iterator._stands_for = kind
                return iterator
        return object.__new__(cls)

    kind.__new__ = staticmethod(new)


def _note_opencvs_seed(module: Any) -> None:
    """Executors are to have it, and OpenCV cannot be asked."""
    if (original := vars(module).get("setRNGSeed")) is not None:

        @functools.wraps(original)
        def set_seed(seed: int) -> None:
            original(seed)
            vars(set_seed)["last_seed"] = seed

        module.setRNGSeed = set_seed


def _hook_torch(module: Any) -> None:
    _divert(module._MultiProcessingDataLoaderIter, "torch_iterator")
    _divert(module._SingleProcessDataLoaderIter, "torch_iterator")
    begin, context = module._BaseDataLoaderIter.__init__, module.DataLoader.multiprocessing_context

    @functools.wraps(begin)
    def watch(iterator: Any, loader: Any, *more: object, **named: object) -> None:
        is_ours = type(iterator).__module__.startswith("feedline.")
        if not is_ours and loader.num_workers and _options_of(loader) is not None:
            kind = type(loader).__qualname__
            _warn_once(f"a {kind}", f"it has an iterator of its own, {type(iterator).__qualname__}")
        begin(iterator, loader, *more, **named)

    def set_context(loader: Any, value: object) -> None:
        """torch refuses a context for num_workers=0, but ours brings the options along."""
        if hasattr(value, "feedline_options"):
            loader._DataLoader__multiprocessing_context = value
        else:
            context.fset(loader, value)

    module._BaseDataLoaderIter.__init__ = watch
    module.DataLoader.multiprocessing_context = context.setter(set_context)


def _hook_torchdata(module: Any) -> None:
    _divert(module._StatefulMultiProcessingDataLoaderIter, "torchdata_iterator")
    _divert(module._StatefulSingleProcessDataLoaderIter, "torchdata_iterator")


def _hook_keras(module: Any) -> None:
    kind = module.OrderedEnqueuer
    if "workers" in inspect.signature(kind.start).parameters:
        _watch_pools(module, "a PyDataset", "this release of Keras is too old", "upgrade it")
        return

    def new(cls: type, *given: Any, **named: Any) -> object:
        is_wanted = cls is kind and _starts_processes(module, named.get("use_multiprocessing"))
        if patched is not None and is_wanted and _is_supported("a PyDataset"):
            from feedline._trainer.drop_in.keras_enqueuer import Enqueuer

            return Enqueuer(patched.over(DEFAULTS), *given, **named)
        return object.__new__(cls)

    kind.__new__ = staticmethod(new)
    _watch_pools(module, "a PyDataset", "it is read by an enqueuer that is not Keras's usual one")


def _starts_processes(module: Any, use_multiprocessing: object) -> bool:
    return bool(use_multiprocessing) and not getattr(module, "_FORCE_THREADPOOL", False)


def _watch_old_keras(module: Any) -> None:
    if hasattr(module, "get_pool_class"):
        _watch_pools(module, "a Sequence", "it belongs to Keras 2")


def _watch_pools(module: Any, subject: str, reason: str, remedy: str = _USE_ANOTHER) -> None:
    choose = module.get_pool_class

    @functools.wraps(choose)
    def watch(use_multiprocessing: bool) -> object:
        if patched is not None and _starts_processes(module, use_multiprocessing):
            _warn_once(subject, reason, remedy)
        return choose(use_multiprocessing)

    module.get_pool_class = watch
