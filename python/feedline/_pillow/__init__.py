"""Does Pillow's heavier work natively in an executor, with the same bytes and the same errors."""

import functools
import importlib
import logging
from types import ModuleType

from feedline._imports import when_imported, when_whole


def _hook(module: str, name: str, target: ModuleType) -> None:
    importlib.import_module("PIL.Image")  # First, since its own hook needs ours to be whole.
    try:
        getattr(importlib.import_module(f"{__name__}.{module}"), name)(target)
    except (AttributeError, ImportError) as error:
        logging.getLogger("feedline").info("%s is left as it is: %s", target.__name__, error)


@functools.cache
def install() -> None:
    """For good. A dataset that imports neither library pays nothing."""
    for target, name in (
        ("PIL.Image", "hook_images"),
        ("PIL.ImageFilter", "hook_filters"),
        ("PIL.JpegImagePlugin", "hook_jpegs"),
    ):
        when_imported(target, functools.partial(_hook, "hooks", name))
    for target, name in (
        ("torchvision.transforms.functional", "hook_first"),
        ("torchvision.transforms.v2.functional", "hook_second"),
    ):
        when_whole(target, functools.partial(_hook, "torchvision_hooks", name))
