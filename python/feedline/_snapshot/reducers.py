"""How each kind of object travels that pickle cannot carry, or would carry wrongly."""

import collections
import concurrent.futures
import ctypes
import functools
import gc
import marshal
import mmap
import os
import pickle
import struct
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import cloudpickle
import numpy as np

from feedline._imports import imported
from feedline._snapshot import (
    arrays,
    caches,
    files,
    generators,
    instances,
    project,
    ranks,
    sets,
    sharing,
    stores,
)
from feedline._snapshot.mappings import Mappings

Reducer = Callable[[Any], Any]
Kinds = type | tuple[type, ...]

_VIEWS: Kinds = (
    *(type(view({})) for view in (dict.keys, dict.values, dict.items)),
    types.MappingProxyType,
)


def table(held_generators: list[Any], mapped: Mappings) -> list[tuple[Kinds, Reducer]]:
    """The reducers for one snapshot. They add each random generator to `held_generators`."""
    reducers = _by_kind(held_generators, mapped)
    if not mapped.is_remote:  # For another host, and in a batch, hooks do what they were made for.
        reducers += instances.Instances(_trial_chooser(), general).table()
    return reducers


def _trial_chooser() -> Callable[[type], Reducer]:
    reducers = functools.cache(lambda: _by_kind([], Mappings(False)))

    def choose(kind: type) -> Reducer:
        own = (reducer for kinds, reducer in reducers() if issubclass(kind, kinds))
        return next(own, None) or cloudpickle.Pickler.dispatch_table.get(kind) or general(kind)

    return choose


def _by_kind(held_generators: list[Any], mapped: Mappings) -> list[tuple[Kinds, Reducer]]:
    reducers: list[tuple[Kinds, Reducer]] = [
        (np.ndarray, arrays.Views(mapped).reduce),
        (memoryview, lambda view: (memoryview, (np.asarray(view),))),
        (struct.Struct, _reduce_struct),
        (mmap.mmap, mapped.reduce),
        (types.CodeType, _reduce_bytecode),
        (files.FILE_TYPES, functools.partial(files.reduce, mapped)),
        (ctypes.CDLL, _refuse_library),
        (type(os.environ), _reduce_environment),
        (type(threading.Lock()), lambda _: (threading.Lock, ())),
        (type(threading.RLock()), lambda _: (threading.RLock, ())),
        (threading.local, _reduce_thread_local),
        (caches.KIND, _reduce_cached_function),
        *generators.table(held_generators),
    ]
    if torch := imported("torch"):
        from feedline._snapshot import torch_arrays

        tensors = torch_arrays.Tensors(mapped)
        reducers += [(torch.Tensor, tensors.reduce), (torch.UntypedStorage, tensors.reduce_storage)]
    if pipes := imported("torch.utils.data.datapipes.datapipe"):
        # A loader wraps its DataPipe in this, which would pickle it apart from the snapshot.
        reducers.append(
            (pipes._DataPipeSerializationWrapper, lambda it: (type(it), (it._datapipe,)))
        )
    if not mapped.is_remote:
        reducers += [
            (_VIEWS, _reduce_view),
            (weakref.ProxyTypes, lambda proxy: (_proxy, (proxy.__reduce_ex__.__self__,))),
        ]
        if imported("PIL.Image"):
            from feedline._snapshot import pictures

            reducers.append((pictures.PIXELS, pictures.reduce))
    if fonts := imported("PIL.ImageFont"):
        from feedline._snapshot.pictures import reduce_font

        reducers.append((fonts.FreeTypeFont, reduce_font))
    if threads := imported("concurrent.futures.thread"):
        reducers.append((threads.ThreadPoolExecutor, _reduce_thread_pool))
    if bars := imported("tqdm.std"):
        # It only guards the terminal. Were it shared, no lane could go ahead once a bar was shown.
        reducers.append((bars.TqdmDefaultWriteLock, lambda _: (threading.RLock, ())))
    if c10d := imported(ranks.C10D):
        reducers.append((c10d.ProcessGroup, ranks.reduce_group))
    if jax := imported("jax"):
        from feedline._snapshot import jax_arrays

        reducers.append((jax.Array, jax_arrays.reduce))
    return reducers + sharing.table(mapped) + stores.table()


def general(kind: type) -> Reducer:
    """For a class with no reducer of its own. It mends what would pickle and then fail to load."""
    if issubclass(kind, BaseException) and isinstance(kind.__init__, types.FunctionType):
        return _reduce_exception
    if hasattr(kind, "__getattr__") and not hasattr(kind, "__setstate__"):
        return _reduce_delegator
    return lambda value: value.__reduce_ex__(5)


def _reduce_exception(error: BaseException) -> Any:
    """Its constructor need not take its `args`."""
    reduction = error.__reduce_ex__(5)
    if isinstance(type(error).__reduce__, types.FunctionType) or reduction[0] is not type(error):
        return reduction
    return _new, (type(error), *reduction[1]), *reduction[2:]


def _new(kind: Any, *arguments: object) -> Any:
    return kind.__new__(kind, *arguments)


def _reduce_delegator(value: Any) -> Any:
    """Pickle would ask the empty object for __setstate__, and its __getattr__ would recurse."""
    reduction = value.__reduce_ex__(5)
    if isinstance(reduction, str) or len(reduction) == 6:
        return reduction
    return *reduction, *[None] * (5 - len(reduction)), _set_state


def _set_state(value: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        object.__getattribute__(value, "__dict__").update(attributes)
    for name, item in (slots or {}).items():
        object.__setattr__(value, name, item)


def _reduce_bytecode(code: types.CodeType) -> Any:
    """cloudpickle would drop the file's name, which tracebacks need.

    marshal's version 2 has no references, whose presence varies between calls. Nor has it slices,
    which are constants from Python 3.14.
    """
    return _load_bytecode, (marshal.dumps(code.replace(co_consts=()), 2), code.co_consts)


def _load_bytecode(bare: bytes, constants: tuple[object, ...]) -> Any:
    return marshal.loads(bare).replace(co_consts=_interned(constants))


def _interned(constant: Any) -> Any:
    """Code would intern a set's strings itself, by making a new set in another order."""
    if type(constant) is frozenset:
        items, layout = sets.read(constant)
        return sets.freeze((list(map(_interned, items)), layout))
    if type(constant) is tuple:
        return tuple(map(_interned, constant))
    return sys.intern(constant) if type(constant) is str else constant


def _refuse_library(_: object) -> NoReturn:
    """It would pickle, and then fail to load."""
    raise TypeError("a C library has state of its own; load it at the top of a module")


def _reduce_environment(variables: object) -> Any:
    """It stands for the executor's own, so that no variable leaves this host inside it."""
    return getattr, (os, "environb" if variables is os.environb else "environ")


def _reduce_thread_local(local: threading.local) -> Any:
    """It keeps its constructor's arguments, for each thread that comes to use it."""
    kind = type(local)
    if kind.__reduce__ is not object.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__:
        return local.__reduce_ex__(5)
    values = dict(threading.local.__getattribute__(local, "__dict__"))
    held = gc.get_referents(local)
    at = next(place for place, part in enumerate(held) if type(part) is tuple)
    arguments, after = held[at], held[at + 1]
    keywords = after if type(after) is dict and all(type(key) is str for key in after) else {}
    return _thread_local, (kind, arguments, keywords), values, None, None, _fill_thread_local


def _thread_local(kind: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return threading.local.__new__(kind, *arguments, **keywords)


def _fill_thread_local(local: threading.local, values: dict[str, Any]) -> None:
    threading.local.__getattribute__(local, "__dict__").update(values)


def _reduce_thread_pool(pool: Any) -> Any:
    """It starts threads of its own as it is given work."""
    running = ("_work_queue", "_threads", "_idle_semaphore")
    return _thread_pool, (type(pool),), {k: it for k, it in vars(pool).items() if k not in running}


def _thread_pool(kind: Any) -> Any:
    made = object.__new__(kind)
    concurrent.futures.ThreadPoolExecutor.__init__(made)
    return made


def _reduce_struct(layout: struct.Struct) -> Any:
    if type(layout) is not struct.Struct:
        return layout.__reduce_ex__(5)
    return struct.Struct, (layout.format,)


def _reduce_view(view: Any) -> Any:
    """It goes on showing its dictionary, where cloudpickle would give it a copy."""
    [mapping] = gc.get_referents(view)
    if type(view) is types.MappingProxyType:
        return types.MappingProxyType, (mapping,)
    base = collections.OrderedDict if type(view).__name__.startswith("odict") else dict
    return getattr(base, type(view).__name__.partition("_")[2]), (mapping,)


_referents: list[object] = []  # In an executor. What kept them alive may not have travelled.


def _proxy(referent: object) -> Any:
    _referents.append(referent)
    return weakref.proxy(referent)


def check_name(value: Any) -> None:
    """Raises unless an executor can find `value` under the name that it pickles as."""
    if getattr(value, "__module__", None) in project.SCRIPT_NAMES:
        raise TypeError("it pickles as a name in the script, which executors do not run")
    pickle.dumps(value)


def _reduce_cached_function(cached: Any) -> Any:
    try:
        check_name(cached)
    except (TypeError, AttributeError, pickle.PicklingError):
        options = cached.cache_parameters()
        return caches.wrap, (cached.__wrapped__, options["maxsize"], options["typed"])
    return cached.__qualname__
