"""The few places at which torchvision is changed."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch._C import _is_tracing
from torch.jit._builtins import _register_builtin

from feedline._pillow import tensors
from feedline._pillow.tensors import Function


def hook_first(functional: Any) -> None:
    """For the transforms that came before v2."""
    _replace_code(functional.to_tensor, tensors.to_tensor)
    _replace_code(functional.F_t.normalize, tensors.normalize)
    _hook_blur(functional.F_t)


def hook_second(functional: Any) -> None:
    _replace_code(functional.normalize_image, tensors.normalize)
    _hook_blur(functional._misc)


def _hook_blur(module: Any) -> None:
    if getattr(module, "conv2d", None) is torch.conv2d:
        module.conv2d = _with_fallback(tensors.convolve, torch.conv2d)
        _register_builtin(module.conv2d, "aten::conv2d")


def _replace_code(function: Any, ours: Function) -> None:
    """It stays the same object, which a dataset may have imported by name, and may pickle."""
    variables = getattr(function, "__globals__", {})
    if not variables.get("__name__", "").startswith("torchvision.") or function.__closure__:
        return
    original = types.FunctionType(function.__code__, variables, None, function.__defaults__)
    original.__annotations__ = function.__annotations__
    original.__kwdefaults__ = function.__kwdefaults__
    function.__kwdefaults__ = {"_to": _with_fallback(ours, original)}
    function.__code__ = _call.__code__
    function.__wrapped__ = original
    function.__prepare_scriptable__ = lambda: original  # So that TorchScript still reads it.


def _call(*arguments: Any, _to: Function, **named: Any) -> Any:
    return _to(*arguments, **named)


def _with_fallback(ours: Callable[..., torch.Tensor | None], original: Function) -> Function:
    @functools.wraps(original)
    def call(*arguments: Any, **named: Any) -> Any:
        made = None if _is_tracing() else ours(original, *arguments, **named)
        return original(*arguments, **named) if made is None else made

    return call
