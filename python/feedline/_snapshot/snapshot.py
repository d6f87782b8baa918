"""Takes a job as bytes, in the trainer. restoring.py loads them.

The first part holds a header and then a run of pickles that share one memo: the job, what it
reaches of the project, and how the libraries differ from a fresh import. The other parts hold
large buffers, so that one which has not changed need not be copied again.
"""

import contextlib
import dataclasses
import enum
import gc
import io
import marshal
import pickle
import pickletools
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from feedline import _floors
from feedline._errors import SnapshotError
from feedline._snapshot import (
    edits,
    empty_modules,
    identities,
    instances,
    long_lists,
    paths,
    placeholder,
    process_bound,
    project,
    project_text,
    registrations,
    secret_filter,
    settings,
    sharing,
    subclasses,
    surroundings,
)
from feedline._snapshot.admission import Admission
from feedline._snapshot.baseline import Baseline
from feedline._snapshot.class_table import ClassTable
from feedline._snapshot.definitions import Definitions
from feedline._snapshot.job_pickler import JobPickler
from feedline._snapshot.mappings import Mappings
from feedline._snapshot.reach import Reach, Variable
from feedline._snapshot.size_check import SizeCheck, is_race
from feedline._snapshot.steps import Call

Part = list[memoryview]

_OUT_OF_BAND_BYTES = 64 << 10
_OWN_PART_BYTES = 8 << 20
_ALIGNMENT = 256
_MOST_RACES = 8

Role = enum.Enum("Role", "job needed spare target values registrations tables")


class Entry(NamedTuple):
    """One pickle. The counts are of all up to its end, so that it can be skipped if it fails."""

    role: Role
    subject: str
    end: int
    memo_size: int
    buffer_count: int


@dataclasses.dataclass
class Header:
    argv: list[str]
    surroundings: surroundings.Surroundings
    outlines: list[bytes]
    lines: project_text.Lines
    sources: project_text.ModuleTexts
    entries: list[Entry]
    settings: dict[int, Any]
    reasons: list[str]
    buffers: list[tuple[int, int, int]]  # The part, offset and size of each.
    has_bytecode: bool
    descriptors: Any


@dataclasses.dataclass
class Snapshot:
    parts: list[Part]  # They view the job's own arrays, so they must be copied at once.
    libraries: list[str] = dataclasses.field(default_factory=list)  # Those that it mentions.
    generators: list[Any] = dataclasses.field(default_factory=list)
    class_table: ClassTable = dataclasses.field(default_factory=ClassTable)
    # Must live as long as the job, whose executors share their memory.
    kept: list[object] = dataclasses.field(default_factory=list)
    has_copies: bool = False  # Of shared memory, which do not follow the trainer's later writes.
    shares_with_trainer: bool = False  # Whether either side can see the other's later writes.
    # Whether, once loaded, it may be kept for a later epoch's executors. It must borrow no file
    # that is to close in between, and run no hook of the user's, which might read one afresh.
    may_stay_loaded: bool = False
    # While they are held, the next snapshot reuses them.
    chunks: long_lists.ByList = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Restored:
    job: Any
    generators: list[Any]
    class_table: ClassTable


class LackingError(Exception):
    """The job needs libraries that the baseline does not cover."""

    def __init__(self, packages: set[str]) -> None:
        self.packages = packages


def take(job: Any, fresh: Baseline, most_parts: int, is_remote: bool) -> Snapshot:
    _floors.require()
    try:
        with sharing.as_if_spawning(), without_collection():
            races, secrets = 0, secret_filter.SecretFilter() if is_remote else None
            identified: set[str] = set()
            while races < _MOST_RACES:
                try:
                    attempt = _Attempt(job, fresh, secrets, identified)
                    taken = attempt.take(most_parts, races > 0)
                except RuntimeError as error:
                    if not is_race(error):
                        raise
                    races += 1
                    continue
                if not attempt.must_be_retaken():
                    return taken
            raise pickle.PicklingError("something keeps changing it while it is copied")
    except (pickle.PicklingError, RecursionError) as error:
        raise SnapshotError(
            f"the dataset cannot be sent to executors: {error}; simplify it with a __getstate__ "
            "method, or pass num_workers=0"
        ) from error


class _Attempt:
    def __init__(
        self,
        job: Any,
        fresh: Baseline,
        secrets: secret_filter.SecretFilter | None,
        identified: set[str],
    ) -> None:
        self._secrets, is_remote = secrets, secrets is not None
        self._job, self._fresh, self._is_remote = job, fresh, is_remote
        self._stream = io.BytesIO()
        self._buffers: list[memoryview] = []
        self._entries: list[Entry] = []
        self._differences = fresh.comparison.compare(sys.modules.copy())
        self._sent_edits: list[edits.Edit] = []
        self._reach = reach = Reach(fresh)
        self._mapped = Mappings(is_remote)
        self._size_check = size_check = SizeCheck(is_remote, fresh, reach)
        self._admission = Admission(fresh, reach, size_check, secrets, job.may_fork)
        self._definitions = Definitions(reach, self._admission.of_datum)
        keep_in_band = _keeping_large_in(self._buffers)
        self._pickler = JobPickler(self._stream, keep_in_band, self._mapped, fresh, reach)
        self._pickler.identified = identified
        self._pickler.definitions = self._definitions
        self._pickler.can_travel = lambda value: size_check.judge(value).failure is None

    def take(self, most_parts: int, is_changing: bool) -> Snapshot:
        pickler, reach, mapped = self._pickler, self._reach, self._mapped
        pickler.is_changing = self._size_check.is_changing = is_changing
        with pickler.routing(reach.listened, reach.heard), self._size_check.routing(set(), []):
            libraries = self._dump_all()
        parts, places = _lay_out(self._buffers, most_parts - 1)
        sent = self._definitions.sent
        codes = (it.__code__ for it in sent if type(it) is types.FunctionType)
        header = Header(
            secret_filter.arguments(reach) if self._is_remote else sys.argv,
            surroundings.read(self._is_remote),
            [space.outline for space in reach.namespaces.values() if space.key],
            project_text.lines_of(codes, self._is_remote),
            reach.unimported if self._is_remote else {},
            self._entries,
            settings.read(self._is_remote),
            self._reasons(self._job.roots),
            places,
            pickler.has_bytecode,
            mapped.descriptors.describe(self._job.is_routed),
        )
        return Snapshot(
            [[memoryview(pickle.dumps(header, 5)), memoryview(self._stream.getvalue())], *parts],
            libraries,
            pickler.generators,
            ClassTable(sent, is_trainers=True),
            [*mapped.kept, mapped.descriptors.hand_over()],
            mapped.has_copies,
            bool(mapped.kept),
            all(entry.may_stay_open for entry in header.descriptors.entries if entry.is_lent)
            and not any(instances.has_own_hook(it) for it in sent if isinstance(it, type)),
            pickler.chunks,
        )

    def must_be_retaken(self) -> bool:
        """Whether the job's code, once read, asks for something that went by before."""
        if not self._reach.identified <= self._pickler.identified:
            self._pickler.identified |= self._reach.identified
            return True
        sent, dataset = self._definitions.sent, self._job.roots["dataset"]
        return self._secrets is not None and self._secrets.release(sent, dataset, self._reach)

    def _dump_all(self) -> list[str]:
        """What the job is known to reach goes first, and what it only might goes last."""
        reach, sent = self._reach, self._definitions.sent
        self._dump(Role.job, "the dataset", self._job)
        self._dump_variables(Role.needed, reach.named)
        libraries = self._require_libraries(
            filter(process_bound.is_wanted, reach.imported_packages())
        )
        named = set(map(project.package_of, libraries))
        packages = self._fresh.with_their_imports(named) | sys.stdlib_module_names
        found = edits.find(
            self._fresh, self._differences, process_bound.ONLY_IF_NAMED - named, reach.mentions
        )
        self._dump_edits([it for it in found if project.package_of(it.owner) in packages], True)
        for priming in self._admission.library_caches(packages):
            self._dump(Role.spare, "a library's cache", priming)
        self._dump(Role.registrations, "", registrations.read(self._is_remote, sent))
        self._dump_variables(Role.spare, reach.named)

        reach.is_spare = True
        family = self._dump_family(packages)
        self._dump_variables(Role.spare, reach.searched, singly=True)
        self._dump_edits([it for it in found if project.package_of(it.owner) not in packages])
        self._dump_variables(Role.spare, reach.named)
        for entry in self._admission.weak_entries(sent):
            self._dump(Role.spare, "a library's cache", entry)
        self._dump_variables(Role.spare, lambda: reach.holding(sent))
        while reach.searched():  # What is looked up may look up more.
            self._dump_variables(Role.spare, reach.searched, singly=True)
            self._dump_variables(Role.spare, reach.named)
        self._dump_orders(family)
        self._dump_ids()
        self._require_libraries()
        self._dump(Role.tables, "", (self._pickler.generators, sent))
        return libraries

    def _dump_variables(
        self, role: Role, find: Callable[[], list[Variable]], *, singly: bool = False
    ) -> None:
        while True:
            self._dump_module_classes(role)
            if not (variables := find()):
                return
            for batch in [[each] for each in variables] if singly else [variables]:
                if any(name not in space.sent for space, name in batch):
                    self._dump(role, "the project's variables", self._definitions.sending(batch))

    def _dump_module_classes(self, role: Role) -> None:
        for space in list(self._reach.namespaces.values()):
            if space.is_open and (kind := space.kind) is not None:
                space.kind, variables = None, self._definitions.variables_of(space)
                self._dump(role, space.title, Call(empty_modules.set_class, variables, kind))

    def _dump_family(self, packages: set[str]) -> list[type]:
        """The classes that __subclasses__() may give, in its order."""
        own, is_asked = self._reach.classes(), self._reach.mentions("__subclasses__")
        bases = subclasses.listed_bases(own, packages, is_asked)
        if is_asked:
            bases += [it for it in self._definitions.sent if issubclass(type(it), type)]
        family = subclasses.descendants(bases, self._fresh)
        family[:0] = subclasses.adopted(own, self._fresh)
        for kind in family:
            self._dump(Role.spare, kind.__qualname__, (kind, kind.__bases__))
        return family

    def _dump_orders(self, family: list[type]) -> None:
        steps = [Call(subclasses.set_bases, kind, kind.__bases__) for kind in family]
        for space in self._reach.namespaces.values():
            if space.is_searched and len(space.sent) > 1:
                names = marshal.dumps([it for it in list(space.variables) if it in space.sent], 2)
                steps.append(
                    Call(empty_modules.arrange, self._definitions.variables_of(space), names)
                )
        self._dump(Role.spare, "", steps)

    def _dump_ids(self) -> None:
        tables = list(self._pickler.tables_by_id)
        memo = self._pickler.memo.copy() if tables else {}
        for table in tables:
            owners = identities.owners(table, memo)
            self._dump(Role.spare, "", Call(identities.rekey, table, owners))

    def _dump_edits(self, found: list[edits.Edit], is_reached: bool = False) -> None:
        for whole in found:
            if (edit := self._admission.of_edit(whole, is_reached)) is not None:
                self._sent_edits.append(edit)
                keys = [(change.is_item, change.key) for change in edit.changes]
                remade = [self._admission.is_made_on_demand(edit, it) for it in edit.changes]
                subject = edit.describe(edit.changes[0]) if edit.changes else edit.owner
                target = edit.holder, keys, edit.removed, edit.order, remade
                self._dump(Role.target, subject if is_reached else "", target)
                self._dump(Role.values, subject, [change.value for change in edit.changes])

    def _dump(self, role: Role, subject: str, value: object) -> None:
        self._pickler.dump(whole := (value,))
        end = self._stream.tell()
        self._pickler.dump(whole)  # It was the last to enter the memo, and now goes as its number.
        self._stream.seek(end)
        (last,) = (it for code, it, _ in pickletools.genops(self._stream) if "GET" in code.name)
        self._stream.seek(end)
        self._stream.truncate()
        self._entries.append(Entry(role, subject, end, (last or 0) + 1, len(self._buffers)))

    def _require_libraries(self, plugins: Iterable[str] = ()) -> list[str]:
        """Gives those that are mentioned so far."""
        mentioned = {*self._pickler.modules, *self._reach.late_imports}
        wanted = {project.package_of(name) for name in mentioned if self._fresh.lacks(name)}
        wanted.update(filter(self._fresh.lacks, plugins))
        if wanted:
            raise LackingError(wanted)
        return sorted(
            name for name in mentioned & self._fresh.known if not name.startswith("feedline")
        )

    def _reasons(self, roots: Mapping[str, object]) -> list[str]:
        if not (left_behind := self._pickler.left_behind):
            return []
        named = {datum.path: datum.value for datum in self._definitions.data}
        named |= {it.describe(each): each.value for it in self._sent_edits for each in it.changes}
        found = paths.find({**roots, **named}, {id(part) for part, _ in left_behind})
        unknown = "an object deep in the dataset"
        return [
            placeholder.reason(found.get(id(part), unknown), type(part), why)
            for part, why in left_behind
        ]


def _keeping_large_in(buffers: list[memoryview]) -> Callable[[pickle.PickleBuffer], bool]:
    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _OUT_OF_BAND_BYTES:
            return True
        buffers.append(buffer.raw())
        return False

    return keep_in_band


def _lay_out(buffers: list[memoryview], most: int) -> tuple[list[Part], list[tuple[int, int, int]]]:
    """The largest buffers get a part each, and the rest share one."""
    large = [n for n, buffer in enumerate(buffers) if len(buffer) >= _OWN_PART_BYTES]
    alone = sorted(large, key=lambda n: -len(buffers[n]))[: most - 1]
    parts = [[buffers[n]] for n in alone]
    shared: Part = []
    places, offset = [], 0
    for n, buffer in enumerate(buffers):
        if n in alone:
            places.append((alone.index(n), 0, len(buffer)))
        else:
            places.append((len(alone), offset, len(buffer)))
            padding = -len(buffer) % _ALIGNMENT
            shared += [buffer, memoryview(bytes(padding))]
            offset += len(buffer) + padding
    return [*parts, shared] if shared else parts, places


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Each full collection would walk the millions of objects that a dataset or torch makes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
