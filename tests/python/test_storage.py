"""Names, patterns and local files, and the schemes that go through fsspec."""

import glob
import os
import pickle
import random
import subprocess
import sys
import threading

import braceexpand
import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from feedline._storage import (
    File,
    Storage,
    StorageError,
    beside,
    is_url,
    local,
    name_of,
    patience,
    patterns,
    shown,
    threads,
)
from feedline._traffic import take_counts
from processes import eventually
from store_s3 import s3_variables
from store_web import open_web


def every(name):
    return True


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(name.encode())


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:pw@host/a.tar?sig=abc&x=1", "https://host/a.tar?sig=&x="),
        ("https://token@host:8080/a@b?bare", "https://host:8080/a@b?"),
        ("https://me:p/w@host/a", "https://host/a"),
        ("sftp://me:p@w@host:22/a", "sftp://host:22/a"),
        ("abfs://container@account/a", "abfs://container@account/a"),
        ("s3://bucket/what?=a@b", "s3://bucket/what?=a@b"),
        ("/data/a?b=c", "/data/a?b=c"),
    ],
)
def test_a_url_is_shown_without_its_secrets(url, expected):
    assert shown(url) == expected
    assert repr(expected) in repr(File(url, 1, ""))


def test_urls_are_taken_apart_by_their_schemes_rules():
    texts = ["s3://b/k", "file:///a", "/a/http://b", "a"]
    assert list(map(is_url, texts)) == [True, False, False, False]
    assert beside("s3://b/x/list?.txt", "../a b%.jpg") == "s3://b/a b%.jpg"
    assert beside("https://h/x/list?sig=1", "a b?.jpg") == "https://h/x/a%20b%3F.jpg"
    assert beside("/x/list", "a.jpg") == "/x/a.jpg"
    assert beside("s3://b/list", "gs://c/a") == "gs://c/a"
    assert (name_of("https://h/a%20b.tar?x=/y"), name_of("s3://b/a%20?")) == ("a b.tar", "a%20?")


def test_braces_are_counted_exactly_and_odd_ones_are_text(monkeypatch):
    draws = random.Random(0)

    def text(depth):
        def part():
            kind = draws.randrange(5 if depth else 4)
            if kind == 4:
                return "{" + ",".join(text(depth - 1) for _ in range(draws.randint(2, 3))) + "}"
            first, last = (f"{draws.randrange(7, 12):0{draws.randint(1, 3)}}" for _ in "ab")
            return ["x/", f"{{{first}..{last}}}", f"{{{first}..{last}..2}}", "{c..a}"][kind]

        return "".join(part() for _ in range(draws.randrange(3)))

    for pattern in (text(2) for _ in range(300)):
        names = list(braceexpand.braceexpand(pattern))
        monkeypatch.setattr(patterns, "MOST_NAMES", len(names))
        assert patterns.expand(pattern) == names, pattern
        if "{" in pattern:
            monkeypatch.setattr(patterns, "MOST_NAMES", len(names) - 1)
            with pytest.raises(ValueError, match="braces"):
                patterns.expand(pattern)
    monkeypatch.undo()
    for _ in range(5000):
        junk = "".join(draws.choices(["{", "}", ",", "..", "1", "-", "a"], k=draws.randrange(12)))
        names = patterns.expand(junk)
        assert names == [junk] or (names and ("," in junk or ".." in junk))


@pytest.mark.parametrize(
    "name",
    ["{0..1000000000}", "{a,{0..9999}{0..9999}}", "{0..9999}{0..9999}", "{a,b" * 99 + "}" * 99],
)
def test_too_many_names_are_refused(name):
    with pytest.raises(ValueError, match="braces"):
        Storage().find(name, every)


def test_remote_globs_match_as_local_ones_do(tmp_path):
    names = ["a.t", "ab.t", ".a.t", "b/a.t", "b/c/b.t", "b/.c/a.t", ".d/a.t", "c/b/ab.u"]
    write(tmp_path, *names)
    draws = random.Random(0)
    parts = ["*", "**", "b", "*.t", "a?.*", "[ab]*", "[!a]", ".*", "c"]
    for _ in range(1000):
        pattern = "/".join(draws.choices(parts, k=draws.randint(1, 4)))
        expected = set(glob.glob(pattern, root_dir=tmp_path, recursive=True)) & set(names)
        assert {name for name in names if patterns.matches(pattern, name)} == expected, pattern


def test_lists_keep_their_order_and_folders_and_globs_are_sorted(tmp_path, monkeypatch):
    write(tmp_path, "d/2.tar", "d/1.tar", "d/e/0.tar", "d/.3.tar", "d/x.txt", "a [1]{1,2} %.txt")
    (tmp_path / "d/e/loop").symlink_to(tmp_path / "d")
    monkeypatch.setenv("HOME", str(tmp_path))
    odd = tmp_path / "a [1]{1,2} %.txt"

    def found(files):
        files = Storage().find(files, lambda name: name.endswith(".tar"))
        return [os.path.relpath(file.url, tmp_path) for file in files]

    assert found(tmp_path / "d") == ["d/1.tar", "d/2.tar", "d/e/0.tar"]
    assert found("~/d/*") == ["d/1.tar", "d/2.tar", "d/x.txt"]
    assert found(["~/d/{2..1}.tar", odd, odd.as_uri()]) == ["d/2.tar", "d/1.tar", *[odd.name] * 2]
    for absent, named in [("~/d/{1..3}.tar", "3.tar"), ("~/*.zip", r"\*.zip"), ([], "empty")]:
        with pytest.raises(FileNotFoundError, match=named):
            found(absent)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cache_dir_bytes": 5}, "give cache_dir too"),
        ({"cache_dir": "s3://b"}, "local disk"),
        ({"cache_dir": __file__}, "is a file"),
        ({"storage_options": "anon"}, "must be a dict"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Storage(**arguments)


def test_local_files_are_read_with_no_descriptor_left_and_no_cache(tmp_path):
    write(tmp_path / "d", "first", "second")
    storage = Storage(cache_dir=tmp_path / "cache")
    a, b = storage.find(tmp_path / "d", every)
    before, _ = set(os.listdir("/proc/self/fd")), take_counts()
    assert storage.read_many([(a, 1, 3), (b, 0, 6), (a, 5, 5)]) == [b"ir", b"second", b""]
    with storage.open(b, 2) as stream:
        assert (stream.read(3), stream.tell(), stream.read()) == (b"con", 5, b"d")
    assert storage.fetch(a, 5).result() == storage.fetch(a.url, 5).result() == b"first"
    assert len(os.listdir("/proc/self/fd")) <= len(before)
    assert (any(take_counts()), os.listdir(tmp_path / "cache")) == (False, [])


def test_a_local_file_that_changes_or_goes_is_an_error(tmp_path):
    write(tmp_path, "a")
    storage = Storage()
    (file,) = storage.find(tmp_path, every)
    with storage.open(file) as stream:
        os.utime(file.url, ns=(1, 1))
        for use in (stream.read, lambda: storage.read(file, 0, 1), lambda: storage.check(file)):
            with pytest.raises(StorageError, match="has changed"):
                use()
    os.unlink(file.url)
    with pytest.raises(StorageError) as error:
        storage.fetch(file, 1).result()
    assert (type(error.value.__cause__), error.value.__cause__.filename) == (
        FileNotFoundError,
        file.url,
    )


def test_another_hosts_copy_is_held_to_the_time_it_first_had(tmp_path, monkeypatch):
    write(tmp_path, "a")
    storage = Storage()
    (file,) = storage.find(tmp_path, every)
    os.utime(file.url, ns=(1, 1))
    monkeypatch.setattr(local, "this_host", lambda: "a worker")
    copy = pickle.loads(pickle.dumps(storage))
    assert copy.read(file, 0, 1) == b"a"
    os.utime(file.url, ns=(2, 2))
    with pytest.raises(StorageError, match="has changed"):
        copy.read(file, 0, 1)


def test_a_bad_local_path_is_one_samples_fault(tmp_path):
    write(tmp_path, "long")
    os.mkfifo(tmp_path / "pipe")
    for name, kind in [("absent", FileNotFoundError), ("pipe", OSError), ("long", ValueError)]:
        assert isinstance(Storage().fetch(str(tmp_path / name), 3).exception(), kind)


def test_a_write_makes_folders_and_leaves_no_draft(tmp_path):
    Storage().write(str(tmp_path / "a/b"), b"x")
    with pytest.raises(IsADirectoryError):
        Storage().write(str(tmp_path / "a"), b"x")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b"]


def test_options_reach_only_cells_of_the_same_store_or_of_a_local_file():
    storage = Storage({"Authorization": "x"})
    assert storage.for_cells_of("s3://a/t", "s3://b/i") is storage
    assert storage.for_cells_of("https://a/t", "https://a/i") is storage
    for cell in ("s3://b/i", "gs://b/i", "hf://datasets/a/b/i", "https://a/i"):
        assert storage.for_cells_of("/local/t", cell) is storage
    for url, cell in [("https://a/t", "https://b/i"), ("s3://a/t", "gs://a/i")]:
        assert b"Authorization" not in pickle.dumps(storage.for_cells_of(url, cell))


def test_threads_run_together_fail_at_once_and_end_when_idle(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    pool, meeting, release = threads.Threads(4), threading.Barrier(4), threading.Event()
    used = pool.map(lambda: (meeting.wait(30), threading.current_thread())[1], [()] * 8)
    with pytest.raises(ZeroDivisionError):
        pool.map(lambda call: call(), [(release.wait,), (lambda: 1 / 0,)])
    release.set()
    eventually(lambda: not any(thread.is_alive() for thread in used))
    assert pool.submit(int, "3").result(30) == 3


@pytest.mark.parametrize(
    ("url", "package", "extra"),
    [
        ("s3://b/k", "botocore", "s3"),
        ("gs://b/k", "google", "gs"),
        ("hf://datasets/a/b/c", "huggingface_hub", "hf"),
        ("memory://a", "fsspec", "fsspec"),
    ],
)
def test_a_missing_extra_is_named(url, package, extra, tmp_path):
    script = f"""
import sys
from feedline._storage import Storage
sys.modules[{package!r}] = None
Storage(dict(endpoint_url=sys.argv[1]) if "gs:" in {url!r} else None).find({url!r}, bool)
"""
    with open_web(tmp_path) as web:
        variables = os.environ | s3_variables(web.endpoint) | {"HF_ENDPOINT": web.endpoint}
        variables["GCE_METADATA_HOST"] = variables["GCE_METADATA_IP"] = web.endpoint[7:]
        command = [sys.executable, "-c", script, web.endpoint]
        ran = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert f'pip install "feedline[{extra}]"' in ran.stderr


class Flaky(MemoryFileSystem):
    protocol = "flaky"
    failures = []  # noqa: RUF012

    def __init__(self, password=None):
        super().__init__()

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("flaky://"))

    def cat_file(self, *arguments, **options):
        if self.failures:
            raise self.failures.pop()
        return super().cat_file(*arguments, **options)


@pytest.fixture
def flaky(tmp_path, monkeypatch):
    monkeypatch.setattr(patience, "FIRST_PAUSE_SECONDS", 0.001)
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    folder = f"flaky://{tmp_path.name}"
    for name in ("a.tar", "b/c.tar", ".hidden"):
        Storage().write(f"{folder}/{name}", b"0123456789")
    yield folder
    Flaky().rm(folder, recursive=True)


def test_other_schemes_go_through_fsspec(flaky):
    storage = Storage()
    a, c = storage.find(flaky, every)
    assert (a.url, c.url) == (f"{flaky}/a.tar", f"{flaky}/b/c.tar")
    assert storage.find([f"{flaky}/*.tar", c.url], every) == [a, c]
    assert storage.stat_many([f"{flaky}/b", a.url]) == [None, a]
    Flaky.failures += [ConnectionResetError(), TimeoutError()]
    assert storage.read_many([(a, 2, 5), (c, 9, 10)]) == [b"234", b"9"]
    assert storage.open(a, 7).read() == b"789"
    assert storage.fetch(c.url, 10).result() == b"0123456789"
    storage.write(a.url, b"9876543210")
    with pytest.raises(StorageError, match="has changed"):
        storage.read(a, 0, 1)


def test_fsspecs_errors_name_the_cause_and_no_secret(flaky):
    storage = Storage({"password": "hunter2", "secret": "of S3"})
    (file, _) = storage.find(flaky, every)
    for failure, message in [(PermissionError, "denied"), (RuntimeError, "RuntimeError")]:
        Flaky.failures.append(failure("hunter2"))
        error = storage.fetch(file, 10).exception()
        assert message in str(error)
        assert ("hunter2" in str(error), error.__context__) == (False, None)
    with pytest.raises(StorageError, match="'pasword'"):
        Storage({"pasword": "x"}).find(flaky, every)
    with pytest.raises(StorageError, match="scheme of 's4://b'"):
        storage.find("s4://b", every)
