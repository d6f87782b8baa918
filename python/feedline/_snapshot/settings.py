"""The process-wide settings of libraries that follow the trainer into its executors."""

import functools
import logging
import operator
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from feedline._imports import imported, when_imported
from feedline._snapshot import mappings


class _Setting(NamedTuple):
    module: str
    read: Callable[[Any], Any]  # Gives plain values, whose loading imports nothing.
    write: Callable[[Any, Any], object]
    is_for_this_host: bool = False


def _attribute(module: str, name: str) -> _Setting:
    return _Setting(module, operator.attrgetter(name), lambda it, value: setattr(it, name, value))


def _accessed(module: str, getter: str, setter: str) -> _Setting:
    return _Setting(module, operator.methodcaller(getter), lambda it, to: getattr(it, setter)(to))


def _jax_option(name: str) -> _Setting:
    return _Setting(
        "jax", lambda jax: getattr(jax.config, name), lambda jax, to: jax.config.update(name, to)
    )


def _keras_option(name: str) -> _Setting:
    return _Setting(
        "keras",
        lambda keras: getattr(keras.backend, name)(),
        lambda keras, to: getattr(keras.backend, f"set_{name}")(to),
    )


def _read_levels(_: object) -> tuple[int, dict[str, int]]:
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    return logging.root.manager.disable, {
        name: logger.level
        for name, logger in loggers.items()
        if isinstance(logger, logging.Logger) and (logger.level or not name)
    }


def _write_levels(_: object, levels: tuple[int, dict[str, int]]) -> None:
    logging.disable(levels[0])
    for name, level in levels[1].items():
        logging.getLogger(name).setLevel(level)


def _read_filters(_: object) -> list[Any]:
    return [rule for rule in warnings.filters if rule[2].__module__ == "builtins"]


def _write_filters(module: Any, rules: list[Any]) -> None:
    libraries_own = [rule for rule in warnings.filters if rule[2].__module__ != "builtins"]
    warnings.resetwarnings()
    module.filters.extend(libraries_own + rules)


def _read_rank(distributed: Any) -> tuple[int, int] | None:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def _write_rank(distributed: Any, place: tuple[int, int] | None) -> None:
    """An executor joins no process group, but streams split themselves by these answers."""
    if place is not None:
        for module in (distributed, distributed.distributed_c10d):
            module.is_initialized = lambda: True
            module.get_rank = lambda group=None: place[0]
            module.get_world_size = lambda group=None: place[1]


def _read_trust(ssl: Any) -> bool:
    return ssl._create_default_https_context is ssl._create_unverified_context


def _write_trust(ssl: Any, is_unverified: bool) -> None:
    if is_unverified:
        ssl._create_default_https_context = ssl._create_unverified_context


def _read_tracker(module: Any) -> mappings.Source | None:
    pipe = module._resource_tracker._fd
    return None if pipe is None else mappings.source_of(pipe)


def _write_tracker(module: Any, pipe: mappings.Source | None) -> None:
    """A tracker of the executor's own would delete each SharedMemory that it had opened."""
    if pipe is not None and module._resource_tracker._fd is None:
        module._resource_tracker._fd = os.open(pipe.checked(), os.O_WRONLY)


_TABLE = (
    _accessed("sys", "getrecursionlimit", "setrecursionlimit"),
    _accessed("sys", "get_int_max_str_digits", "set_int_max_str_digits"),
    _accessed("csv", "field_size_limit", "field_size_limit"),
    _accessed("socket", "getdefaulttimeout", "setdefaulttimeout"),
    _Setting("ssl", _read_trust, _write_trust),
    _Setting(
        "locale",
        lambda it: it.setlocale(it.LC_ALL),
        lambda it, to: it.setlocale(it.LC_ALL, to),
        True,
    ),
    _Setting(
        "tempfile", lambda it: it.gettempdir(), lambda it, to: setattr(it, "tempdir", to), True
    ),
    _Setting("multiprocessing.resource_tracker", _read_tracker, _write_tracker, True),
    _Setting("logging", _read_levels, _write_levels),
    _Setting("warnings", _read_filters, _write_filters),
    _Setting("numpy", lambda numpy: numpy.geterr(), lambda numpy, to: numpy.seterr(**to)),
    _attribute("PIL.Image", "MAX_IMAGE_PIXELS"),
    _attribute("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"),
    _attribute("PIL.PngImagePlugin", "MAX_TEXT_CHUNK"),
    _attribute("PIL.PngImagePlugin", "MAX_TEXT_MEMORY"),
    _Setting(
        "torch",
        lambda torch: str(torch.get_default_dtype()).removeprefix("torch."),
        lambda torch, name: torch.set_default_dtype(getattr(torch, name)),
    ),
    _accessed("torch", "is_grad_enabled", "set_grad_enabled"),
    _Setting("torch.distributed", _read_rank, _write_rank),
    _jax_option("jax_enable_x64"),
    _jax_option("jax_default_prng_impl"),
    _jax_option("jax_threefry_partitionable"),
    _keras_option("floatx"),
    _keras_option("image_data_format"),
)


def read(is_remote: bool) -> dict[int, Any]:
    """The settings of the libraries that the trainer has imported."""
    return {
        number: setting.read(module)
        for number, setting in enumerate(_TABLE)
        if (module := imported(setting.module)) and not (is_remote and setting.is_for_this_host)
    }


def write(values: dict[int, Any]) -> None:
    for number, value in values.items():
        setting = _TABLE[number]
        when_imported(setting.module, functools.partial(_write_one, setting, value))


def _write_one(setting: _Setting, value: Any, module: Any) -> None:
    setting.write(module, value)
