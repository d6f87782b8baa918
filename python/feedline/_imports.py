"""Acts on a library when someone else imports it, so that feedline never pays for one unused."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], object]


class _Watcher:
    """The first finder on sys.meta_path. It leaves the finding to the others."""

    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = {}
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.actions or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.remove(name)
        if spec is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        for action in _watcher.actions.pop(name, ()):
            action(module)


_watcher = _Watcher()


def imported(name: str) -> Any:
    """The module if someone has imported it, or None. It waits for a thread that is half done."""
    return None if sys.modules.get(name) is None else importlib.import_module(name)


def when_imported(name: str, action: Action) -> None:
    """Calls `action` with the module, now or as soon as it has been imported."""
    if (module := imported(name)) is not None:
        action(module)
        return
    if _watcher not in sys.meta_path:
        sys.meta_path.insert(0, _watcher)
    _watcher.actions.setdefault(name, []).append(action)


def when_whole(name: str, action: Action) -> None:
    """Likewise, but not while the package that holds it is being imported."""
    when_imported(name.partition(".")[0], lambda _: when_imported(name, action))
