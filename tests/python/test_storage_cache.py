"""cache_dir."""

import errno
import fcntl
import os
import random
import shutil
import subprocess
import sys

import pytest

from feedline._storage import Storage, cache, cache_folder
from feedline._traffic import take_counts
from test_storage_web import DATA, brisk, found, web  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


def entries(folder):
    return sorted(it for it in folder.rglob("*") if it.is_file() and it.name != "ledger")


def disk_use(folder):
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))


def fetched(web):
    total = web.body_bytes()
    web.requests.clear()
    return total


def epoch(storage, file, seed):
    """The share of it that came from the cache."""
    starts = random.Random(seed).sample(range(0, len(DATA), 10_000), 60)
    take_counts()
    for start in starts:
        assert storage.read(file, start, start + 10_000) == DATA[start : start + 10_000]
    return take_counts().cache_hits / len(starts)


def test_any_range_is_served_from_any_pieces_and_no_byte_is_fetched_twice(web, folder, monkeypatch):
    monkeypatch.setattr(cache, "REGION", 150_000)
    monkeypatch.setattr(cache, "_MOST_GAPS", 1000)
    draws, had = random.Random(0), bytearray(len(DATA))
    _, file = found(f"{web.endpoint}/a")
    fetched(web)
    for _ in range(80):
        start = draws.randrange(len(DATA))
        stop = min(start + draws.randrange(draws.choice([9, 9000, 200_000])), len(DATA))
        assert Storage(cache_dir=folder).read(file, start, stop) == DATA[start:stop]
        assert fetched(web) == had[start:stop].count(0)
        had[start:stop] = b"\1" * (stop - start)


def test_streams_and_ranges_share_pieces(web, folder, monkeypatch):
    monkeypatch.setattr(cache, "REGION", 150_000)
    storage, file = found(f"{web.endpoint}/a", cache_dir=folder)
    storage.read(file, 400_000, 420_000)
    fetched(web)
    assert storage.open(file, 5).read() == DATA[5:]
    assert (len(web.requests), fetched(web)) == (2, len(DATA) - 20_005)
    assert (storage.open(file).read(), fetched(web)) == (DATA, 5)
    assert (storage.read(file, 0, len(DATA)), web.requests) == (DATA, [])


def test_a_stream_that_is_closed_early_keeps_what_it_read(web, folder):
    storage, file = found(f"{web.endpoint}/a", cache_dir=folder)
    with storage.open(file, 10) as stream:
        assert (stream.read(90), stream.tell()) == (DATA[10:100], 100)
    take_counts()
    assert (storage.read(file, 10, 100), take_counts().requests) == (DATA[10:100], 0)


def test_whole_files_are_kept_and_a_url_is_revalidated(web, folder, tmp_path):
    storage, file = found(f"{web.endpoint}/a?sig=hunter2", cache_dir=folder)
    for content in (DATA, DATA[::-1]):
        (tmp_path / "web/a").write_bytes(content)
        assert storage.fetch(file.url, len(DATA)).result() == content
        fetched(web)
        assert (storage.fetch(file.url, len(DATA)).result(), fetched(web)) == (content, 1)
    (file,) = storage.find(file.url, bool)
    fetched(web)
    assert (storage.fetch(file, len(DATA)).result(), web.requests) == (DATA[::-1], [])
    (entry,) = entries(folder)
    assert b"hunter2" not in bytes(entry) + entry.read_bytes()
    assert next(folder.iterdir()).stat().st_mode & 0o077 == 0


def test_a_new_version_is_not_served_from_the_old_ones_pieces(web, folder, tmp_path):
    for content in (DATA, DATA[::-1]):
        (tmp_path / "web/a").write_bytes(content)
        storage, file = found(f"{web.endpoint}/a", cache_dir=folder)
        assert storage.read(file, 0, 99) == content[:99]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: bytes(len(content)),
        lambda content: content[:70_000] + b"flip" + content[70_004:],
    ],
    ids=["empty", "short", "zeros", "flipped"],
)
def test_a_torn_piece_is_fetched_again_and_replaced(web, folder, damage):
    storage, file = found(f"{web.endpoint}/a", cache_dir=folder)
    storage.read(file, 0, 200_000)
    for path in folder.rglob("*"):
        if path.is_file():
            path.write_bytes(damage(path.read_bytes()))
    fetched(web)
    for expected in (200_000, 0):
        assert (storage.read(file, 0, 200_000), fetched(web)) == (DATA[:200_000], expected)


def test_a_kill_in_mid_write_leaves_nothing_in_the_way(web, folder):
    script = f"""
import os
from feedline._storage import Storage
storage = Storage(cache_dir={str(folder)!r})
(file,) = storage.find("{web.endpoint}/a", bool)
write = os.write
os.write = lambda descriptor, view: (write(descriptor, view[:999]), os.kill(os.getpid(), 9))
storage.read(file, 0, 9000)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    storage, file = found(f"{web.endpoint}/a", cache_dir=folder)
    assert (len(entries(folder)), storage.read(file, 0, 500)) == (1, DATA[:500])
    assert [entry.name for entry in entries(folder)] == [f"0-{500:x}"]


def test_many_writers_stay_within_the_limit(web, folder):
    script = f"""
import random, sys
from feedline._storage import Storage
storage = Storage(None, {str(folder)!r}, 400_000)
(file,) = storage.find("{web.endpoint}/a?" + sys.argv[1], bool)
data, draws = random.Random(0).randbytes(600_000), random.Random(sys.argv[1])
ranges = [(file, it, it + draws.randrange(9000)) for it in draws.sample(range(590_000), 200)]
assert storage.read_many(ranges) == [data[start:stop] for _, start, stop in ranges]
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, name]) for name in "aabc"]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert 200_000 < disk_use(folder) <= 400_000


def test_a_larger_dataset_keeps_its_share_and_a_new_one_gets_room(web, folder):
    def run(name, seed, limit=400_000):
        share = epoch(*found(f"{web.endpoint}/a?{name}", None, folder, limit), seed)
        assert disk_use(folder) <= limit
        return share

    assert run("a", 0) == 0
    (mine := entries(folder)[0].with_name("notes.txt")).touch()
    assert run("a", 1) == run("a", 2) > 0.45
    assert run("b", 3) == 0
    assert run("b", 4) > 0.4
    assert 0 < run("b", 5, limit=150_000) < 0.25
    assert mine.exists()


def test_writes_do_not_scan_the_cache(web, folder, monkeypatch):
    storage, file = found(f"{web.endpoint}/a", None, folder, 400_000)
    storage.read(file, 0, 1)
    scans, scan = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: (scans.append(path), scan(path))[1])
    epoch(storage, file, 0)
    assert 0 < len(scans) < 10


def test_the_default_limit_is_half_of_the_free_disk(web, folder, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=600_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    epoch(*found(f"{web.endpoint}/a", cache_dir=folder), 0)
    assert 200_000 < disk_use(folder) <= 300_000


@pytest.mark.parametrize(("call", "number"), [("write", errno.ENOSPC), ("mkdir", errno.EROFS)])
def test_reads_go_on_when_the_disk_refuses(web, folder, monkeypatch, caplog, call, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(cache_folder, "REST_SECONDS", 0)
    storage, file = found(f"{web.endpoint}/a", cache_dir=folder)
    with monkeypatch.context() as patch:
        patch.setattr(os, call, refuse)
        assert (epoch(storage, file, 0), entries(folder)) == (0, [])
    assert caplog.text.count("cannot write to cache_dir") == 1
    assert (epoch(storage, file, 1), epoch(storage, file, 2)) == (0, 1)


def test_the_folder_may_be_deleted_in_mid_run(web, folder):
    storage, file = found(f"{web.endpoint}/a", None, folder, 900_000)
    for doomed in (lambda: folder, lambda: entries(folder)[0].parent, lambda: folder):
        assert (epoch(storage, file, 0), epoch(storage, file, 1)) == (0, 1)
        shutil.rmtree(doomed())


def test_a_stopped_writer_holds_up_no_reader(web, folder, monkeypatch):
    monkeypatch.setattr(cache_folder, "LOCK_SECONDS", 0.02)
    storage, file = found(f"{web.endpoint}/a", cache_dir=folder)
    storage.read(file, 0, 10_000)
    with next(folder.rglob("ledger")).open() as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX)
        assert epoch(storage, file, 0) == 1 / 60
