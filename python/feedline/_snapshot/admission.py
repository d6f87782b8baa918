"""Decides what goes in place of a value that cannot travel, or that a job is not known to need."""

import operator
import pathlib
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from feedline._graph import is_address
from feedline._snapshot import (
    baseline,
    caches,
    empty_modules,
    placeholder,
    project,
    remaking,
    type_layouts,
)
from feedline._snapshot.definitions import Datum
from feedline._snapshot.edits import Change, Edit
from feedline._snapshot.process_bound import stays
from feedline._snapshot.reach import Namespace, Reach
from feedline._snapshot.secret_filter import SecretFilter
from feedline._snapshot.size_check import SizeCheck, Verdict
from feedline._snapshot.steps import Call

_MOST_CACHED = 8
_MANY_CHANGES = 32
_PLAIN = (str, bytes, int, float, tuple, frozenset, type(None), pathlib.PosixPath)
_BUILT_IN = (dict, list, set, tuple, frozenset, str, bytes)


class Admission:
    def __init__(
        self,
        fresh: baseline.Baseline,
        reach: Reach,
        size_check: SizeCheck,
        secrets: SecretFilter | None,
        may_fork: bool,
    ) -> None:
        """`secrets` is given for a job on other hosts."""
        self._secrets = secrets
        self._fresh, self._reach, self._judge = fresh, reach, size_check.judge
        self._is_remote, self._may_fork = secrets is not None, may_fork
        self._remade: dict[int, Call | None] = {}

    def of_datum(self, datum: Datum) -> object:
        """For a part of the project's code."""
        is_variable = isinstance(datum.holder, Namespace)
        is_a_guess = is_variable and self._reach.is_spare
        if self._secrets and not is_a_guess and self._secrets.holds_back(datum):
            return _unnamed(datum)
        if not self._reach.is_spare:
            return (is_variable and self._remake(datum)) or datum.value
        if self._is_remote and is_variable and not _is_harmless(datum.value):
            return _unnamed(datum)
        verdict = self._judge(datum.value)
        if verdict.is_large or (verdict.failure and is_variable):
            return _unnamed(datum)
        return datum.value

    def _remake(self, datum: Datum) -> Call | None:
        value = datum.value
        if self._may_fork and not remaking.is_c_library(value):
            return None
        if type(value) in _BUILT_IN or project.is_own(baseline.home_of(type(value))):
            return None
        if id(value) not in self._remade:
            is_lost = self._judge(value).failure is not None
            maker = next(filter(None, self._makers(value)), None) if is_lost else None
            self._remade[id(value)] = maker and Call(_remade, maker, datum.path.encode())
        return self._remade[id(value)]

    def _makers(self, value: object) -> Iterator[types.FunctionType | None]:
        for space in list(self._reach.namespaces.values()):
            if space.key != "__main__":
                names = [name for name, it in list(space.variables.items()) if it is value]
                yield from (remaking.maker(space.variables, name) for name in names)

    def of_edit(self, edit: Edit, is_reached: bool) -> Edit | None:
        """For a library's state. None if nothing is left of it."""
        whole = self._judge(edit.changes) if len(edit.changes) > _MANY_CHANGES else None
        if whole and not whole.failure and self._is_sent(whole, is_reached, edit.changes):
            return None if self._needs_more(edit, whole, is_reached) else edit
        kept = []
        for change in edit.changes:
            if (admitted := self._of_change(edit, change, is_reached, whole)) is not None:
                kept.append(admitted)
            elif edit.is_of_sequence and change.is_item:
                return None  # Its other items would move.
        order = None if edit.order is None or self._judge(edit.order).failure else edit.order
        is_empty = not (kept or edit.removed or order or edit.is_of_sequence)
        return None if is_empty else edit._replace(changes=kept, order=order)

    def _of_change(
        self, edit: Edit, change: Change, is_reached: bool, whole: Verdict | None
    ) -> Change | None:
        if type(change.key) not in (str, int):
            of_key = self._judge(change.key)
            if of_key.failure or self._needs_more(edit, of_key, is_reached):
                return None
        is_too_many = whole is not None and whole.is_large and not is_reached
        verdict = whole if whole and is_too_many else self._judge(change.value)
        if is_address(change.value):
            verdict = Verdict(TypeError("it is an address in the trainer's memory"))
            return None if self.is_made_on_demand(edit, change) else _broken(edit, change, verdict)
        if self._needs_more(edit, verdict, is_reached):
            return None
        if verdict.failure and self.is_made_on_demand(edit, change, verdict.modules):
            return None
        if self._is_sent(verdict, is_reached, [change]):
            return change
        if self._is_remote and change.is_item and change.was is None and not is_reached:
            return None  # Its key may be the secret.
        if verdict.failure:
            return _broken(edit, change, verdict)
        path = edit.describe(change)
        reason = (
            f"{path} was not sent to executors, since the dataset's code does not name the "
            f"package {project.package_of(edit.owner)}; import it in the dataset's code"
        )
        return change._replace(value=_in_place_of(change.key, change.value, reason))

    def _is_sent(self, verdict: Verdict, is_reached: bool, changes: Iterable[Change]) -> bool:
        if verdict.is_large and (verdict.failure or not is_reached):
            return False
        return is_reached or not self._is_remote or all(_is_harmless(it.value) for it in changes)

    def is_made_on_demand(self, edit: Edit, change: Change, modules: Iterable[str] = ()) -> bool:
        """Whether the library is taken to make it again, as it does its sessions and its pools."""
        if change.was is not None or any(map(project.is_own, modules)):
            return False
        return not self._may_fork or hasattr(type(edit.holder), "__getattr__")

    def _needs_more(self, edit: Edit, verdict: Verdict, is_reached: bool) -> bool:
        """Whether only a library that the job has no use for has left it there."""
        is_chosen = is_reached and project.package_of(edit.owner) not in sys.stdlib_module_names
        return not is_chosen and any(map(self._fresh.lacks, verdict.modules))

    def library_caches(self, reached: Iterable[str]) -> Iterator[Call]:
        """Those that hold a few objects, which the trainer may have changed since."""
        comparison, packages = self._fresh.comparison, set(reached)
        for cached in comparison.instances_of(caches.KIND):
            if not 0 < cached.cache_info().currsize <= _MOST_CACHED or not caches.can_prime(cached):
                continue
            home = baseline.home_of(cached.__wrapped__)
            if stays(home) or project.package_of(home) not in packages:
                continue
            entries = caches.entries(cached)
            is_state = all(
                _is_changeable(type(it.result)) or self._is_setting(cached, it) for it in entries
            )
            if is_state and self._is_light(entries):
                yield Call(caches.prime, cached, entries)

    def _is_setting(self, cached: Any, entry: caches.Entry) -> bool:
        """Whether its arguments do not decide it, so that another call might give another."""
        # A flag often says whether there is a device, and a Loader's executors have none.
        kinds = (*_PLAIN, bool) if self._may_fork else _PLAIN
        if type(entry.result) not in kinds or is_address(entry.result):
            return False
        names = cached.__wrapped__.__code__.co_names
        return not (entry.arguments or entry.keywords) or "environ" in names or "getenv" in names

    def weak_entries(self, sent: Iterable[object]) -> Iterator[Call]:
        """What libraries hold weakly is there for as long as the classes and functions are."""
        comparison, known = self._fresh.comparison, set(map(id, sent))
        for kind, weak in ((weakref.WeakKeyDictionary, 0), (weakref.WeakValueDictionary, 1)):
            for mapping in comparison.instances_of(kind):
                is_its_own = not stays(comparison.owner_of(comparison.node_of(mapping) or 0))
                for entry in list(mapping.copy().items()) if is_its_own else ():
                    if id(entry[weak]) in known and self._is_light(entry):
                        yield Call(operator.setitem, mapping, *entry)

    def _is_light(self, value: object) -> bool:
        verdict = self._judge(value)
        is_lacking = any(map(self._fresh.lacks, verdict.modules))
        return not (verdict.failure or verdict.is_large or is_lacking)


def _is_changeable(kind: type) -> bool:
    shape = type_layouts.classify(kind)
    return shape.has_identity and not shape.label and (kind in _BUILT_IN or bool(shape.attributes))


def _is_harmless(value: Any) -> bool:
    """Whether it cannot be a secret."""
    kind = type(value)
    if kind in (tuple, list):
        return all(map(_is_harmless, value))
    return kind in (type(None), bool, int, float, caches.KIND) or bool(baseline.home_of(value))


def _broken(edit: Edit, change: Change, verdict: Verdict) -> Change:
    assert verdict.failure is not None
    reason = placeholder.reason(edit.describe(change), type(change.value), verdict.failure)
    return change._replace(value=_in_place_of(change.key, change.value, reason))


def _unnamed(datum: Datum) -> object:
    return _in_place_of(datum.name, datum.value, empty_modules.unnamed_reason(datum.path))


def _in_place_of(name: object, value: Any, reason: str) -> object:
    """A function takes nothing but code, a tuple and a dict for its own three parts."""
    missing = Call(placeholder.withhold, reason.encode(errors="replace"))
    part = (name, type(value)) if type(name) is str else None
    if part == ("__defaults__", tuple):
        return tuple(it if _is_harmless(it) else missing for it in value)
    if part == ("__kwdefaults__", dict):
        return {key: it if _is_harmless(it) else missing for key, it in value.items()}
    return value if part == ("__code__", types.CodeType) else missing


def _remade(maker: types.FunctionType, path: bytes) -> object:
    try:
        return maker()
    except Exception as error:
        return placeholder.make(
            f"{path.decode()} cannot be sent to executors, and making it again there raised "
            f"{type(error).__name__}: {error}; make it in worker_init_fn or on first use"
        )
