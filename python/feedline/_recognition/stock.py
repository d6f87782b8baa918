"""Whether torchvision and Pillow would still do what they were released doing."""

import functools
import os
import sys
import sysconfig
import types
from typing import Any

from feedline._imports import imported

_PACKAGES = "PIL", "numpy", "torch", "torchvision"
# The modules and classes through which an image passes, beside the transforms' own classes.
_MODULES = (
    "PIL.Image",
    "torchvision.datasets.folder",
    "torchvision.transforms._functional_pil",
    "torchvision.transforms._functional_tensor",
    "torchvision.transforms.functional",
    "torchvision.transforms.v2.functional",
)
_USUAL_MAX_PIXELS = 89_478_485


def name_of(value: object, package: str) -> str | None:
    """That of its class, if the package defines that and nothing in or about it is patched."""
    kind = type(value)
    if not kind.__module__.startswith(f"{package}.") or not _is_stock_class(kind):
        return None
    state = vars(value)
    if any(name in state for name in ("_forward_hooks", "_forward_pre_hooks") if state.get(name)):
        return None
    has_own_method = any(callable(item) and hasattr(kind, name) for name, item in state.items())
    return None if has_own_method else kind.__name__


def are_libraries_stock() -> bool:
    image = sys.modules["PIL.Image"]
    return (
        sys.modules["torchvision"].get_image_backend() == "PIL"
        and (image.MAX_IMAGE_PIXELS or _USUAL_MAX_PIXELS) >= _USUAL_MAX_PIXELS
        and _is_stock_class(image.Image)
        and all(_is_stock(vars(module)) for name in _MODULES if (module := imported(name)))
    )


def _is_stock_class(kind: type) -> bool:
    own = (base for base in kind.__mro__ if base.__module__.startswith(("PIL.", "torchvision.")))
    return all(_is_stock(vars(base)) for base in own)


def _is_stock(namespace: Any) -> bool:
    for member in list(namespace.values()):
        value = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        if isinstance(value, types.FunctionType):
            if not _is_released(value.__code__.co_filename):
                return False
        elif callable(value) and not isinstance(value, type | types.BuiltinFunctionType):
            is_annotation = type(value).__module__ in ("typing", "types", "collections.abc")
            if not is_annotation and not isinstance(value, types.GenericAlias):
                return False
    return True


@functools.cache
def _is_released(file: str) -> bool:
    folders = [folder for name in _PACKAGES for folder in sys.modules[name].__path__]
    is_standard = (
        file.startswith(("<frozen ", sysconfig.get_path("stdlib"))) and "-packages" not in file
    )
    return is_standard or file.startswith(tuple(os.path.join(folder, "") for folder in folders))
