"""sources.Tokens on an S3 server and a web server."""

import os
import threading

import numpy as np
import pytest

import feedline
from feedline import _traffic, sources
from feedline._storage import StorageError
from feedline._tokens import fetching
from store_proxy import proxy  # noqa: F401
from store_s3 import s3  # noqa: F401
from store_web import one_in, open_web
from token_files import (
    expected_windows,
    rows_of,
    write_corpus,
    write_llmc,
    write_megatron,
    write_megatron_index,
    write_npy,
    write_sparse,
)

# ruff: noqa: F811

TOKENS = list(range(60_000))


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with open_web(tmp_path) as server:
        yield server


def read(source, indices):
    return rows_of([source._read_batches([list(indices)])[0]])


def gets(server, suffix):
    return [it for it in server.requests if it.method == "GET" and it.path.endswith(suffix)]


def write_many_documents(prefix, count):
    """Two corpora merged, one with far longer documents."""
    draws = np.random.default_rng(0)
    means = np.where(np.arange(count) < count // 3, 8, 5)
    lengths = draws.lognormal(means, 1).astype(int)
    write_megatron_index(f"{prefix}.idx", lengths, np.arange(count + 1))
    write_sparse(f"{prefix}.bin", int(lengths.sum()))


@pytest.mark.parametrize(
    ("style", "executors"), [("plain", 2), ("documents", 0), ("transformers", 0)]
)
def test_a_bucket_gives_its_windows_though_requests_fail(tmp_path, s3, proxy, style, executors):
    _, tokens, begins = write_corpus(tmp_path, 3, eos=7)
    (tmp_path / "README.md").write_text("no tokens")
    url = s3.upload(tmp_path)
    proxy.fault = one_in(8, seed=1)
    source = sources.Tokens(url, 16, eos=7, style=style)
    with feedline.Loader(source, 8, num_workers=executors) as loader:
        assert rows_of(loader) == expected_windows(tokens, begins, 16, style)
    assert any(it.fault for it in proxy.requests)


@pytest.mark.parametrize("name", ["a", "a.bin", "a.idx", "a.{bin,idx}", "*.idx", ""])
def test_a_pair_in_a_bucket_is_read_once_however_it_is_named(tmp_path, s3, proxy, name):
    write_megatron(tmp_path / "a", [TOKENS[:4], TOKENS[4:9]])
    source = sources.Tokens(f"{s3.upload(tmp_path)}/{name}", 4, style="documents")
    assert read(source, range(len(source))) == expected_windows(TOKENS[:9], {4}, 4, "documents")


@pytest.mark.parametrize(
    "names", [["a"], ["a?key=1"], ["a.bin?key=1"], ["a.idx?key=1", "a.bin?key=2"]]
)
def test_a_pair_on_a_web_server_is_found_with_its_query(tmp_path, web, names):
    write_megatron(tmp_path / "a", [TOKENS[:4], TOKENS[4:9]])
    source = sources.Tokens([f"{web.endpoint}/{it}" for it in names], 4, style="documents")
    assert read(source, range(len(source))) == expected_windows(TOKENS[:9], {4}, 4, "documents")
    assert all(bool(it.query) == ("?" in names[0]) for it in web.requests)


def test_a_store_that_forbids_what_it_lacks_serves_prefixes_and_single_files(tmp_path, web):
    write_megatron(tmp_path / "a", [TOKENS[:9]])
    write_llmc(tmp_path / "b.bin", TOKENS[9:17])
    web.fault = lambda it: None if (tmp_path / it.path[1:]).exists() else "403"
    source = sources.Tokens(f"{web.endpoint}/{{a,b.bin}}", 4)
    assert read(source, range(4)) == expected_windows(TOKENS[:17], (), 4, "plain")
    with pytest.raises(StorageError, match="/c"):
        sources.Tokens(f"{web.endpoint}/c", 4)


def test_an_error_shows_no_secret(tmp_path, web):
    (tmp_path / "a.bin").write_bytes(bytes(100))
    for name, message in (("a.bin", "Give dtype"), ("absent", "No such file")):
        with pytest.raises((ValueError, FileNotFoundError), match=message) as caught:
            sources.Tokens(f"{web.endpoint}/{name}?key=hush", 4)
        assert "hush" not in str(caught.value)


def test_neighbours_share_a_request_and_nothing_else_is_fetched(tmp_path, web):
    write_llmc(tmp_path / "a.bin", TOKENS)
    source = sources.Tokens(f"{web.endpoint}/a.bin", 100)
    web.requests.clear()
    _traffic.take_counts()
    indices, expected = [500, 2, 0, 1, 501, 2], expected_windows(TOKENS, (), 100, "plain")
    assert read(source, indices) == [expected[it] for it in indices]
    assert sorted(it.body_bytes for it in web.requests) == [2 * 201, 2 * 301]
    assert _traffic.take_claimed()[0] >= 2 * 502


class Reversed(sources.Tokens):
    def __getitem__(self, index):
        return super().__getitem__(index)["input_ids"][::-1]


def test_a_subclasss_batch_is_fetched_together(tmp_path, web):
    write_llmc(tmp_path / "a.bin", TOKENS[:17])
    source = Reversed(f"{web.endpoint}/a.bin", 2)
    web.requests.clear()
    with feedline.Loader(source, 8, num_workers=0) as loader:
        assert [it.tolist() for it in loader] == [[[it + 1, it] for it in range(0, 16, 2)]]
    assert len(web.requests) == 1


def test_cache_dir_is_filled_by_blocks(tmp_path, web):
    write_npy(tmp_path / "a.npy", TOKENS, "int64")
    source = sources.Tokens(f"{web.endpoint}/a.npy", 100, cache_dir=tmp_path / "cache")
    web.requests.clear()
    expected = expected_windows(TOKENS, (), 100, "plain")
    for index in np.random.default_rng(0).permutation(len(source))[:100].tolist():
        assert read(source, [index]) == [expected[index]]
    assert len(web.requests) <= 4


def test_a_long_run_of_neighbours_is_cut_into_requests(tmp_path, web, monkeypatch):
    monkeypatch.setattr(fetching, "_MOST_MERGED_BYTES", 1000)
    write_llmc(tmp_path / "a.bin", TOKENS[:2001])
    source = sources.Tokens(f"{web.endpoint}/a.bin", 100)
    web.requests.clear()
    assert read(source, range(20)) == expected_windows(TOKENS[:2001], (), 100, "plain")
    assert (len(web.requests), web.body_bytes()) == (5, 2 * 2001)


def test_the_parts_of_a_mixture_are_fetched_at_once_beside_local_ones(tmp_path, web):
    files = [write_llmc(tmp_path / f"{it}.bin", TOKENS[9 * it : 9 * it + 9]) for it in range(4)]
    names = [files[0], *(f"{web.endpoint}/{it.name}" for it in files[1:])]
    first, *others = (sources.Tokens(name, 8) for name in names)
    all_asked = threading.Barrier(3, timeout=20)
    web.fault = lambda _: (all_asked.wait(), None)[1]
    rows = read(first._joined(others), [3, 0, 2, 1])
    assert [it["input_ids"][0] for it in rows] == [27, 0, 18, 9]
    assert not all_asked.broken


def test_boundaries_take_a_few_pages_of_a_large_index(tmp_path, web, monkeypatch):
    write_many_documents(tmp_path / "a", 2_000_000)
    local = sources.Tokens(tmp_path / "a", 2048, style="documents")
    remote = sources.Tokens(f"{web.endpoint}/a", 2048, style="documents")
    assert web.body_bytes() < 5000
    indices = np.random.default_rng(1).integers(0, len(local), 16).tolist()
    web.requests.clear()
    assert read(remote, indices) == read(local, indices)
    assert len(gets(web, ".idx")) <= 7 * len(indices)
    assert max(it.body_bytes for it in web.requests) <= fetching.PAGE_BYTES
    web.requests.clear()
    assert read(remote, indices) == read(local, indices)
    assert not gets(web, ".idx")

    monkeypatch.setattr(fetching, "KEPT_BYTES", fetching.PAGE_BYTES)
    others = [it // 2 for it in indices]
    assert read(remote, others) == read(local, others)
    web.requests.clear()
    read(remote, indices)
    assert len(gets(web, ".idx")) > len(indices)


def test_a_second_run_reads_from_cache_dir(tmp_path, web):
    _, tokens, begins = write_corpus(tmp_path, 4)
    for is_first in (True, False):
        web.requests.clear()
        url = f"{web.endpoint}/part{{0..7}}"
        source = sources.Tokens(url, 16, style="documents", cache_dir=tmp_path / "cache")
        with feedline.Loader(source, 8, num_workers=0) as loader:
            assert rows_of(loader) == expected_windows(tokens, begins, 16, "documents")
        fetched = [it for it in web.requests if it.status == 206 and it.body_bytes > 1]
        assert bool(fetched) == is_first


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda it: write_llmc(it, TOKENS[:200]), "has changed"), (os.unlink, "not there any more")],
)
def test_a_remote_file_that_changes_or_goes_is_noticed(tmp_path, web, change, message):
    path = write_llmc(tmp_path / "a.bin", TOKENS[:100])
    source = sources.Tokens(f"{web.endpoint}/a.bin", 10)
    assert source._stamp_check()([0], 0, 0.0, False)
    change(path)
    assert not source._stamp_check()([0], 0, 0.0, False)
    with pytest.raises(StorageError, match=message):
        source[0]


def test_files_that_were_listed_pass_the_check_for_batches_made_ahead(tmp_path, s3, proxy):
    write_megatron(tmp_path / "a", [TOKENS[:9]])
    assert sources.Tokens(s3.upload(tmp_path), 4)._stamp_check()([0, 1], 0, 0.0, False)
