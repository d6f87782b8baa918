"""A job as bytes: taken in the trainer, and restored in a template or an executor.

The first part holds a header and then a run of pickles that share one memo: the job with the
patches and registrations in libraries, each variable of the project's modules, and the lists of
generators and namesakes. The other parts hold large buffers, so that one which has not changed need
not be copied again.
"""

import contextlib
import dataclasses
import gc
import io
import mmap
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from feedline._errors import SnapshotError
from feedline._snapshot import (
    descriptors,
    late_imports,
    patches,
    paths,
    placeholder,
    project,
    registrations,
    registries,
    script,
    settings,
    sharing,
    sources,
    unimported,
    versions,
)
from feedline._snapshot.mappings import Mappings
from feedline._snapshot.namesakes import Namesakes
from feedline._snapshot.pickler import Pickler

Part = list[memoryview]

_OUT_OF_BAND_BYTES = 64 << 10
_OWN_PART_BYTES = 8 << 20
_ALIGNMENT = 256


@dataclasses.dataclass
class _Header:
    argv: list[str]
    sources: sources.Sources
    script_classes: list[str]
    variables: list[str]  # Their paths, in the order of their pickles.
    settings: dict[int, Any]
    stories: list[str]
    originals: list[str]
    buffers: list[tuple[int, int, int]]  # The part, offset and size of each.
    has_bytecode: bool
    descriptors: Any


@dataclasses.dataclass
class Snapshot:
    parts: list[Part]  # They view the job's own arrays, so they must be copied at once.
    libraries: list[str]
    generators: list[Any]
    namesakes: Namesakes
    kept: list[object]  # Must live as long as the job, whose executors share their memory.
    has_copies: bool  # Of shared memory, which do not follow the trainer's later writes.
    shares_with_trainer: bool


@dataclasses.dataclass
class Restored:
    job: Any
    generators: list[Any]
    namesakes: Namesakes


def take(
    job: object,
    roots: Mapping[str, object],
    most_parts: int,
    search: patches.Search,
    is_remote: bool,
) -> Snapshot:
    """`roots` names the user's objects in `job`, for error messages."""
    stream = io.BytesIO()
    buffers: list[memoryview] = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _OUT_OF_BAND_BYTES:
            return True
        buffers.append(buffer.raw())
        return False

    patched = patches.find(search)
    mapped = Mappings(is_remote)
    pickler = Pickler(stream, keep_in_band, patched, mapped)
    try:
        with script.by_value(), sharing.as_if_spawning(), without_collection():
            pickler.dump((job, patched, registries.read()))
            _follow(pickler, late := list(late_imports.find(pickler.code)))
            variables = _dump_project(pickler)
            pickler.dump(registrations.read(is_remote, pickler.by_value))
            pickler.dump((pickler.generators, pickler.by_value))
    except pickle.PicklingError as error:
        raise SnapshotError(
            f"the dataset cannot be sent to executors: {error}; simplify it with a __getstate__ "
            "method, or pass num_workers=0"
        ) from error

    found = paths.find(
        {**roots, **dict(variables), **patched}, {id(part) for part, _ in pickler.left_behind}
    )
    stories = [
        placeholder.story(found.get(id(part), "an object deep in the dataset"), type(part), cause)
        for part, cause in pickler.left_behind
    ]
    parts, places = _lay_out(buffers, most_parts - 1)
    code = sources.read()
    if is_remote:
        code |= unimported.find(code, late)
    header = _Header(
        sys.argv,
        code,
        script.classes(),
        [path for path, _ in variables],
        settings.read(is_remote),
        stories,
        pickler.originals,
        places,
        pickler.has_bytecode,
        mapped.descriptors.describe(getattr(job, "is_routed", False)),
    )
    return Snapshot(
        [[memoryview(pickle.dumps(header, 5)), stream.getbuffer()], *parts],
        [name for name in sys.modules.copy() if name in pickler.modules and _is_library(name)],
        pickler.generators,
        Namesakes(pickler.by_value),
        [*mapped.kept, mapped.descriptors.hand_over()],
        mapped.has_copies,
        mapped.shares_with_trainer or bool(mapped.kept),
    )


def restore(files: Sequence[int], trainers: versions.Versions | None) -> Restored:
    """Writes to the job's arrays stay in the process that makes them."""
    first, *others = (mmap.mmap(file, 0, access=mmap.ACCESS_COPY) for file in files)
    with first, without_collection():
        header: _Header = pickle.load(first)
        if trainers is not None and header.has_bytecode:
            versions.require_same_bytecode(trainers)
        sys.argv[:] = header.argv
        descriptors.install(header.descriptors)
        sources.install(header.sources)
        placeholder.stories[:] = header.stories
        settings.write(header.settings)
        patches.keep_originals(header.originals)
        buffers = [memoryview(others[part])[at : at + size] for part, at, size in header.buffers]
        unpickler = pickle.Unpickler(first, buffers=buffers)
        job, patched, registered = _load(unpickler, "the dataset")
        for path in header.variables:
            holder, name, value = _load(unpickler, path)
            project.assign(holder, name, value, unpickler.load())
        hidden = _load(unpickler, "what the script has registered")
        generators, by_value = unpickler.load()
        script.stand_in(by_value, header.script_classes)
        settings.write(header.settings)  # The project's imports may have set their own.
        patches.apply(patched)
        registries.write(registered)
        registrations.write(hidden)
    return Restored(job, generators, Namesakes(by_value))


def _load(unpickler: pickle.Unpickler, subject: str) -> Any:
    try:
        return unpickler.load()
    except BaseException as error:
        error.add_note(f"While loading {subject}.")
        raise


def _follow(pickler: Pickler, modules: Iterable[str]) -> None:
    """Has those that are the project's dumped, though no pickle has mentioned them."""
    pickler.modules.update(dict.fromkeys(filter(project.file_of, modules)))


def _dump_project(pickler: Pickler) -> list[tuple[str, object]]:
    """Dumps the variables of the project's modules that the job leads to, and gives them."""
    variables: list[tuple[str, object]] = []
    broken: set[int] = set()
    seen: set[str] = set()
    while unseen := [name for name in pickler.modules if name not in seen]:
        seen.update(unseen)
        for name in unseen:
            if project.file_of(name) is None:
                _follow(pickler, project.submodules(name))
                continue
            pickler.modules[name.rpartition(".")[0]] = None
            for path, holder, attribute, value in project.variables(sys.modules[name]):
                variables.append((path, value))
                known = len(pickler.left_behind)
                pickler.dump((holder, attribute, value))
                if len(pickler.left_behind) > known:
                    broken.add(id(value))
                pickler.dump(type(value).__qualname__ if id(value) in broken else None)
    return variables


def _is_library(name: str) -> bool:
    package = name.partition(".")[0]
    return not (
        package in project.SCRIPT_NAMES
        or package in sys.stdlib_module_names
        or project.file_of(name)
        or project.file_of(package)
    )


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
