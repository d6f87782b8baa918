"""What a job finds by walking or searching, and what a second import of a library must not do."""

import collections
import concurrent.futures
import importlib.machinery
import importlib.util
import inspect
import os
import pickle
import platform
import random
import sys
import threading
import time
import typing
from unittest import mock

import numpy as np
import pytest

import feedline
from test_snapshot_state import in_executor, write
from toys import load

__all__ = ["write"]

# Each has a module of its own, since one job's findings would serve the others.
WALKS = """
import walked_0, walked_1, walked_2, walked_4, walks_on
def upper(names): return [name for name in names if name.isupper()]
class Holder: config = walked_1
def closure(config): return lambda: upper(dir(config))
enclosed = closure(walked_2)
def late():
    import walked_3
    return upper(vars(walked_3))
def report():
    return [upper(walked_0.__dict__), upper(vars(Holder.config)), enclosed(), late(),
            upper(vars(walked_4)), walked_4.MIDDLE, getattr(walks_on, "WALK".lower())()]
"""


def test_a_module_that_is_walked_has_all_its_variables_in_order(write):
    for number in range(6):
        write(f"walked_{number}", "ZERO, MIDDLE, ALL = 'abc'")
    write(
        "walks_on", "import walked_5\ndef walk(): return [it for it in dir(walked_5) if it < '_']"
    )
    module = write("walks", WALKS)
    assert in_executor(module.report) == module.report()


def test_a_package_that_is_searched_has_its_modules(write, tmp_path):
    (tmp_path / "searched").mkdir()
    (tmp_path / "searched/inner.py").write_text("def op(): return 7")
    package = write("searches", "import searched.inner").searched
    assert in_executor(lambda: getattr(getattr(package, "INNER".lower()), "OP".lower())()) == 7


ANNOTATED = """
from __future__ import annotations
import dataclasses, sys, types, typing
from pathlib import Path
from typing import Optional
P = typing.ParamSpec("P")
@dataclasses.dataclass
class Options(typing.Generic[P]):
    root: Optional[Path] = None
class Callable(types.ModuleType):
    def __call__(self): return "called"
sys.modules[__name__].__class__ = Callable
"""


def test_names_in_annotations_and_a_modules_own_class_follow(write):
    options = write("annotated", ANNOTATED.replace("sys.modules[__name__].__class__", "_")).Options
    assert in_executor(lambda: str(typing.get_type_hints(options))) == str(
        typing.get_type_hints(options)
    )
    write("is_callable", ANNOTATED)
    caller = write("calls_it", "import is_callable\ndef call(): return is_callable()")
    assert in_executor(caller.call) == "called"


def test_a_query_finds_the_variable_that_it_names(write):
    source = "import sys\ndef query(text): return sys._getframe(1).f_globals[text[1:]]"
    write("tables", source, installed=True)
    module = write("queries", "import tables\nLEAST = 4\ndef run(): return tables.query('@LEAST')")
    assert in_executor(module.run) == 4


def test_a_pickle_finds_the_projects_functions(write):
    pickled = pickle.dumps(write("is_pickled", "def factory(): return 5").factory)
    module = write("unpickles", "from cloudpickle import loads\ndef run(it): return loads(it)()")
    run = module.run
    assert in_executor(lambda: run(pickled)) == 5


@pytest.mark.parametrize(("file", "key"), [("by_path.py", "other.key"), ("by_path.cfg", "by_path")])
def test_a_file_that_is_loaded_by_its_path_goes_by_value(tmp_path, monkeypatch, file, key):
    (tmp_path / file).write_text("SIZE = 1\ndef size(): return SIZE")
    loader = importlib.machinery.SourceFileLoader("by_path", str(tmp_path / file))
    module = importlib.util.module_from_spec(importlib.util.spec_from_loader("by_path", loader))
    monkeypatch.setitem(sys.modules, key, module)
    loader.exec_module(module)
    module.SIZE = 2
    assert in_executor(module.size) == 2


PLUGGED = """
import functools, os
class Plugin: ...
class Stock: ...
class Reader(Stock): ...
@functools.cache
def region(): return os.environ["PLUGGED_REGION"]
def report():
    return [it.__name__ for it in Plugin.__subclasses__()], Reader().extra, region()
"""
PLUGINS = """
import plugged
class Second(plugged.Plugin): ...
def make():
    class Local(plugged.Plugin): ...
    return Local
kept = [make()]
class First(plugged.Plugin): ...
class Mixin: extra = "mixed in"
plugged.Reader.__bases__ = Mixin, plugged.Stock
def report(): return First.__name__, plugged.report()
"""


def test_a_library_has_its_subclasses_in_order_its_bases_and_its_cached_setting(write, monkeypatch):
    library = write("plugged", PLUGGED, installed=True)
    monkeypatch.setenv("PLUGGED_REGION", "north")
    library.region()
    monkeypatch.setenv("PLUGGED_REGION", "south")
    module = write("plugins", PLUGINS)
    assert in_executor(module.report) == (
        "First",
        (["Second", "Local", "First"], "mixed in", "north"),
    )


def test_mocks_and_additions_in_standard_modules_follow(monkeypatch):
    monkeypatch.setattr(inspect, "getargspec", inspect.getfullargspec, raising=False)
    monkeypatch.setattr(sys, "made_up_options", {"size": 3}, raising=False)

    def report():
        is_there = hasattr(inspect, "GETARGSPEC".lower())
        return os.listdir("/"), platform.node(), sys.made_up_options, is_there

    with (
        mock.patch("os.listdir", return_value=["a"]),
        mock.patch("platform.node", autospec=True, return_value="me"),
    ):
        assert in_executor(report) == (["a"], "me", {"size": 3}, True)


def test_the_global_generators_functions_may_be_mocked(monkeypatch):
    monkeypatch.setattr(random, "random", lambda: 0.25)
    monkeypatch.setattr(np.random, "random", lambda: 0.5)
    assert in_executor(lambda: (random.random(), np.random.random())) == (0.25, 0.5)


def test_a_librarys_second_import_prints_nothing_and_empties_no_file(write, capfd, tmp_path):
    source = "print('imported')\nLOG = open(__file__ + '.log', 'w', buffering=1)\nLOG.write('a\\n')"
    library = write("has_a_log", source, installed=True)
    library.LOG.write("b\n")
    in_executor(lambda: library.LOG.write("c\n"))
    library.LOG.close()
    assert (tmp_path / "site-packages/has_a_log.py.log").read_text() == "a\nb\nc\n"
    assert capfd.readouterr().out == "imported\n"


LOADS_AT_IMPORT = """
import os, feedline
class Rows:
    def __len__(self): return 2
    def __getitem__(self, index): return index * SCALE
SCALE = 3
with open(__file__ + ".runs", "a") as runs:
    runs.write("x")
assert os.path.getsize(runs.name) < 4, "imports are starting one another"
ROWS = list(feedline.Loader(Rows(), None, num_workers=1))
"""


def test_a_library_may_use_a_loader_as_it_is_imported(write):
    library = write("loads_at_import", LOADS_AT_IMPORT, installed=True)
    assert os.path.getsize(f"{library.__file__}.runs") == 1
    assert library.ROWS == load(library.Rows(), None, num_workers=1) == [0, 3]
    assert os.path.getsize(f"{library.__file__}.runs") == 2


class Slow(Exception):
    def __reduce__(self):
        time.sleep(0.002)
        return int, ()


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_a_thread_may_fill_a_cache_while_the_snapshot_is_taken(kind):
    cache, stop = kind((number, Slow()) for number in range(20)), threading.Event()

    def fill():
        while not stop.wait(0.001):
            cache[len(cache)] = None

    (thread := threading.Thread(target=fill)).start()
    try:
        assert in_executor(lambda: list(cache)[:20]) == list(range(20))
    finally:
        stop.set()
        thread.join()


def test_a_lambda_for_a_cpu_pool_gets_the_large_variable_that_it_names(write):
    write("has_a_table", "TABLE = bytes(1 << 21)")
    module = write("uses_a_table", "import has_a_table\nCALLS = [lambda: len(has_a_table.TABLE)]")
    with feedline.CpuPool(1) as pool:
        assert pool.submit(module.CALLS[0]).result() == 1 << 21


IDENTITIES = """
import argparse, types
PARSER = argparse.ArgumentParser()
PARSER.add_argument("--size", default=3)
READ = "read"
OPTIONS = types.SimpleNamespace(mode="write", made="".join(["wri", "te"]))
NAMES = {id(OPTIONS): "options"}
def is_read(mode): return mode is READ
def report():
    return [vars(PARSER.parse_args([])), OPTIONS.mode is "write", OPTIONS.made is "write",
            is_read("read"), NAMES.get(id(OPTIONS))]
"""


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_code_may_go_by_the_identity_of_strings_and_objects(write):
    module = write("identifies", IDENTITIES)
    assert in_executor(module.report) == [{"size": 3}, True, False, True, "options"]


def test_a_thread_pool_that_the_trainer_has_used_starts_threads_of_its_own():
    with concurrent.futures.ThreadPoolExecutor(1, "reader") as pool:
        pool.submit(int).result()
        name = in_executor(lambda: pool.submit(threading.current_thread).result(5).name)
    assert name == "reader_0"
