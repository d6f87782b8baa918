"""Makes a module's client or C library anew, where it cannot be copied and no fork can have it.

Only the statements that build the variable are run, and never for anything that writes.
"""

import ast
import ctypes
import functools
import linecache
import types
from typing import Any

_SIGNS_OF_A_WRITER = ("add_scalar", "commit", "flush", "log", "sync", "write")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


def is_c_library(value: object) -> bool:
    return issubclass(type(value), ctypes.CDLL | ctypes._CFuncPtr)  # type: ignore[attr-defined]


def maker(variables: dict[str, Any], name: str) -> types.FunctionType | None:
    """A function that gives a new value for this variable of a module, if that is safe."""
    value, file = variables[name], variables.get("__file__")
    if type(file) is not str or any(hasattr(type(value), it) for it in _SIGNS_OF_A_WRITER):
        return None
    code = _compile(file, "".join(linecache.getlines(file)), name, is_c_library(value))
    return code and types.FunctionType(code, variables)


@functools.lru_cache(256)
def _compile(file: str, source: str, name: str, may_call: bool) -> types.CodeType | None:
    try:
        statements = _statements(ast.parse(source).body, name, may_call)
        if not any(_binds(node, name) for each in statements for node in ast.walk(each)):
            return None
        module: Any = ast.parse(f"def remake():\n return {name}")
        module.body[0].body[:0] = statements
        constants = compile(module, file, "exec", dont_inherit=True).co_consts
    except (SyntaxError, _UnsafeError):
        return None
    return next(it for it in constants if type(it) is types.CodeType)


class _UnsafeError(Exception):
    """The module does more with the object than make it and set its attributes."""


def _statements(body: list[ast.stmt], name: str, may_call: bool) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    for statement in body:
        if isinstance(statement, ast.If | ast.Try):
            if inner := _branches(statement, name, may_call):
                kept.append(inner)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            if any(_mentions(target, name) for target in targets):
                kept.append(statement)
        elif not isinstance(statement, _DEFINITIONS) and _mentions(statement, name):
            if not may_call:
                raise _UnsafeError
            kept.append(statement)
    return kept


def _branches(statement: Any, name: str, may_call: bool) -> ast.stmt | None:
    """The `if` or `try`, with only the statements inside it that bear on the name."""
    if isinstance(statement, ast.If) and _mentions(statement.test, "__name__"):
        return None
    is_needed = False
    for holder in (statement, *getattr(statement, "handlers", ())):
        for field in ("body", "orelse", "finalbody"):
            if body := getattr(holder, field, None):
                kept = _statements(body, name, may_call)
                is_needed |= bool(kept)
                setattr(holder, field, kept or [ast.copy_location(ast.Pass(), body[0])])
    return statement if is_needed else None


def _mentions(tree: ast.AST, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(tree))


def _binds(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store)
