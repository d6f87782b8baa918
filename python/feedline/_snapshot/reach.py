"""Decides which variables of the script and the project's modules a job can reach."""

import contextlib
import dataclasses
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from feedline._snapshot import baseline, bytecode, empty_modules, identities, project, project_text

# Code with these names may look up what it does not name: in its own module, in any, or any class.
_OWN_LOOKUPS = frozenset({"globals", "exec", "__globals__", "f_globals"})
_MODULE_LOOKUPS = frozenset(
    {"import_module", "__import__", "getmodule", "locate", "resolve_name", "instantiate"}
)
_CLASS_LOOKUPS = frozenset(
    {"pickle", "cPickle", "cloudpickle", "dill", "joblib", "shelve", "Unpickler", "read_pickle"}
    | {"allow_pickle", "weights_only", "unsafe_load", "__subclasses__", "UnsafeLoader"}
    | {"_pickle", "jsonpickle"}
)


@dataclasses.dataclass(eq=False)
class Namespace:
    variables: dict[str, Any]
    outline: bytes
    key: str | None  # In sys.modules.
    sent: set[str] = dataclasses.field(default_factory=set)
    is_open: bool = False  # The job has the module, and may take any attribute that it names.
    is_searched: bool = False  # It may take others too.
    kind: type | None = None  # The project's own class of the module, until that is sent.

    @property
    def title(self) -> str:
        return str(self.variables.get("__name__", "<globals>"))


Variable = tuple[Namespace, str]


class Reach:
    def __init__(self, fresh: baseline.Baseline) -> None:
        self.namespaces: dict[int, Namespace] = {}  # By the ids of their variables.
        self.libraries: dict[int, types.ModuleType] = {}  # Likewise.
        self.late_imports: dict[str, None] = {}  # Libraries that the code imports as it runs.
        self.unimported: project_text.ModuleTexts = {}  # And such modules of the project.
        self.heard: list[str] = []  # Strings in the job that are among `listened`.
        self.texts: set[str] = set()  # Those of them that have been dealt with.
        self.identified: set[str] = set()  # Strings that the code compares by `is`.
        self.is_spare = False  # What is met from now on is sent only in case it is looked up.
        self._names: set[str] = {"__getattr__", "__all__", "__version__"}
        self._imported: set[str] = set()
        self._searches_modules = self._searches_classes = False
        self._paths: dict[str, Variable] = {}
        for key, module in sys.modules.copy().items():
            if issubclass(type(module), types.ModuleType):
                variables = project.namespace(module)
                if key in project.SCRIPT_NAMES:
                    self._add(variables, "__main__")
                elif _goes_by(key, module) and fresh.is_sent_by_value(key):
                    space = self._add(variables, key)
                    # A stub is there for a library to import, whose needs are unknown.
                    space.is_searched = variables.get("__spec__") is None
                    if project.is_own(baseline.home_of(type(module))):
                        space.kind = type(module)
                else:
                    self.libraries[id(variables)] = module
        self._by_key = {it.key: it for it in self.namespaces.values() if it.key}
        for known in self.namespaces.keys() & self.libraries.keys():  # It has an alias.
            del self.libraries[known]
        for key, space in self._by_key.items():
            self._paths |= {f"{key}{by}{it}": (space, it) for it in _names(space) for by in ".:"}
        everyones = (name for space in self._by_key.values() for name in _names(space))
        self.listened = {*self._paths, *self._by_key, *everyones, identities.SUPPRESS}

    def namespace_of(self, variables: dict[str, Any]) -> Namespace:
        return self.namespaces.get(id(variables)) or self._add(variables, None)

    def open(self, space: Namespace, *, is_searched: bool = False) -> None:
        space.is_open = True
        space.is_searched |= is_searched or space.kind is not None

    def mentions(self, name: str) -> bool:
        return name in self._names

    def classes(self) -> list[type]:
        """Those that the project's modules define."""
        return [
            value
            for space in self._by_key.values()
            for value in list(space.variables.values())
            if issubclass(type(value), type) and baseline.home_of(value) == space.title
        ]

    def imported_packages(self) -> set[str]:
        """Those of the modules reached so far, which may import a library for its effect alone."""
        reached = (it.variables for it in self.namespaces.values() if it.sent or it.is_open)
        return set().union(*map(baseline.packages_in, reached))

    def of_annotations(self, annotations: object, variables: dict[str, Any]) -> Iterator[Variable]:
        if type(annotations) is dict and (space := self.namespaces.get(id(variables))):
            for annotation in list(annotations.values()):
                for chain in bytecode.of_annotation(annotation):
                    yield from self._follow(space, chain.names)

    def of_class(self, kind: type) -> Iterator[Variable]:
        if (space := self._by_key.get(baseline.home_of(kind))) is not None:
            yield from self.of_annotations(vars(kind).get("__annotations__"), space.variables)

    def of_function(self, function: types.FunctionType) -> Iterator[Variable]:
        space = self.namespace_of(function.__globals__)
        uses = bytecode.uses(function.__code__)
        for chain in uses.chains:
            yield from self._follow(space, chain.names)
            if chain.is_identified and type(text := space.variables.get(chain.names[0])) is str:
                self.identified.add(text)
        with contextlib.suppress(NameError):  # From Python 3.14 they are evaluated here.
            yield from self.of_annotations(function.__annotations__, space.variables)
        evaluates = any(it.names in (("eval",), ("builtins", "eval")) for it in uses.chains)
        if evaluates or uses.names & _OWN_LOOKUPS or {"modules", "__name__"} <= uses.names:
            self.open(space, is_searched=True)
        self._read(function.__code__, space.variables.get("__package__"))
        used = (space.variables.get(chain.names[0]) for chain in uses.chains)
        packages = {project.package_of(baseline.home_of(it)) for it in used}
        if not self.is_spare and (packages & _CLASS_LOOKUPS or _loads_yaml(packages, uses)):
            self._searches_classes = True

    def named(self) -> list[Variable]:
        """Those of open modules that the job's code or its strings name."""
        found = []
        while self.heard:
            self._names.add(text := self.heard.pop())
            self.texts.add(text)
            self.identified |= {text} & {identities.SUPPRESS}
            found += [self._paths[text]] if text in self._paths else []
        if self._searches_modules:
            for key in self._names & self._by_key.keys():
                self.open(self._by_key[key])
        for space in list(self.namespaces.values()):
            if space.is_open:
                found += [(space, name) for name in _names(space) if name in self._names]
        return [(space, name) for space, name in found if name not in space.sent]

    def hear(self, texts: Iterable[str]) -> None:
        """Strings of the job that the pickler does not see."""
        found = self.listened.intersection(texts)
        self.listened -= found
        self.heard += sorted(found)

    def holding(self, sent: Iterable[object]) -> list[Variable]:
        """Those whose values have been sent, and so cost nothing. A pickle may ask for them."""
        known = set(map(id, sent))
        return [
            (space, name)
            for space in list(self.namespaces.values())
            for name in _names(space)
            if name not in space.sent and id(space.variables.get(name)) in known
        ]

    def searched(self) -> list[Variable]:
        """Those that the job may look up by a name that it computes."""
        for key, space in sorted(self._by_key.items()):
            parent = self._by_key.get(key.rpartition(".")[0])
            if parent is not None and parent.is_searched:
                self.open(space, is_searched=True)
        return [
            (space, name)
            for space in list(self.namespaces.values())
            for name in _names(space)
            if name not in space.sent
            and not name.startswith("__")
            and self._is_searched(space, space.variables.get(name))
        ]

    def _is_searched(self, space: Namespace, value: object) -> bool:
        if space.is_searched:
            return True
        if space.key is None:
            return False
        if self._searches_modules and (space.key != "__main__" or space.is_open):
            return True
        # The script's functions train, and so name what changes with each epoch.
        is_function = type(value) is types.FunctionType and space.key != "__main__"
        is_definition = is_function or issubclass(type(value), type)
        is_its_own = is_definition and baseline.home_of(value) == space.title
        return is_its_own and (self._searches_classes or self._searches_modules)

    def _follow(self, space: Namespace, chain: tuple[str, ...]) -> Iterator[Variable]:
        for name in chain:
            if name in ("__dict__", "__dir__", "__getattribute__"):
                break
            if name not in space.variables:
                return
            yield space, name
            value = space.variables[name]
            if not issubclass(type(value), types.ModuleType):
                return
            if id(variables := project.namespace(value)) in self.libraries:
                return
            space = self.namespace_of(variables)
        self.open(space, is_searched=True)  # The code passes the module on.

    def _read(self, code: types.CodeType, package: str | None) -> None:
        uses = bytecode.uses(code)
        self._names |= uses.names
        self.identified |= uses.identified
        if not self.is_spare:
            self._searches_modules |= bool(uses.names & _MODULE_LOOKUPS)
            self._searches_modules |= any(map(_looks_up_a_module, uses.chains))
            self._searches_classes |= bool(uses.names & _CLASS_LOOKUPS)
        imported = list(bytecode.imports(code, package))
        parents = {name.rpartition(".")[0] for name in imported}
        for name in imported:
            parent, _, last = name.rpartition(".")
            if last == "*" and parent in self._by_key:
                self._names.update(_names(self._by_key[parent]))
            elif name in self._by_key:
                self.open(self._by_key[name], is_searched=name not in parents)
            elif name in sys.modules:
                self.late_imports[name] = None
            elif name not in self._imported:
                self._imported.add(name)
                if (source := project_text.find(name)) is not None:
                    self.unimported[name] = source
                    self._read(*project_text.compiled(name, source))

    def _add(self, variables: dict[str, Any], key: str | None) -> Namespace:
        space = Namespace(variables, empty_modules.outline(key, variables), key)
        return self.namespaces.setdefault(id(variables), space)


def _goes_by(key: str, module: types.ModuleType) -> bool:
    """A file that is loaded by its path may have one name, and be kept under another."""
    name = project.namespace(module).get("__name__")
    return name == key or (sys.modules.get(name or "") is not module and bool(project.file_of(key)))


def _loads_yaml(packages: set[str], uses: bytecode.Uses) -> bool:
    return "yaml" in packages and not uses.names.isdisjoint(("Loader", "CLoader"))


def _looks_up_a_module(chain: bytecode.Chain) -> bool:
    is_indexed = chain.may_be_indexed and chain.names in (("sys", "modules"), ("modules",))
    return is_indexed or chain.names[:3] == ("sys", "modules", "get")


def _names(space: Namespace) -> list[str]:
    return [name for name in list(space.variables) if type(name) is str and name not in _GIVEN]


_GIVEN = frozenset(vars(types.ModuleType(""))) | {"__builtins__", "__file__", "__path__"}
