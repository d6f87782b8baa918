"""The settings that live in C, or in the modules whose state does not otherwise travel.

Their values are plain, so loading them imports nothing. Each is written once its library has been
imported. Those that hold the script's code are in registrations.py.
"""

import contextlib
import enum
import functools
import logging
import operator
import os
import re
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from feedline._imports import imported, when_whole
from feedline._snapshot import hashing, mappings, placeholder, ranks, surroundings, warning_filters

# In an executor: what could not be written, and whose use would go unnoticed.
missed: list[str] = []


class _Setting(NamedTuple):
    module: str
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], object]
    is_for_this_host: bool = False


def _accessed(module: str, getter: str, setter: str, *arguments: object) -> _Setting:
    """`arguments` go to the getter, and to the setter before the value."""
    get, put = operator.attrgetter(getter), operator.attrgetter(setter)
    return _Setting(module, lambda it: get(it)(*arguments), lambda it, to: put(it)(*arguments, to))


def _torch_flag(name: str, *arguments: object) -> _Setting:
    return _accessed("torch", f"_C._get_{name}", f"_C._set_{name}", *arguments)


def _torch_dtype(getter: str, setter: str, *arguments: object) -> _Setting:
    return _Setting(
        "torch",
        lambda torch: str(getattr(torch, getter)(*arguments)).removeprefix("torch."),
        lambda torch, name: getattr(torch, setter)(*arguments, getattr(torch, name)),
    )


def _read_marks(_: object) -> dict[str, Any]:
    """Such as `tracebacklimit`. Private names may be a library's mark that it was imported."""
    return {
        name: value
        for name, value in vars(sys).copy().items()
        if type(value) in (bool, int, float, str) and not name.startswith("_")
    }


def _write_marks(_: object, marks: dict[str, Any]) -> None:
    for name, value in marks.items():
        vars(sys).setdefault(name, value)


def _read_umask(_: object) -> int:
    """os.umask() could read it only by changing it, under other threads."""
    if found := re.search(rb"^Umask:\s*(\d+)", Path("/proc/self/status").read_bytes(), re.M):
        return int(found[1], 8)
    os.umask(mask := os.umask(0o077))
    return mask


# descriptors.py sets the limit on open files.
_LIMITS = "AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NPROC", "STACK"


def _read_limits(_: object) -> dict[int, tuple[int, int]]:
    kinds = [getattr(resource, f"RLIMIT_{name}") for name in _LIMITS]
    return {kind: resource.getrlimit(kind) for kind in kinds}


def _write_limits(_: object, limits: dict[int, tuple[int, int]]) -> None:
    for kind, limit in limits.items():
        with contextlib.suppress(ValueError):  # The trainer has raised a hard limit since.
            resource.setrlimit(kind, limit)


def _read_zone(_: object) -> tuple[Any, ...]:
    """A change of TZ counts only from the next tzset(), so the zone may be the first one."""
    return (
        os.environ.get("TZ"),
        surroundings.first_variables().get("TZ"),
        (time.tzname, time.timezone),
    )


def _write_zone(_: object, zone: tuple[Any, ...]) -> None:
    def put(name: str | None) -> None:
        os.unsetenv("TZ") if name is None else os.putenv("TZ", name)

    *names, effect = zone
    for name in names:
        put(name)
        time.tzset()
        if (time.tzname, time.timezone) == effect:
            break
    put(names[0])


def _read_decimal(decimal: Any) -> tuple[Any, ...]:
    return tuple(
        (
            {name: getattr(context, name) for name in _DECIMAL_FIELDS},
            {signal.__name__: is_set for signal, is_set in context.traps.items()},
        )
        for context in (decimal.getcontext(), decimal.DefaultContext)
    )


_DECIMAL_FIELDS = "prec", "rounding", "Emin", "Emax", "capitals", "clamp"


def _write_decimal(decimal: Any, values: tuple[Any, ...]) -> None:
    contexts = decimal.getcontext(), decimal.DefaultContext
    for context, (fields, traps) in zip(contexts, values, strict=True):
        for name, value in fields.items():
            setattr(context, name, value)
        for name, is_set in traps.items():
            context.traps[getattr(decimal, name)] = is_set


def _read_dialects(csv: Any) -> dict[str, dict[str, Any]]:
    fields = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace"
    return {
        name: {each: getattr(csv.get_dialect(name), each) for each in (*fields.split(), "strict")}
        for name in csv.list_dialects()
    }


def _write_dialects(csv: Any, dialects: dict[str, dict[str, Any]]) -> None:
    for name, fields in dialects.items():
        csv.register_dialect(name, **fields)


def _read_levels(_: object) -> tuple[int, dict[str, int], dict[str, int], dict[int, str]]:
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    levels = {
        name: logger.level
        for name, logger in loggers.items()
        if isinstance(logger, logging.Logger) and (logger.level or not name)
    }
    return (
        int(logging.root.manager.disable),
        {name: int(level) for name, level in levels.items()},
        {name: int(level) for name, level in logging.getLevelNamesMapping().items()},
        {int(level): name for level, name in logging._levelToName.items()},
    )


def _write_levels(_: object, values: tuple[Any, ...]) -> None:
    disabled, levels, numbers, names = values
    logging.disable(disabled)
    logging._nameToLevel.update(numbers)
    logging._levelToName.update(names)
    for name, logger in list(logging.root.manager.loggerDict.items()):
        if isinstance(logger, logging.Logger) and logger.level and name not in levels:
            logger.setLevel(logging.NOTSET)
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


def _read_tracker(module: Any) -> mappings.MappedFile | None:
    pipe = module._resource_tracker._fd
    return None if pipe is None else mappings.source_of(pipe)


def _write_tracker(module: Any, pipe: mappings.MappedFile | None) -> None:
    """A tracker of the executor's own would delete each SharedMemory that it had opened."""
    if pipe is not None and module._resource_tracker._fd is None:
        module._resource_tracker._fd = os.open(pipe.checked(), os.O_WRONLY)


def _read_printing(numpy: Any) -> dict[str, Any]:
    options = numpy.get_printoptions()
    return {name: options[name] for name in options if name not in ("formatter", "override_repr")}


def _read_determinism(torch: Any) -> tuple[bool, bool]:
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    return torch.are_deterministic_algorithms_enabled(), only_warns


def _read_operators(torch: Any) -> list[str]:
    """An installed package loads its own when it is imported."""
    return sorted(path for path in torch.ops.loaded_libraries.copy() if "-packages/" not in path)


def _write_operators(torch: Any, libraries: list[str]) -> None:
    for path in libraries:
        with contextlib.suppress(OSError):  # It may need a device, and may never be used.
            torch.ops.load_library(path)


def _write_inference(torch: Any, is_on: bool) -> None:
    if is_on:
        _entered.append(torch.inference_mode())
        _entered[-1].__enter__()


_entered: list[Any] = []  # Context managers that an executor never leaves.

# JAX's options for devices, platforms, other processes and files are not for an executor.
_NOT_FOR_EXECUTORS = re.compile(
    "backend|cache|collectives|cross_host|cuda|device|distributed|dump|gpu|mock|pjrt|platform|"
    "rocm|tpu|transfer"
)


def _read_jax(jax: Any) -> dict[str, Any]:
    options = {
        name: value.value if isinstance(value, enum.Enum) else value
        for name, value in jax.config.values.items()
        if not _NOT_FOR_EXECUTORS.search(name.replace("output", ""))
    }
    plain = bool, int, float, str, type(None)
    return {name: value for name, value in options.items() if type(value) in plain}


def _write_jax(jax: Any, options: dict[str, Any]) -> None:
    for name, value in _read_jax(jax).items():
        if options.get(name, value) != value:
            jax.config.update(name, options[name])


def _miss_functions(compute: Any, names: list[str]) -> None:
    """Arrow does not give back a function that it has been given."""
    for name in set(names).difference(compute.list_functions()):
        missed.append(
            f"Arrow's function {name!r} cannot be sent to executors; register it in worker_init_fn"
        )


def _miss_operators(library: Any, names: list[str]) -> None:
    """Their kernels are in torch's dispatcher, which does not give them back."""
    for name in set(names) - library._defs:
        group, _, member = name.partition(".")[0].partition("::")
        if not hasattr(operators := getattr(sys.modules["torch"].ops, group), member):
            vars(operators)[member] = placeholder.make(
                f"torch's operator {name} cannot be sent to executors, and the dataset's code used "
                "it; define it in an installed package, or call its function directly"
            )


def _read_hdf5(h5py: Any) -> dict[str, Any]:
    names = "track_order", "complex_names", "bool_names"
    return {name: getattr(h5py.get_config(), name) for name in names}


def _write_hdf5(h5py: Any, options: dict[str, Any]) -> None:
    config = h5py.get_config()
    for name, value in options.items():
        if getattr(config, name) != value:  # The setter of bool_names takes bytes.
            setattr(config, name, tuple(map(os.fsencode, value)) if name == "bool_names" else value)


_TABLE = (
    _Setting("builtins", lambda _: hashing.sample(), lambda _, it: hashing.check(it)),
    _accessed("sys", "getrecursionlimit", "setrecursionlimit"),
    _accessed("sys", "get_int_max_str_digits", "set_int_max_str_digits"),
    _Setting("sys", _read_marks, _write_marks, True),
    _Setting("os", _read_umask, lambda it, mask: it.umask(mask)),
    _Setting("os", _read_limits, _write_limits, True),
    _Setting("time", _read_zone, _write_zone, True),
    _Setting(
        "locale",
        lambda it: it.setlocale(it.LC_ALL),
        lambda it, to: it.setlocale(it.LC_ALL, to),
        True,
    ),
    _Setting("decimal", _read_decimal, _write_decimal),
    _accessed("csv", "field_size_limit", "field_size_limit"),
    _Setting("csv", _read_dialects, _write_dialects),
    _accessed("socket", "getdefaulttimeout", "setdefaulttimeout"),
    _Setting("tempfile", lambda it: it.tempdir, lambda it, to: setattr(it, "tempdir", to), True),
    _Setting(  # Processes of one family prove themselves with it, as when they pass a tensor.
        "multiprocessing",
        lambda it: bytes(it.current_process().authkey),
        lambda it, key: setattr(it.current_process(), "authkey", key),
        True,
    ),
    _Setting("multiprocessing.resource_tracker", _read_tracker, _write_tracker, True),
    _Setting("logging", _read_levels, _write_levels),
    _Setting("warnings", warning_filters.read, warning_filters.write),
    _Setting("numpy", lambda numpy: numpy.geterr(), lambda numpy, to: numpy.seterr(**to)),
    _Setting("numpy", _read_printing, lambda numpy, to: numpy.set_printoptions(**to)),
    _accessed("numpy", "getbufsize", "setbufsize"),
    _Setting(
        "numpy.random",
        lambda it: type(it.get_bit_generator()).__name__,
        lambda it, name: it.set_bit_generator(getattr(it, name)()),
    ),
    *(
        _accessed("PIL.Image", f"core.get_{name}", f"core.set_{name}")
        for name in ("alignment", "block_size", "blocks_max")
    ),
    _Setting("scipy.special", lambda it: it.geterr(), lambda it, to: it.seterr(**to)),
    _Setting(
        "pyarrow",
        lambda it: it.default_memory_pool().backend_name,
        lambda it, name: it.set_memory_pool(getattr(it, f"{name}_memory_pool")()),
        True,
    ),
    _Setting("pyarrow.compute", lambda it: it.list_functions(), _miss_functions, True),
    _Setting("torch", lambda torch: torch.is_inference_mode_enabled(), _write_inference),
    _accessed("torch", "is_grad_enabled", "set_grad_enabled"),
    _torch_dtype("get_default_dtype", "set_default_dtype"),
    _torch_dtype("get_autocast_dtype", "set_autocast_dtype", "cpu"),
    _accessed("torch", "is_autocast_enabled", "set_autocast_enabled", "cpu"),
    _accessed("torch", "is_anomaly_enabled", "set_anomaly_enabled"),
    _accessed("torch", "is_warn_always_enabled", "set_warn_always"),
    _accessed(
        "torch", "_C._check_sparse_tensor_invariants", "_C._set_check_sparse_tensor_invariants"
    ),
    _Setting(  # The public setter would import torch's compiler.
        "torch",
        _read_determinism,
        lambda torch, to: torch._C._set_deterministic_algorithms(to[0], warn_only=to[1]),
    ),
    _Setting(
        "torch",
        lambda _: sys.float_info.min / 2 == 0,
        lambda torch, is_on: torch.set_flush_denormal(is_on),
    ),
    _Setting("torch", _read_operators, _write_operators, True),
    _torch_flag("deterministic_fill_uninitialized_memory"),
    _torch_flag("float32_matmul_precision"),
    *(
        _accessed("torch", "_C._get_fp32_precision_getter", "_C._set_fp32_precision_setter", *scope)
        for scope in (
            ("generic", "all"),
            *(("mkldnn", operation) for operation in ("all", "matmul", "conv", "rnn")),
        )
    ),
    _torch_flag("mkldnn_enabled"),
    _torch_flag("mkldnn_deterministic"),
    _torch_flag("nnpack_enabled"),
    _torch_flag("qengine"),
    _torch_flag("cudnn_enabled"),
    _torch_flag("cudnn_benchmark"),
    _torch_flag("cudnn_deterministic"),
    _accessed("torch", "_C._get_flash_sdp_enabled", "_C._set_sdp_use_flash"),
    _accessed("torch", "_C._get_math_sdp_enabled", "_C._set_sdp_use_math"),
    _accessed("torch.multiprocessing", "get_sharing_strategy", "set_sharing_strategy"),
    _Setting("torch.library", lambda it: sorted(it._defs), _miss_operators),
    _Setting(ranks.C10D, ranks.read_torch, ranks.write_torch),
    _Setting("jax", _read_jax, _write_jax),
    _Setting("jax", ranks.read_jax, ranks.write_jax),
    _accessed("cv2", "useOptimized", "setUseOptimized"),
    _accessed("cv2", "ipp.useIPP", "ipp.setUseIPP"),
    _accessed("cv2", "ipp.useIPP_NotExact", "ipp.setUseIPP_NotExact"),
    _accessed("cv2", "utils.logging.getLogLevel", "utils.logging.setLogLevel"),
    _Setting("cv2", lambda it: it.setRNGSeed.last_seed, lambda it, seed: it.setRNGSeed(seed)),
    _Setting("polars", lambda it: it.Config.save(), lambda it, to: it.Config.load(to), True),
    _Setting("h5py", _read_hdf5, _write_hdf5),
)

# A version of a library may lack a setting, or refuse to tell one that was made in two ways.
_ABSENT = AttributeError, RuntimeError, TypeError


def read(is_remote: bool) -> dict[int, Any]:
    """The settings of the libraries that the trainer has imported."""
    values = {}
    for number, setting in enumerate(_TABLE):
        if (module := imported(setting.module)) and not (is_remote and setting.is_for_this_host):
            with contextlib.suppress(*_ABSENT):
                values[number] = setting.read(module)
    return values


def write(values: dict[int, Any]) -> None:
    for number, value in values.items():
        setting = _TABLE[number]
        when_whole(setting.module, functools.partial(_write_one, setting, value))


def _write_one(setting: _Setting, value: Any, module: Any) -> None:
    """Only if it differs, since some libraries remember that a setting was made at all."""
    with contextlib.suppress(*_ABSENT):
        if setting.read(module) == value:
            return
    setting.write(module, value)
