"""Executors have the state of every module as the trainer has it, and no module acts twice."""

import copy
import importlib
import os
import sys
import textwrap
import types

import numpy as np
import pytest

import feedline
from toys import Calls, load, outcomes


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes and imports a module: of the project, or with `installed`, of a library."""
    (site := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(sys.modules)

    def write(name, source, installed=False):
        ((site if installed else tmp_path) / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield write
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


def in_executor(function):
    [result] = load(Calls(lambda _: function(), 1), None, num_workers=1)
    return result


LIBRARY = """
import collections, contextvars, dataclasses, enum, functools, pathlib, re, threading
import numpy as np

class Mode(enum.Enum):
    FAST, EXACT = 1, 2

@dataclasses.dataclass(slots=True)
class Options:
    size: int = 224

class Reader:
    scale = 1
    def read(self):
        return "stock"

def _counter():
    count = 0
    def step():
        nonlocal count
        count += 1
        return count
    return step

def pad(width=0, *, fill="-", known=[]):
    return width, fill, list(known)

@functools.cache
def settings():
    return {"split": "train"}

@functools.singledispatch
def encode(value):
    return "other"

class Loud:
    def __getattr__(self, name):
        raise SystemExit(f"asked for {name}")

MODE, FIRST, SECOND, MISSING, LOUD = Mode.FAST, {"a": 1}, {"b": 2}, object(), Loud()
OPTIONS, PLUGINS, FORMATS, GONE = Options(), [len], {"jpeg", "png"}, True
ORDER = collections.OrderedDict(x=1, y=2)
LOOKUP, TABLE, WEIGHTS = FIRST.get, ({"inner": 1},), np.zeros(3)
PATTERN, ROOT = re.compile("a"), pathlib.Path("/old")
LEVEL, LOCAL = contextvars.ContextVar("level", default=0), threading.local()
BY_ID, step = {id(Reader): "reader"}, _counter()
Reader.own_id = id(Reader)

def report():
    return dict(
        mode=(MODE is Mode.EXACT, Mode(1).name, Mode.EXACT.value),
        swapped=(FIRST, SECOND, LOOKUP("a")),
        size=OPTIONS.size,
        plugins=[plugin("abc") for plugin in PLUGINS],
        formats=sorted(FORMATS),
        gone="GONE" in globals(),
        order=list(ORDER),
        table=TABLE,
        weights=WEIGHTS.tolist(),
        values=(PATTERN.pattern, str(ROOT), LEVEL.get(), getattr(LOCAL, "name", None)),
        reader=(Reader.scale, Reader().read(), getattr(Reader, "extra", None)),
        pad=pad(),
        count=step.__closure__[0].cell_contents,
        settings=settings(),
        encoded=encode(1),
        ids=[BY_ID[id(kind)] for kind in Reader.__mro__ if kind.__dict__.get("own_id") == id(kind)],
    )
"""


def test_a_librarys_state_follows_however_it_is_kept(write):
    import pathlib
    import re

    library = write("keeps_state", LIBRARY, installed=True)
    loader = feedline.Loader(Calls(lambda _: library.report(), 1), None, num_workers=1)
    assert list(loader) == [first := copy.deepcopy(library.report())]

    library.MODE = library.Mode.EXACT
    library.FIRST, library.SECOND = library.SECOND, library.FIRST
    library.SECOND["a"] = library.OPTIONS.size = library.TABLE[0]["inner"] = library.WEIGHTS[1] = 5
    library.PLUGINS.insert(0, lambda text: text.upper())
    library.FORMATS ^= {"png", "avif"}
    del library.GONE, library.ORDER["x"]
    library.ORDER["x"] = 1
    library.PATTERN, library.ROOT = re.compile("b"), pathlib.Path("/new")
    library.LEVEL.set(3)
    library.LOCAL.name = "trainer"
    stock = library.Reader
    stock.scale, stock.extra = 2, "new"

    class Mine(stock):
        def read(self):
            return super().read() + " and mine"

    library.Reader = Mine
    library.pad.__defaults__, library.pad.__kwdefaults__["fill"] = (4,), "+"
    library.pad.__kwdefaults__["known"].append(1)
    library.step()
    library.settings()["split"] = "test"
    library.encode.register(int, lambda _: "integer")

    second = library.report()
    assert [name for name in first if first[name] == second[name]] == ["ids"]
    assert list(loader) == [second]
    assert list(load(loader.dataset, None)) == [second]


def test_what_a_job_holds_of_a_library_is_the_librarys_own(write):
    library = write("has_a_sentinel", "MISSING, TABLE = object(), {}", installed=True)
    held = library.MISSING, library.TABLE
    assert in_executor(lambda: (held[0] is library.MISSING, held[1] is library.TABLE)) == (
        True,
        True,
    )


def test_a_patch_may_call_the_built_in_that_it_replaces(monkeypatch):
    import math

    floor = math.floor
    monkeypatch.setattr(math, "floor", lambda number: floor(number) + 100)
    assert in_executor(lambda: math.floor(1.5)) == 101


def test_a_reloaded_library_has_its_new_code(write, tmp_path):
    library = write("gets_edited", "def answer(): return 1", installed=True)
    loader = feedline.Loader(Calls(lambda _: library.answer(), 1), None, num_workers=1)
    assert list(loader) == [1]
    (tmp_path / "site-packages/gets_edited.py").write_text("def answer(): return 1000")
    importlib.reload(library)
    assert list(loader) == [1000]


def test_aliases_and_stubs_in_sys_modules_follow(monkeypatch):
    stub = types.ModuleType("made_by_hand")
    stub.VALUE = 7
    monkeypatch.setitem(sys.modules, "made_by_hand", stub)
    monkeypatch.setitem(sys.modules, "old_name", textwrap)

    def sample():
        import made_by_hand
        import old_name

        return made_by_hand.VALUE, old_name.__name__

    assert in_executor(sample) == (7, "textwrap")


def test_a_library_makes_again_what_it_made_on_demand_but_a_replaced_value_is_named(write):
    library = write(
        "keeps_a_session",
        """
        SESSION, SOURCE = None, "stock"
        def session():
            global SESSION
            SESSION = SESSION or (number for number in range(9))
            return SESSION
        """,
        installed=True,
    )
    library.SOURCE = (number for number in [next(library.session())])
    dataset = Calls(lambda index: next(library.SOURCE if index else library.session()), 2)
    first, error = outcomes(feedline.Loader(dataset, 1, num_workers=1))
    assert first == [0]
    assert "keeps_a_session.SOURCE (generator) cannot be sent" in str(error)


def test_a_librarys_value_that_fails_to_load_harms_only_its_use(write):
    library = write(
        "holds_duds",
        """
        class Dud:
            def __reduce__(self):
                return int, ("x",)
        class Holder:
            dud, good = 0, 0
        LATER = 0
        """,
        installed=True,
    )
    shared = [1]
    library.Holder.dud, library.LATER = library.Dud(), shared
    dataset = Calls(lambda index: library.Holder.dud + 1 if index else library.LATER is shared, 2)
    first, error = outcomes(feedline.Loader(dataset, 1, num_workers=1))
    assert first == [True]
    assert "holds_duds.Holder.dud cannot be sent to executors, where loading it" in str(error)


def test_a_library_cannot_run_the_project_by_importing_it(write, tmp_path):
    write("site_settings", "open(__file__ + '.runs', 'a').write('x'); SIZE = 9")
    source = "try:\n from site_settings import SIZE\nexcept ImportError:\n SIZE = 0"
    library = write("reads_settings", source, installed=True)
    assert in_executor(lambda: library.SIZE) == 9
    assert (tmp_path / "site_settings.py.runs").read_text() == "x"


PROJECT = """
import abc, collections.abc, contextvars, ctypes, dataclasses, enum, functools, typing, weakref

with open(__file__ + ".runs", "a") as runs:
    runs.write("x")
del runs

REGISTRY, T = {}, typing.TypeVar("T", bound=int)

class Meta(abc.ABCMeta):
    def __new__(cls, name, bases, members, key):
        assert key not in REGISTRY
        REGISTRY[key] = super().__new__(cls, name, bases, members)
        return REGISTRY[key]

class Base(metaclass=Meta, key="base"):
    made = []
    def __init_subclass__(cls):
        Base.made.append(cls.__name__)
    @abc.abstractmethod
    def value(self): ...

class Child(Base, key="child"):
    zebra, apple = [1], 2
    def value(self):
        return super().value(), Child.__name__

class Colour(enum.Enum):
    RED = (1, "r")
    CRIMSON = (1, "r")
    def __init__(self, number, letter):
        self.letter = letter
    def other(self):
        return NAMES[self]

class Access(enum.IntFlag):
    READ, WRITE = enum.auto(), enum.auto()

class Split(enum.StrEnum):
    TRAIN = enum.auto()

NAMES = {Colour.RED: "red"}

@dataclasses.dataclass(frozen=True, slots=True)
class Box(typing.Generic[T]):
    item: T
    tags: list = dataclasses.field(default_factory=list, hash=False)
    def __hash__(self):
        return hash(self.item)
    def is_special(self):
        return self in SPECIAL

SPECIAL = {Box(1), Box(2)}

class IntBox(Box[int]): ...

class Point(typing.NamedTuple):
    x: int
    y: int = 0
    def moved(self):
        return self._replace(x=self.x + ORIGIN.x)

ORIGIN = Point(10)

class Row(typing.TypedDict):
    name: str

class Sized(typing.Protocol):
    def size(self): ...

class Header(ctypes.Structure):
    _fields_ = [("width", ctypes.c_int), ("pixels", ctypes.c_ubyte * 2)]

class Hidden:
    __slots__ = ("__secret",)
    def __init__(self):
        self.__secret = 4
    def tell(self):
        return self.__secret

class classproperty(property):
    def __get__(self, _, owner):
        return self.fget(owner)

class Tools:
    @classproperty
    def name(cls):
        return cls.__name__
    @functools.cached_property
    def lazy(self):
        return 5
    @functools.singledispatchmethod
    def show(self, value):
        return "other"
    @show.register
    def _(self, value: int):
        return "integer"

collections.abc.Sequence.register(Tools)

@functools.lru_cache(4, typed=True)
def fibonacci(number, *, start=1):
    return start if number < 2 else fibonacci(number - 1) + fibonacci(number - 2)

def _pair():
    total = 0
    def add():
        nonlocal total
        total += 1
    return add, lambda: total

add, total = _pair()
HIDDEN, LEVEL = Hidden(), contextvars.ContextVar("level", default=1)
OWNERS = weakref.WeakKeyDictionary({Tools: "tools"})

def report():
    try:
        Base()
    except TypeError as error:
        refusal = "abstract" in str(error)
    before = total()
    add()
    return (
        sorted(REGISTRY), Base.made, REGISTRY["child"]().value(), refusal,
        [name for name in vars(Child) if not name.startswith("_")],
        Colour((1, "r")).letter, Colour.CRIMSON.other(), [each.name for each in Colour],
        repr(Access(3)), Split("train") == "train", Split.TRAIN is Split["TRAIN"],
        Box(1).is_special(), dataclasses.asdict(IntBox(3)), hasattr(Box(1), "__dict__"),
        tuple(Point(1).moved()), Row(name="a"), Header.from_buffer_copy(bytes(range(8))).pixels[1],
        HIDDEN.tell(), Tools.name, Tools().lazy, Tools().show(1), OWNERS[Tools], LEVEL.get(),
        isinstance(Tools(), collections.abc.Sequence), Sized._is_protocol,
        fibonacci(6), fibonacci(1, start=3), total() - before,
    )
"""


def test_the_projects_classes_and_functions_arrive_whole_and_it_runs_once(write):
    module = write("defines_much", PROJECT)
    module.LEVEL.set(2)
    expected = module.report()
    assert in_executor(module.report) == expected
    assert os.path.getsize(f"{module.__file__}.runs") == 1


def test_a_long_chain_of_functions_needs_no_deep_stack(write):
    links = "".join(f"def f{n}(): return f{n + 1}\n" for n in range(1500))
    module = write("long_chain", links + "f1500 = 'end'")

    def follow():
        found = module.f0
        while callable(found):
            found = found()
        return found

    assert in_executor(follow) == "end"


def test_what_the_job_does_not_reach_neither_travels_nor_restarts_executors(write):
    module = write(
        "trains",
        """
        import os
        STEP = 0
        class Model:
            def __reduce_ex__(self, _):
                raise SystemExit("the model was pickled")
        MODEL = Model()
        def pid(_):
            return os.getpid()
        """,
    )
    loader = feedline.Loader(Calls(module.pid, 1), None, num_workers=1)
    first = list(loader)
    module.STEP += 1
    assert list(loader) == first


def test_names_that_are_looked_up_as_the_job_runs_are_there(write):
    module = write(
        "has_options", "def flip(): return 'flip'\nVALID_SIZE = 1\nLARGE = bytes(1 << 21)"
    )
    other = write("is_named_in_text", "class Target: size = 3")
    module.VALID_SIZE = other.Target.size = 4
    dataset = Calls(None, 4, path="is_named_in_text.Target", config=module)
    lookups = [
        lambda: getattr(dataset.config, "FLIP".lower())() == "flip",
        lambda: getattr(dataset.config, f"{'valid'.upper()}_SIZE"),
        lambda: __import__("pydoc").locate(dataset.path).size,
        lambda: getattr(dataset.config, "large".upper()) == b"",
    ]
    dataset.function = lambda index: lookups[index]()
    *found, error = outcomes(feedline.Loader(dataset, 1, num_workers=1))
    assert found == [[True], [4], [4]]
    assert "has_options.LARGE was not sent to executors" in str(error)


def test_a_modules_client_is_made_again_but_never_its_writer(write, tmp_path):
    write(
        "connects",
        """
        class Client:
            def __init__(self, name):
                self.name, self.stream = name, (line for line in [name])
        class Writer(Client):
            def __init__(self, path):
                super().__init__(open(path, "a").write("x"))
            def flush(self): ...
        """,
        installed=True,
    )
    module = write(
        "has_clients",
        """
        import connects
        REGION = "north"
        if REGION:
            print("connecting")
            CLIENT = connects.Client(REGION)
        CLIENT.retries = 3
        WRITER = connects.Writer(__file__ + ".log")
        def sample(index):
            return next(WRITER.stream) if index else [len(next(CLIENT.stream)), CLIENT.retries]
        """,
    )
    first, error = outcomes(
        feedline.Loader(Calls(module.sample, 2), 1, collate_fn=np.array, num_workers=1)
    )
    assert first == [[len("north"), 3]]
    assert "has_clients.WRITER.stream (generator) cannot be sent" in str(error)
    assert (tmp_path / "has_clients.py.log").read_text() == "x"


def test_a_handle_or_a_placeholder_that_reaches_c_is_named():
    import ctypes
    import zlib

    class Slide:
        def __init__(self, address):
            self.address = address

        def __del__(self): ...

    memory = ctypes.create_string_buffer(b"pixels", 1 << 20)
    dataset = Calls(None, 2, slide=Slide(ctypes.addressof(memory)), rows=(row for row in ()))
    uses = [
        lambda: ctypes.string_at(dataset.slide.address),
        lambda: zlib.crc32(dataset.rows),
    ]
    dataset.function = lambda index: uses[index]()
    handle, refused = outcomes(feedline.Loader(dataset, 1, num_workers=1))
    assert "dataset.slide (" in str(handle)
    assert "an address in the trainer's memory" in str(handle)
    assert "dataset.rows (generator) cannot be sent" in str(refused)


def test_a_library_is_imported_for_a_module_that_the_job_reaches_and_for_no_other(write):
    write("a_plugin", "", installed=True)
    write("a_tracker", "", installed=True)
    reading = write("reading", "import a_plugin\nSIZE = 3\ndef size(): return SIZE")
    write("training", "import a_tracker\nfrom reading import size")
    size = reading.size
    names = "a_plugin", "a_tracker"
    assert in_executor(lambda: (size(), [it in sys.modules for it in names])) == (3, [True, False])


def test_a_librarys_tuple_is_not_put_through_its_constructor_again(write):
    source = """
        class Row(tuple):
            def __new__(cls, *cells):
                return super().__new__(cls, cells)
    """
    row = write("has_rows", source, installed=True).Row(1, 2)
    assert in_executor(lambda: (type(row).__name__, list(row))) == ("Row", [1, 2])
