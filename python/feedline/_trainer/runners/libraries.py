"""The libraries that a trainer's executors import, and what they are like when freshly imported.

One process imports them for all of the trainer's loaders, and takes on more as jobs need them.
"""

import functools
import os
import secrets
import sys
from collections.abc import Collection

import xxhash

from feedline import _native
from feedline._errors import Error
from feedline._snapshot import baseline, descriptors, process_bound, project, surroundings, versions
from feedline._snapshot.baseline import Baseline, Survey
from feedline._snapshot.preamble import Imports, Preamble
from feedline._snapshot.snapshot import Snapshot
from feedline._trainer.devices.placement import Placement
from feedline._trainer.runners import call_jobs, interpreter
from feedline._trainer.runners.interpreter import Interpreter
from feedline._trainer.runners.pool_runner import PoolRunner

_TOKEN = "FEEDLINE_LIBRARIES"
_STALL_SECONDS = 60.0
_ALWAYS = {"PIL", "numpy"}  # feedline imports parts of them, and libraries others as they run.


class Unforkable(Exception):
    """These packages start threads as they are imported, so a template cannot have them."""

    def __init__(self, packages: Collection[str]) -> None:
        self.packages = packages


def of_the_process() -> frozenset[str]:
    return _packages(_names())


def of_the_script() -> set[str]:
    """What it has imported may have been for an effect, or to change a setting."""
    found = baseline.packages_in(vars(sys.modules["__main__"])) | _ALWAYS
    for name in _of_the_project(_names()):
        found |= baseline.packages_in(vars(sys.modules[name])) & sys.stdlib_module_names
    return set(filter(process_bound.is_wanted, found))


def _names() -> tuple[str, ...]:
    return tuple([name for name in list(sys.modules) if type(name) is str])


@functools.lru_cache(1)
def _packages(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(filter(process_bound.is_wanted, map(project.package_of, names)))


class Libraries:
    """It is for one thread at a time."""

    def __init__(self) -> None:
        self.baseline: Baseline | None = None
        self._command = interpreter.command()
        self._variables = surroundings.read(False).variables | {_TOKEN: secrets.token_hex(8)}
        if "PYTHONPATH" in self._variables:  # Python cannot start if an entry's folder is gone.
            entries = project.absolute(self._variables["PYTHONPATH"].split(os.pathsep))
            self._variables["PYTHONPATH"] = os.pathsep.join(entries)
        self._imports: list[Imports] = []
        self._asked: set[str] = set()
        self._names: tuple[str, ...] = ()  # Those of sys.modules, when last seen.
        self._covered: set[str] = set()  # The packages that lacked none of them.
        self._holder: _native.Job | None = None
        self._held: Interpreter | None = None

    def cover(self, packages: Collection[str], is_optional: bool = False) -> Baseline:
        """Has these packages imported as far as the trainer has, and gives the baseline."""
        if (names := _names()) != self._names:
            self._names, self._covered = names, set()
        known = self._asked if self.baseline is None else self.baseline.known
        wanted = set(packages) - self._covered
        new = [
            name
            for name in (names if wanted else ())
            if name not in known
            and project.package_of(name) in wanted
            and baseline.is_importable(name)
        ]
        self._covered |= wanted
        if new or self.baseline is None:
            self.baseline = None
            self._asked.update(new)
            self.baseline = Baseline(self._survey(new, is_optional), self._asked)
        return self.baseline

    def local(self) -> Interpreter:
        variables = self._variables | descriptors.variables()
        return interpreter.describe(self._command, variables, Preamble(self._imports))

    def remote(self, mentioned: list[str]) -> Interpreter:
        """A remote worker runs its own command, and adds the variables to its own."""
        here = surroundings.read(True)
        names = [name for imports in self._imports for name in imports.libraries]
        preamble = Preamble(
            [Imports(here, names, _of_the_project(_names()) + baseline.under_way())],
            versions.read(mentioned),
        )
        token = xxhash.xxh3_64_hexdigest(repr(preamble).encode(errors="replace"))
        return interpreter.describe(["python"], here.variables | {_TOKEN: token}, preamble)

    def hold(self) -> None:
        """Keeps their process, whether or not a job is open, until let_go()."""
        python = self.local()
        if self._holder is None or python != self._held:
            self._holder, self._held = _native.Job(_context(), False, *python, []), python

    def let_go(self) -> None:
        self._holder = None

    def _survey(self, new: list[str], is_optional: bool) -> Survey:
        here = surroundings.read(False)
        here.path.extend(dict.fromkeys(it for it in map(_folder_of, new) if it not in here.path))
        self._imports.append(Imports(here, new, _of_the_project(_names()) + baseline.under_way()))
        context = _context()
        runner = PoolRunner(context, Placement(), self.local(), [], Snapshot([]), set())
        try:
            survey, threaded = call_jobs.call(runner, context, None, _STALL_SECONDS)
            self.hold()
        except Error as error:
            if is_optional:
                raise Unforkable(()) from error
            raise
        finally:
            runner.close()
        if threaded and is_optional:
            raise Unforkable(threaded)
        return Survey(*survey)


class OwnLibraries(Libraries):
    """For a job that runs in the trainer. Against itself, only its generators differ."""

    def _survey(self, new: list[str], is_optional: bool) -> Survey:
        return baseline.survey(self._asked)


def _context() -> _native.LoaderContext:
    context = _native.LoaderContext(_native.Options(num_workers=1), False)
    context.unregister()  # It is no loader, so it has no place among their metrics.
    return context


@functools.lru_cache(1)
def _of_the_project(names: tuple[str, ...]) -> list[str]:
    return [it for it in names if it not in project.SCRIPT_NAMES and project.file_of(it)]


def _folder_of(name: str) -> str:
    """The entry of sys.path that its package was found by, which may have been removed since."""
    variables = project.namespace(sys.modules[name])
    file = variables.get("__file__") if "." not in name else None
    if type(file) is not str:
        return os.path.dirname(os.__file__)
    return os.path.dirname(os.path.dirname(file) if "__path__" in variables else file)
