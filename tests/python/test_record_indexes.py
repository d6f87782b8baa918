import json
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc

import pytest

from feedline._errors import Error, JobError
from feedline._records import index_build, index_format, index_store
from feedline._records.lines import LineFiles
from feedline._records.parquet import ParquetFiles
from feedline._records.tar import TarFiles
from feedline._storage import Storage
from processes import eventually
from shards import (
    index_cache,  # noqa: F401
    read_all,
    take_all,
    write,
    write_lines,
    write_parquet,
    write_tar,
)
from store_proxy import proxy  # noqa: F401
from store_s3 import s3  # noqa: F401
from store_web import open_web

RECORDS = [{"__key__": f"k{number}", "cls": b"%d" % number} for number in range(6)]
NAMES = [f"{number:04d}.tar" for number in range(3)]
COUNTS = {
    "timm": lambda counts: {
        "_info.json": {"splits": {"train": {"filenames": NAMES, "shard_lengths": counts}}}
    },
    "open_clip": lambda counts: {"sizes.json": dict(zip(NAMES, counts, strict=True))},
    "wids": lambda counts: {
        "shardindex.json": {
            "shardlist": [{"url": n, "nsamples": c} for n, c in zip(NAMES, counts, strict=True)]
        }
    },
    "img2dataset": lambda counts: {
        f"{at:04d}_stats.json": {"count": 9, "successes": count} for at, count in enumerate(counts)
    },
}


@pytest.fixture
def folder(tmp_path):
    for name in NAMES:
        write_tar(tmp_path / "data" / name, RECORDS)
    return tmp_path / "data"


@pytest.fixture
def web(folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with open_web(folder) as server:
        yield server


@pytest.fixture
def built(monkeypatch):
    """The names of the tar files that were indexed."""
    names, build = [], TarFiles.build_index

    def note(storage, file, progress):
        names.append(os.path.basename(file.url))
        return build(storage, file, progress)

    monkeypatch.setattr(TarFiles, "build_index", staticmethod(note))
    return names


def write_counts(folder, counts, tool="open_clip"):
    for name, content in COUNTS[tool](counts).items():
        (folder / name).write_text(json.dumps(content))


def from_web(web):
    return TarFiles(Storage(), [f"{web.endpoint}/{name}" for name in NAMES], None)


def run_index(*arguments):
    command = [sys.executable, "-m", "feedline", "index", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_an_index_is_kept_until_its_file_changes(folder, built):
    first = TarFiles(Storage(), folder, None)
    assert pickle.dumps(TarFiles(Storage(), folder, None)) == pickle.dumps(first)
    assert sorted(built) == NAMES
    built.clear()
    write_tar(folder / NAMES[1], RECORDS[:5])
    os.utime(folder / NAMES[1], ns=(1, 1))
    assert read_all(TarFiles(Storage(), folder, None)) == RECORDS + RECORDS[:5] + RECORDS
    assert built == [NAMES[1]]
    assert sorted(os.listdir(folder)) == NAMES


@pytest.mark.parametrize("harm", ["emptied", "cut", "changed", "newer"])
def test_an_index_that_cannot_be_used_is_built_again(folder, built, index_cache, monkeypatch, harm):  # noqa: F811
    with monkeypatch.context() as patch:
        patch.setattr(index_format, "VERSION", index_format.VERSION + (harm == "newer"))
        TarFiles(Storage(), folder / NAMES[0], None)
    (path,) = index_cache.iterdir()
    content = path.read_bytes()
    changed = content[:-12] + bytes([content[-12] ^ 1]) + content[-11:]
    path.write_bytes({"emptied": b"", "cut": content[:-4], "changed": changed}.get(harm, content))
    for _ in range(2):
        assert read_all(TarFiles(Storage(), folder / NAMES[0], None)) == RECORDS
        assert len(built) == 2


def test_an_index_of_another_format_does_not_serve(folder):
    TarFiles(Storage(), folder, None)
    with pytest.raises(JobError, match="not JSON Lines"):
        LineFiles(Storage(), folder / NAMES[0], None)


def test_a_file_with_no_version_is_indexed_each_time(folder, built, monkeypatch):
    found = [file._replace(version="") for file in Storage().find(folder, bool)]
    monkeypatch.setattr(Storage, "find", lambda *_: found)
    for _ in range(2):
        assert len(TarFiles(Storage(), folder, None)) == 18
    assert len(built) == 6


def test_a_cache_folder_that_cannot_be_written_gives_one_warning(folder, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / NAMES[0]))
    assert read_all(TarFiles(Storage(), folder, None)) == RECORDS * 3
    (message,) = caplog.messages
    assert "set XDG_CACHE_HOME" in message


def test_processes_that_ask_together_build_each_index_once(tmp_path):
    for number in range(24):
        write_tar(tmp_path / "data" / f"{number}.tar", RECORDS)
    script = """if True:
        import os, sys, time
        from feedline._records.tar import TarFiles
        from feedline._storage import Storage

        class Noting(TarFiles):
            @classmethod
            def build_index(cls, storage, file, progress):
                os.write(1, f"{file.url}\\n".encode())
                while len(os.listdir(sys.argv[2])) < 3:  # Until each process holds a lock.
                    open(f"{sys.argv[2]}/{os.getpid()}", "w").close()
                    time.sleep(0.01)
                return super().build_index(storage, file, progress)

        assert len(Noting(Storage(), sys.argv[1], None)) == 24 * 6
    """
    (tmp_path / "ready").mkdir()
    command = [sys.executable, "-c", script, tmp_path / "data", tmp_path / "ready"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    shares = [rank.communicate(timeout=120)[0].split() for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0, 0]
    assert sorted(sum(shares, [])) == sorted(map(str, (tmp_path / "data").iterdir()))  # noqa: RUF017


def test_a_waiter_takes_over_from_a_process_killed_in_mid_write(folder, built, index_cache):  # noqa: F811
    script = """if True:
        import signal, sys
        from feedline._records import index_format
        from feedline._records.tar import TarFiles
        from feedline._storage import Storage

        def encode(index, file):
            yield b"half" * 10000
            print(flush=True)
            signal.pause()

        index_format.encode = encode
        TarFiles(Storage(), sys.argv[1], None)
    """
    found = []
    waiter = threading.Thread(target=lambda: found.append(TarFiles(Storage(), folder, None)))
    command = [sys.executable, "-c", script, folder / NAMES[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            waiter.start()
            eventually(lambda: len(list(index_cache.glob("*.index"))) == 2)
            assert sorted(built) == NAMES[1:]
        finally:
            writer.send_signal(signal.SIGKILL)
    waiter.join()
    assert read_all(found[0]) == read_all(TarFiles(Storage(), folder, None)) == RECORDS * 3
    assert sorted(built) == NAMES
    assert [path.suffix for path in index_cache.iterdir()] == [".index"] * 3


def test_a_holder_that_never_finishes_is_not_awaited_for_ever(folder, monkeypatch):
    monkeypatch.setattr(index_build, "_PATIENCE_S", 0.1)
    with index_store.Draft(Storage().find(folder, bool)[0]).lock() as is_held:
        assert is_held
        assert len(TarFiles(Storage(), folder, None)) == 18


def test_slow_indexing_shows_a_bar_and_leaves_no_thread(folder, monkeypatch, capsys):
    TarFiles(Storage(), folder / NAMES[0], None)
    assert not capsys.readouterr().err
    shown, build, before = [], TarFiles.build_index, set(threading.enumerate())

    def build_slowly(*arguments):
        eventually(lambda: shown.append(capsys.readouterr().err) or any(shown))
        return build(*arguments)

    monkeypatch.setattr(index_build, "_QUIET_S", 0)
    monkeypatch.setattr(TarFiles, "build_index", staticmethod(build_slowly))
    TarFiles(Storage(), folder / NAMES[1], None)
    assert "indexing 1 file" in "".join(shown)
    assert set(threading.enumerate()) <= before


def test_offsets_take_at_most_eight_bytes_a_record_at_the_peak(tmp_path):
    for number in range(4):
        write(tmp_path / f"{number}.jsonl", b'{"text": "some words that fill a line"}\n' * 500_000)
    for _ in ("built", "loaded"):
        tracemalloc.start()
        try:
            files = LineFiles(Storage(), tmp_path, None)
            held, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert held < 4.5 * len(files)
        assert peak < 8 * len(files)


def test_large_members_are_skipped_by_indexing(folder, web, monkeypatch):
    write_tar(folder / "large.tar", [{"bin": bytes(2**25)}] * 3)
    sizes, read = [], Storage.read
    monkeypatch.setattr(Storage, "read", lambda *it: sizes.append(it[3] - it[2]) or read(*it))
    assert len(TarFiles(Storage(), folder / "large.tar", None)) == 3
    assert 0 < sum(sizes) < 100_000
    assert len(TarFiles(Storage(), f"{web.endpoint}/large.tar", None)) == 3
    assert web.body_bytes(".tar") < 2**25


def test_no_index_holds_a_credential(web, index_cache):  # noqa: F811
    url = web.endpoint.replace("://", "://someone:hunter2@") + f"/{NAMES[0]}?token=hunter2"
    files = TarFiles(Storage(), url, None)
    (path,) = index_cache.iterdir()
    assert "hunter2" not in f"{path} {path.read_bytes()} {files.describe(0)}"


@pytest.mark.parametrize("tool", COUNTS)
def test_counts_spare_remote_files_their_indexing(folder, web, built, tool):
    write_tar(folder / NAMES[1], RECORDS, "gzip")
    write_counts(folder, [6, 6, 6], tool)
    files = from_web(web)
    assert files.is_counted
    assert not built
    assert [files.access(it) for it in range(3)] == ["forward"] * 3
    assert read_all(files, 4) == RECORDS * 3
    before = repr(files.spans(True))
    files.index()
    assert not files.is_counted
    assert repr(files.spans(True)) == before
    assert [files.access(it) for it in range(3)] == ["records", "forward", "records"]
    assert read_all(files) == RECORDS * 3
    assert not from_web(web).is_counted


def test_a_local_file_goes_by_its_count_only_if_it_is_compressed(folder, built):
    write_tar(folder / NAMES[1], RECORDS, "zstd")
    write_counts(folder, [5, 6, 5])
    files = TarFiles(Storage(), folder, None)
    assert sorted(built) == [NAMES[0], NAMES[2]]
    assert read_all(files) == RECORDS * 3
    files.index()
    assert read_all(files) == RECORDS * 3


def test_counts_that_make_no_sense_are_passed_over(folder, web):
    write_counts(folder, [0, "6", 10**30])
    (folder / "_info.json").write_text('{"splits": {"train": 3}}')
    (folder / "index.json").write_text("<html>")
    stale = {"shardlist": [{"url": NAMES[0], "nsamples": 2, "filesize": 1}]}
    (folder / "shardindex.json").write_text(json.dumps(stale))
    assert not from_web(web).is_counted


def test_a_wrong_count_is_never_silent(folder, web):
    write_counts(folder, [8, 5, 6])
    write(folder / NAMES[2], (folder / NAMES[2]).read_bytes() + b"rubbish" * 100)
    files = from_web(web)
    records = take_all(files, files.open_stream(0).read_block(0, 8), 8)
    assert records[:6] == RECORDS
    for missing in map(str, records[6:]):
        assert "ends after 6 records" in missing
        assert "sizes.json' gives 8" in missing
        assert "feedline index" in missing
    stream = files.open_stream(1)
    assert take_all(files, stream.read_block(8, 4), 4) == RECORDS[:4]
    with pytest.raises(JobError, match=r"more than the 5 records that .*sizes\.json"):
        stream.read_block(12, 1)
    assert "corrupt" in str(take_all(files, files.open_stream(2).read_block(18, 1), 1)[0])
    with pytest.raises(Error, match=r"gives 8 records for .*0000\.tar', but it has 6"):
        files.index()


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_stream_fetches_little_beyond_its_blocks(folder, web, compression):
    records = [{"bin": os.urandom(50_000)} for _ in range(100)]
    size = write_tar(folder / "long.tar", records, compression).stat().st_size
    (folder / "sizes.json").write_text('{"long.tar": 100}')
    stream = TarFiles(Storage(), f"{web.endpoint}/long.tar", None).open_stream(0)
    web.requests.clear()
    for first in range(0, 100, 10):
        stream.read_block(first, 10)
        assert web.body_bytes(".tar") <= size * (first + 16) / 100
    assert web.body_bytes(".tar") == size
    assert len(web.requests) <= 15


def test_many_files_without_a_listing_are_not_each_probed(folder, web):
    for number in range(100):
        write(folder / f"{number}.tar", b"never read")
    (folder / "sizes.json").write_text(json.dumps({f"{it}.tar": 2 for it in range(100)}))
    assert len(TarFiles(Storage(), web.endpoint + "/{0..99}.tar", None)) == 200
    assert len([it for it in web.requests if ".feedline" in it.path]) <= 4


def test_many_counted_shards_are_ready_after_a_few_requests(tmp_path, s3, proxy):  # noqa: F811
    for number in range(200):
        write(tmp_path / f"{number}.tar", b"never read")
    (tmp_path / "sizes.json").write_text(json.dumps({f"{it}.tar": 2 for it in range(200)}))
    assert len(TarFiles(Storage(), s3.upload(tmp_path), None)) == 400
    assert len(proxy.requests) < 20
    assert proxy.body_bytes(".tar") == 0


def test_the_command_tells_formats_by_content_and_does_nothing_twice(
    folder, built, monkeypatch, tmp_path
):
    lines = write_lines(tmp_path / "lines.data", [{"a": 1}] * 2, "gzip")
    rows = write_parquet(tmp_path / "rows.data", [{"a": 1}] * 3)
    write(folder / NAMES[2], (folder / NAMES[2]).read_bytes()[:9000])
    done = run_index(folder, lines, rows)
    assert done.stdout == "5 files, 21 records\n5 files: index written beside, in .feedline/\n"
    assert "0002.tar' is damaged after 4 records: the file is truncated" in done.stderr
    assert sorted(os.listdir(folder / ".feedline")) == [f"{name}.index" for name in NAMES]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    assert run_index(folder, lines, rows).stdout.endswith("5 files: already indexed\n")
    assert read_all(TarFiles(Storage(), folder, None))[:12] == RECORDS * 2
    assert read_all(LineFiles(Storage(), lines, None)) == [{"a": 1}] * 2
    assert read_all(ParquetFiles(Storage(), rows, None)) == [{"a": 1}] * 3
    assert not built
    assert not (tmp_path / "another user").exists()


def test_an_index_beside_remote_files_is_preferred_to_a_count(
    folder,
    s3,  # noqa: F811
    proxy,  # noqa: F811
    built,
    monkeypatch,
    tmp_path,
):
    write_counts(folder, [1, 1, 1])
    url = s3.upload(folder)
    assert "3 files: index written beside" in run_index(url, "--storage-option=anon=false").stdout
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another user"))
    assert read_all(TarFiles(Storage(), url, None)) == RECORDS * 3
    assert not built


def test_the_command_uses_the_cache_folder_where_the_store_refuses(web, built):
    done = run_index(web.endpoint + "/{0000..0002}.tar")
    assert done.returncode == 0
    assert "3 files: index kept only in" in done.stdout
    assert read_all(from_web(web)) == RECORDS * 3
    assert not built


def test_the_command_explains_bad_input(tmp_path):
    page = write(tmp_path / "a.tar", b"<html>")
    for arguments, cause in [
        ([page], "is not a tar file"),
        ([tmp_path / "absent"], "absent"),
        ([page, "--storage-option", "hunter2"], "takes KEY=VALUE"),
    ]:
        done = run_index(*arguments)
        assert done.returncode == 1
        assert cause in done.stderr
        assert "Traceback" not in done.stderr
        assert "hunter2" not in done.stderr
