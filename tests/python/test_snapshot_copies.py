"""Objects arrive in executors as a fork would have them."""

import collections
import concurrent.futures
import contextlib
import ctypes
import io
import mmap
import pickle
import random
import sqlite3
import struct
import threading
import types
import weakref
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from PIL import Image, ImageSequence

import feedline
from feedline._snapshot import sets
from toys import Calls, load


def in_executor(function):
    [result] = load(Calls(lambda _: function(), 1), None, num_workers=1)
    return result


class SetPickler(pickle._Pickler):
    def reducer_override(self, value):
        return sets.reduce(value) if type(value) in (set, frozenset) else NotImplemented


def copied(value):
    SetPickler(file := io.BytesIO(), 5).dump(value)
    return pickle.loads(file.getvalue())


class Node:
    def __init__(self, number):
        self.number = number


class NamedNode(Node):
    def __hash__(self):
        return hash(self.number)


def test_a_set_keeps_its_order_and_its_future_whatever_its_history():
    draw = random.Random(0)
    for size in (0, 2, 5, 40, 300, 5000):
        items = {draw.choice([str, int])(draw.getrandbits(20)) for _ in range(size)}
        for item in draw.sample(list(items), len(items) // 2):
            items.remove(item)
        if items:
            items.pop()
        frozen = frozenset(items)
        twin, frozen_twin = copied((items, frozen))
        assert (list(twin), list(frozen_twin)) == (list(items), list(frozen))
        assert (twin, hash(frozen_twin)) == (items, hash(frozen))
        for each in (items, twin):
            each.update(range(0, 8 * size + 1, 8))
        assert [twin.pop() for _ in range(len(items))] == [items.pop() for _ in range(len(items))]


@pytest.mark.parametrize("kind", [Node, NamedNode])
@pytest.mark.parametrize("container", [set, frozenset])
def test_a_set_of_objects_that_refer_back_to_it_keeps_its_order(kind, container):
    for size in (2, 7, 60):
        nodes = [kind(number * 8) for number in range(size)]
        items = container(nodes)
        for node in nodes:
            node.peers = items
        twin = copied(nodes[0]).peers
        assert [node.number for node in twin] == [node.number for node in items]
        assert all(node in twin and node.peers is twin for node in twin)
        assert not any(Node(1) in twin for _ in range(100))


def test_sets_that_are_written_in_the_code_keep_their_order():
    draw = random.Random(0)
    words = [draw.sample(dir(np), draw.randrange(3, 12)) for _ in range(100)]
    loops = (f"[word for word in {set(each)}]" for each in words)
    look = eval(f"lambda: [{', '.join(loops)}]", {})
    assert in_executor(look) == look()


def test_sets_keep_their_order_in_an_executor():
    words = {f"class_{number}" for number in range(300)} - {"class_7"}
    nodes = {Node(number) for number in range(20)}
    nested = {frozenset([16, 8, 0][::step]): 0 for step in (1, -1)}
    for node in nodes:
        node.peers = frozenset(nodes)

    def look():
        peers = [[peer.number for peer in node.peers if peer in nodes] for node in nodes]
        return list(words), [node.number for node in nodes], peers, list(map(list, nested))

    assert in_executor(look) == look()


def test_arrays_keep_their_attributes_flags_strides_and_shared_memory():
    class Scaled(np.ndarray):
        def __array_finalize__(self, source):
            self.scale = getattr(source, "scale", 1)

    owner = Scaled(100, np.int64)
    owner[:], owner.scale, owner.itself = 0, 10, owner
    part, masked = owner[:2], np.ma.array([1, 2], mask=[0, 1], hard_mask=True)
    base = np.zeros((100, 100))
    column = base[:, 3]
    fixed = [np.array([None]), np.array(["2020"], "M8[Y]"), np.zeros(3), base[::50]]
    for array in fixed:
        array.flags.writeable = False

    def look():
        part[0], column[0] = 5, 7
        return [
            (owner.scale, part.scale, owner.itself is owner, int(owner[0])),
            (column.strides, base[0, 3]),
            (masked.hardmask, masked.tolist()),
            [(array.flags.writeable, array.tolist()) for array in fixed],
        ]

    assert in_executor(look) == look()


def test_pickling_hooks_are_used_only_for_what_cannot_travel():
    class Cached:
        def __init__(self, cache):
            self.cache, self.calls = cache, []

        def __getstate__(self):
            self.calls.append("getstate")
            return {"cache": None}

    class Rebuilt:
        __slots__ = ("_hidden", "unset")

        def __init__(self, hidden=0):
            self._hidden = hidden

        def __reduce__(self):
            return Rebuilt, ()

        def show(self):
            return self._hidden, hasattr(self, "unset")

    whole, reopened, rebuilt = Cached({"a": 1}), Cached(row for row in [7]), Rebuilt(3)
    seen = in_executor(lambda: (whole.cache, reopened.cache, rebuilt.show()))
    assert (seen, whole.calls) == (({"a": 1}, None, (3, False)), [])


def test_what_a_librarys_hook_drops_arrives_too():
    class Installed:
        __module__ = "json"

        def __getstate__(self):
            return {"name": self.name, "cache": {}}

        def __setstate__(self, state):
            vars(self).update(state, handle="reopened")

    value = Installed()
    value.mapped, value.large = pyarrow.array([1]), np.zeros(1 << 20)
    vars(value).update(name="a", cache={1: 2}, epoch=3, handle=(row for row in [7]))
    wanted = {"name": "a", "cache": {1: 2}, "epoch": 3, "handle": "reopened"}
    assert in_executor(lambda: vars(value)) == wanted


def test_containers_of_the_scripts_own_are_not_built_again():
    class Recent(collections.OrderedDict):
        def __init__(self, most):
            self.most = most

        def __setitem__(self, key, value):
            super().__setitem__(key, value * self.most)

    class Attributes(dict):
        def __init__(self):
            self.__dict__ = self

    class Counts(collections.defaultdict):
        pass

    class Window(collections.deque):
        def __init__(self, size):
            super().__init__(range(9), size)

    class Sized:
        def __new__(cls, size):
            return super().__new__(cls)

    recent, attributes, counts, window = Recent(2), Attributes(), Counts(list), Window(2)
    recent["a"], recent["b"], counts.label, sized = 1, 2, "c", Sized(1)
    recent.move_to_end("a")
    next(begun := iter([1, 2, 3]))

    def look():
        attributes.late = 4
        contents = list(recent.items()), dict(attributes), counts[0], list(window), list(begun)
        return contents, counts.label, window.maxlen, type(sized).__name__

    assert in_executor(look) == look()


def test_a_hook_is_used_for_a_number_that_means_nothing_in_another_process():
    class Reader:
        def __init__(self, **held):
            vars(self).update(held)

        def __getstate__(self):
            return {"was_dropped": True}

    with open(__file__) as file:
        readers = [Reader(fd=file.fileno()), Reader(pointer=id(file)), Reader(by_id={id(file): 1})]
        readers.append(Reader(size=file.fileno()))
        seen = in_executor(lambda: [hasattr(reader, "was_dropped") for reader in readers])
    assert seen == [True, True, True, False]


def test_values_views_and_thread_locals_are_not_made_again():
    class Doubled(collections.namedtuple("Doubled", "number")):
        def __new__(cls, number):
            return super().__new__(cls, 2 * number)

    class Word(str):
        def __new__(cls, stem, ending):
            word = super().__new__(cls, stem + ending)
            word.stem = stem
            return word

    class Tags(frozenset):
        def __new__(cls, *tags):
            return super().__new__(cls, tags)

    class Local(threading.local):
        def __init__(self, first, *, second):
            self.values = [first, second]

    doubled, word, tags, local = Doubled(1), Word("a", "b"), Tags(8, 0), Local(1, second=2)
    local.values.append(3)
    table, layout = collections.OrderedDict(a=1), struct.Struct(">H")
    views = table.items(), dict.keys(table), types.MappingProxyType(table)

    def look():
        table["b"] = 2
        with concurrent.futures.ThreadPoolExecutor() as threads:
            in_thread = threads.submit(lambda: local.values).result()
        values = doubled.number, str(word), word.stem, list(tags), layout.pack(1)
        return values, [list(view) for view in views], local.values, in_thread

    assert in_executor(look) == look()


def test_an_image_keeps_its_file_its_frames_and_its_palette(tmp_path):
    first, *rest = [Image.new("L", (2, 2), page) for page in range(3)]
    first.save(tmp_path / "stack.tif", save_all=True, append_images=rest)
    painted = Image.new("P", (1, 1), 1)
    painted.putpalette(range(8), "RGBA")
    painted.load()
    painted.label = "cat"

    with Image.open(tmp_path / "stack.tif") as stack:
        stack.seek(1)
        stack.load()

        def look():
            pixel = stack.getpixel((0, 0))
            frames = [frame.getpixel((0, 0)) for frame in ImageSequence.Iterator(stack)]
            return pixel, frames, stack.filename, painted.label, painted.convert("RGBA").tobytes()

        assert in_executor(look) == look()


def test_a_private_map_is_copied_only_once_it_has_been_written_to(tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros(2 << 20, np.uint8))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="c")

    def look():
        rows[1] = 5
        return rows[:2].tolist(), rows.mode, "rows.npy" in Path("/proc/self/maps").read_text()

    assert in_executor(look) == ([0, 5], "c", True)
    rows[0] = 7
    assert in_executor(look) == ([7, 5], "c", False)
    assert not np.load(tmp_path / "rows.npy").any()


def test_views_of_bytes_and_weak_proxies_show_what_they_did():
    node, memory, numbers = Node(1), bytearray(2), (ctypes.c_int * 2)(3, 4)
    views = weakref.proxy(node), np.frombuffer(memory, np.uint8), memoryview(memory)

    def look():
        node.number = memory[1] = 2
        return views[0].number, views[1].tolist(), bytes(views[2]), list(numbers)

    assert in_executor(look) == look()


def test_an_array_in_memory_that_only_a_fork_can_share_is_not_copied():
    counts = np.frombuffer(mmap.mmap(-1, 8), np.int64)
    with pytest.raises(feedline.SnapshotError, match="anonymous map"):
        in_executor(lambda: counts[0])


def test_an_sqlite_connection_keeps_its_settings(tmp_path, monkeypatch):
    monkeypatch.setitem(sqlite3.converters, "TWICE", lambda text: 2 * int(text))
    with contextlib.closing(
        sqlite3.connect(tmp_path / "db", detect_types=sqlite3.PARSE_DECLTYPES)
    ) as db:
        db.executescript("""
            CREATE TABLE t (n TWICE); INSERT INTO t VALUES (1), (2);
            PRAGMA case_sensitive_like = ON; PRAGMA reverse_unordered_selects = ON""")
        db.row_factory = lambda _, row: list(row)
        cursor = db.execute("SELECT count(*) FROM t")
        cursor.fetchone()
        seen = in_executor(lambda: cursor.execute("SELECT n, 'a' LIKE 'A' FROM t").fetchall())
    assert seen == [[4, 0], [2, 0]]


def test_an_sqlite_connection_with_more_than_settings_is_left_behind():
    changes = {
        "functions": lambda db: db.create_function("lower", 1, str.upper),
        "collations": lambda db: db.create_collation("odd", lambda a, b: 0),
        "authorizer": lambda db: db.set_authorizer(lambda *_: sqlite3.SQLITE_OK),
        "attached": lambda db: db.execute("ATTACH ':memory:' AS other"),
        "temporary": lambda db: db.execute("CREATE TEMP TABLE t (n)"),
        "not been fetched": lambda db: db.execute("VALUES (1), (2)"),
    }
    connections = [sqlite3.connect(":memory:") for _ in changes]
    held = [change(db) or db for change, db in zip(changes.values(), connections, strict=True)]
    batches = iter(feedline.Loader(Calls(lambda i: held[i].execute, len(held)), None))
    for cause in changes:
        with pytest.raises(feedline.SnapshotError, match=cause):
            next(batches)
    for db in connections:
        db.close()
