"""The script's code that is registered in C, or in the modules whose state does not travel."""

import abc
import codecs
import contextlib
import encodings
import functools
import gc
import logging
import operator
import signal
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from feedline._imports import imported, when_whole
from feedline._snapshot import bytecode, project
from feedline._snapshot.placeholder import Placeholder

# The class that it is about, if any; a function that takes the module; and its other arguments.
Calls = Iterator[tuple[type | None, Callable[..., object], tuple[Any, ...]]]
Entry = tuple[str, Callable[..., object], tuple[Any, ...]]


def _is_own(value: Any) -> bool:
    if type(value) in (bool, int, str, list, dict, type(None), logging.Logger, logging.Manager):
        return False
    if isinstance(value, functools.partial | functools.partialmethod):
        return True
    value = getattr(value, "__func__", value)
    kind = value if isinstance(value, type) else type(value)
    return project.is_own_function(value) or project.is_own(kind.__module__)


def _call(module: Any, name: str, *arguments: object) -> None:
    operator.attrgetter(name)(module)(*arguments)


def _pytrees(tree_util: Any) -> Calls:
    for kind, (flatten, unflatten) in tree_util._registry.copy().items():
        if not (_is_own(kind) or _is_own(flatten)):
            continue
        cells = flatten.__closure__ or () if hasattr(flatten, "__code__") else ()
        names = flatten.__code__.co_freevars if cells else ()
        held = {name: cell.cell_contents for name, cell in zip(names, cells, strict=True)}
        if "data_fields" in held and flatten.__module__ == tree_util.__name__:
            fields = list(held["data_fields"]), list(held["meta_fields"])
            yield kind, _register_dataclass, (kind, *fields)
        else:
            keyed = held.get("flatten_with_keys", getattr(kind, "tree_flatten_with_keys", None))
            if (table := vars(tree_util).get("_registry_with_keypaths")) is not None:  # JAX 0.4.35
                keyed = table[kind].flatten_with_keys if kind in table else None
            yield kind, _register_node, (kind, flatten, unflatten, keyed)


def _register_node(
    tree_util: Any, kind: type, flatten: object, unflatten: object, keyed: object
) -> None:
    if kind in tree_util._registry:
        return
    if keyed is None:
        tree_util.register_pytree_node(kind, flatten, unflatten)
    else:
        tree_util.register_pytree_with_keys(kind, keyed, unflatten, flatten)


def _register_dataclass(tree_util: Any, kind: type, data: list[str], meta: list[str]) -> None:
    if kind not in tree_util._registry:
        fields = getattr(kind, "__dataclass_fields__", {})
        dropped = [name for name in fields if fields[name].init and name not in data + meta]
        tree_util.register_dataclass(kind, data, meta, dropped)


def _modes(torch: Any) -> Calls:
    """Those that the trainer has entered. A default device is one, and only the CPU is there."""
    dispatch = torch.utils._python_dispatch._get_current_dispatch_mode_stack()
    for mode in filter(_is_own, dispatch):
        yield type(mode), _call, ("_C._push_on_torch_dispatch_stack", mode)
    for mode in torch.overrides._get_current_function_mode_stack():
        if _is_own(mode) or str(getattr(mode, "device", "")) in ("cpu", "meta"):
            yield type(mode), _call, ("_C._push_on_torch_function_stack", mode)


def _optrees(registry: Any) -> Calls:
    for entry in list(registry._NODETYPE_REGISTRY.values()):
        if _is_own(entry.type) or _is_own(entry.flatten_func):
            functions = entry.flatten_func, entry.unflatten_func, entry.path_entry_type
            yield entry.type, _register_optree, (entry.type, *functions, entry.namespace)


def _register_optree(registry: Any, *arguments: object) -> None:
    with contextlib.suppress(ValueError):  # A library's import has done so.
        registry._C.register_node(*arguments)


def _backends(uarray: Any) -> Calls:
    """Those of scipy.fft."""
    state = uarray.get_state()._pickle()
    if any(map(_is_own, _leaves(state))) or state[1]:
        yield None, _set_backends, (state,)


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (dict, list, tuple):
        for item in value.values() if type(value) is dict else value:
            yield from _leaves(item)
    else:
        yield value


def _set_backends(uarray: Any, state: Any) -> None:
    sys.modules[f"{uarray.__name__}._uarray"].set_state(
        uarray._BackendState._unpickle(*state), True
    )


def _extension_types(arrow: Any) -> Calls:
    for model in list(getattr(arrow.lib, "_python_extension_types_registry", ())):
        if _is_own(model):
            yield type(model), _register_extension, (model,)


def _register_extension(arrow: Any, model: Any) -> None:
    with contextlib.suppress(KeyError):
        arrow.unregister_extension_type(model.extension_name)
    arrow.register_extension_type(model)


def _virtual_subclasses(module: Any) -> Calls:
    for name, base in list(vars(module).items()):
        if isinstance(base, abc.ABCMeta):
            registered = [each() for each in sys.modules["_abc"]._get_dump(base)[0]]
            for kind in sorted(filter(_is_own, registered), key=repr):
                yield kind, _call, (f"{name}.register", kind)


@functools.cache
def _codec_tables() -> tuple[dict[str, Any], list[Any]]:
    """The interpreter's error handlers and search functions, which it does not show."""
    handler, search = codecs.lookup_error("ignore"), encodings.search_function
    holders = gc.get_referrers(handler, search)
    handlers = (each for each in holders if type(each) is dict and each.get("ignore") is handler)
    searches = (each for each in holders if type(each) is list and each[0] is search)
    return next(handlers, {}), next(searches, [])


def _codecs(_: object) -> Calls:
    handlers, searches = _codec_tables()
    for name, handler in handlers.copy().items():
        is_alias = isinstance(handler, types.BuiltinFunctionType) and name not in handler.__name__
        if _is_own(handler) or is_alias:
            yield None, _call, ("register_error", name, handler)
    for search in filter(_is_own, searches):
        yield None, _call, ("register", search)


def _sqlite(sqlite3: Any) -> Calls:
    for name, converter in sqlite3.converters.copy().items():
        if getattr(converter, "__module__", None) != "sqlite3.dbapi2":
            yield None, _call, ("register_converter", name, converter)
    for (kind, _), adapter in sqlite3.adapters.copy().items():
        if getattr(adapter, "__module__", None) != "sqlite3.dbapi2":
            yield kind, _call, ("register_adapter", kind, adapter)


def _numpy(numpy: Any) -> Calls:
    if numpy.geterrcall() is not None:
        yield None, _call, ("seterrcall", numpy.geterrcall())
    options = numpy.get_printoptions()
    if options["formatter"] or options.get("override_repr"):
        yield None, _set_printing, (options,)


def _set_printing(numpy: Any, options: dict[str, Any]) -> None:
    numpy.set_printoptions(**options)


def _warnings(warnings: Any) -> Calls:
    for name in ("showwarning", "formatwarning"):
        if _is_own(function := getattr(warnings, name)):
            yield None, setattr, (name, function)
    if warnings.showwarning is vars(logging)["_showwarning"]:
        yield None, _log_warnings, ()


def _log_warnings(_: object) -> None:
    logging.captureWarnings(True)


def _logging(_: object) -> Calls:
    """What a script adds for levels and fields of its own. Handlers stay in the trainer."""
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    holders: list[Any] = [logging, logging.Logger, logging.LoggerAdapter]
    for holder in holders + [each for each in loggers if isinstance(each, logging.Logger)]:
        if _is_own(type(holder)):
            yield None, _assign, (holder, "__class__", type(holder))
        for name, value in list(vars(holder).items()):
            is_level = name.isupper() and type(value) is int and name not in logging.__all__
            if is_level or (_is_own(value) and not isinstance(value, _STAYS)):
                yield None, _assign, (holder, name, value)


_STAYS = logging.Logger, logging.Handler, logging.Formatter


def _assign(_: object, holder: object, name: str, value: object) -> None:
    setattr(holder, name, value)


def _timer_handlers(sent: list[object]) -> list[Entry]:
    """Only for code that sets a timer, since the trainer's own handler may hold its model."""
    handlers = {
        number: handler
        for number in (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)
        if callable(handler := signal.getsignal(number)) and _is_own(handler)
    }
    codes = (it.__code__ for it in sent if type(it) is types.FunctionType)
    names = (name for code in codes for name in bytecode.names_in(code))
    if not handlers or {"alarm", "setitimer"}.isdisjoint(names):
        return []
    return [("signal", _call, ("signal", int(it), handler)) for it, handler in handlers.items()]


_TABLE: dict[str, Callable[[Any], Calls]] = {
    "codecs": _codecs,
    "collections.abc": _virtual_subclasses,
    "numbers": _virtual_subclasses,
    "logging": _logging,
    "warnings": _warnings,
    "sqlite3": _sqlite,
    "numpy": _numpy,
    "scipy._lib._uarray": _backends,
    "torch": _modes,
    "optree.registry": _optrees,
    "pyarrow": _extension_types,
    "jax._src.tree_util": _pytrees,
}


def read(is_remote: bool, sent: Iterable[object]) -> list[Entry]:
    """A pool gets only those of the classes that it is `sent`, since code brings its globals."""
    known = set(map(id, sent := list(sent)))
    return _timer_handlers(sent) + [
        (name, function, arguments)
        for name, calls in _TABLE.items()
        if (module := imported(name))
        for subject, function, arguments in calls(module)
        if not is_remote or id(subject) in known
    ]


def write(entries: list[Entry]) -> None:
    for name, function, arguments in entries:
        when_whole(name, functools.partial(_make, function, arguments))


def _make(function: Callable[..., object], arguments: tuple[Any, ...], module: Any) -> None:
    if not any(issubclass(type(argument), Placeholder) for argument in arguments):
        function(module, *arguments)
