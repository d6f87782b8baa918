"""sources.Tokens on local files."""

import contextlib
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedline
from feedline import sources
from feedline._storage import StorageError
from processes import eventually
from token_files import (
    TOKENS,
    as_lists,
    everything,
    expected_windows,
    megatron_header,
    patch,
    rows_of,
    write_corpus,
    write_llmc,
    write_megatron,
    write_megatron_index,
    write_megatron_sequences,
    write_npy,
    write_raw,
    write_sparse,
)

STYLES = ["plain", "documents", "transformers"]


def stream(files, **options):
    source = sources.Tokens(files, 1, **options)
    batch = source._read_batches([list(range(len(source)))])[0]
    return [*batch["input_ids"][:1, 0].tolist(), *batch["targets"][:, 0].tolist()]


def open_files(folder):
    names = []
    for descriptor in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(f"/proc/self/fd/{descriptor}"))
    return [name for name in names if name.startswith(str(folder))]


@pytest.mark.parametrize("eos", [None, 7])
@pytest.mark.parametrize("style", STYLES)
def test_windows_are_those_of_the_files_joined(tmp_path, style, eos):
    for seed in range(12):
        names, tokens, begins = write_corpus(tmp_path / str(seed), seed, eos)
        for length in (1, 2, 13, 64):
            source = sources.Tokens(names, length, eos=eos, style=style)
            expected = expected_windows(tokens, begins, length, style)
            assert everything(source) == expected
            assert (as_lists(source[0]), as_lists(source[-1])) == (expected[0], expected[-1])


@pytest.mark.parametrize("style", ["documents", "transformers"])
@pytest.mark.parametrize("length", [50, 3000, 50_000])
def test_boundaries_are_found_in_an_uneven_index_with_runs_of_empty_documents(
    tmp_path, style, length
):
    draws = np.random.default_rng(0)
    stretches = [(1, 3, 20_000), (0, 1, 5000), (500, 900, 100), (0, 2, 9000), (0, 1, 700)]
    lengths = np.concatenate([draws.integers(*it) for it in stretches])
    inner = np.concatenate([draws.integers(0, len(lengths), 9000), np.full(3000, 27_000)])
    boundaries = [0, *np.sort(inner), len(lengths)]
    tokens = draws.integers(0, 2**31, lengths.sum()).tolist()
    write_megatron_index(tmp_path / "a.idx", lengths, boundaries, "int32")
    source = sources.Tokens(write_raw(tmp_path / "a.bin", tokens, "int32"), length, style=style)
    begins = set(np.cumsum([0, *lengths])[boundaries].tolist())
    assert everything(source) == expected_windows(tokens, begins, length, style)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_every_integer_type_keeps_its_values(tmp_path, kind, order):
    limits, dtype = np.iinfo(kind), order + kind
    most = min(limits.max, 2**63 - 1)
    tokens = [limits.min, most, *np.random.default_rng(0).integers(limits.min, most, 99).tolist()]
    files = write_npy(tmp_path / "a.npy", tokens, dtype), write_raw(tmp_path / "b", tokens, dtype)
    source = sources.Tokens(files, 37, dtype=dtype)
    assert everything(source) == expected_windows(2 * tokens, (), 37, "plain")


def test_a_token_beyond_int64_is_an_error(tmp_path):
    source = sources.Tokens(write_npy(tmp_path / "a.npy", [1, 2, 3, 2**63, 5], "u8"), 2)
    assert source[0]["targets"].tolist() == [2, 3]
    with pytest.raises(feedline.SampleError, match=r"a\.npy.*int64 cannot hold"):
        source[1]


def test_a_samples_arrays_are_int64_and_its_own(tmp_path):
    source = sources.Tokens(write_llmc(tmp_path / "a.bin", TOKENS), 10)
    assert len(source) == len(list(source)) == 9
    for array in source[3].values():
        assert (array.dtype, array.shape, array.flags.owndata) == (np.int64, (10,), True)
    assert not np.shares_memory(*source._read_batches([[0, 1]])[0].values())
    for index in (9, -10):
        with pytest.raises(IndexError, match="among 9"):
            source[index]
    with pytest.raises(IndexError, match="among 9"):
        source._read_batches([[0, 9]])[0]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_an_array_of_several_axes_is_flattened(tmp_path, version):
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array(file, np.arange(100).reshape(2, 5, 10), version)
    assert stream(tmp_path / "a.npy") == TOKENS


def test_an_npy_file_with_no_header_is_raw_and_an_empty_file_needs_no_dtype(tmp_path):
    assert stream(write_raw(tmp_path / "a.npy", TOKENS, "uint32"), dtype=np.uint32) == TOKENS
    files = [write_raw(tmp_path / "b.bin", []), write_llmc(tmp_path / "c.bin", TOKENS)]
    assert stream(files) == TOKENS


def test_dtype_may_be_torchs(tmp_path):
    torch = pytest.importorskip("torch")
    assert stream(write_raw(tmp_path / "a", TOKENS, "int32"), dtype=torch.int32) == TOKENS


@pytest.mark.parametrize("start", [[123, 32], [65535, 65535], [0xFEFF, 5], [0x8B1F, 9]])
def test_tokens_that_resemble_another_format_are_read(tmp_path, start):
    assert stream(write_raw(tmp_path / "a", start + TOKENS), dtype="uint16") == start + TOKENS


@pytest.mark.parametrize(
    "names",
    [
        ["."],
        ["*.???"],
        ["*.idx"],
        ["*.bin"],
        ["v1.a", "v1.b"],
        ["v1.{a,b}"],
        ["v1.{a,b}.{bin,idx}"],
        ["v1.a.idx", "v1.a.bin", "v1.b"],
    ],
)
def test_a_pair_is_read_once_however_it_is_named(tmp_path, names):
    write_megatron(tmp_path / "v1.a", [TOKENS[:30], TOKENS[30:60]])
    write_megatron(tmp_path / "v1.b", [TOKENS[60:]], "int32")
    (tmp_path / "v1.a/cache").mkdir(parents=True)
    write_npy(tmp_path / "v1.a/cache/0a-GPTDataset-train-shuffle_index.npy", [1, 2])
    assert stream(tmp_path / name for name in names) == TOKENS


def test_a_list_keeps_its_order_and_its_repeats(tmp_path):
    first, second = write_megatron(tmp_path / "a", [[1, 2]]), write_megatron(tmp_path / "b", [[3]])
    assert stream([second, first, second]) == [3, 1, 2, 3]


def test_a_folders_other_files_are_passed_over(tmp_path):
    write_llmc(tmp_path / "train.bin", TOKENS)
    for name in ("tokenizer.json", "meta.pkl", "README.md", "gpt2_tokenizer.bin", "._train.bin"):
        (tmp_path / name).write_text("no tokens")
    write_npy(tmp_path / "train_indexmap_10ns_4sl_1234s_doc_idx.npy", [1, 2])
    assert stream(tmp_path) == TOKENS


@pytest.mark.parametrize("executors", [0, 2])
@pytest.mark.parametrize("style", STYLES)
def test_a_loader_gives_the_same_rows_by_every_path(tmp_path, style, executors):
    names, tokens, begins = write_corpus(tmp_path, 1, eos=7)
    source = pickle.loads(pickle.dumps(sources.Tokens(names, 16, eos=7, style=style)))
    expected = expected_windows(tokens, begins, 16, style)
    with feedline.Loader(source, 8, num_workers=executors) as loader:
        assert rows_of(loader) == rows_of(loader) == expected
    with feedline.Loader(source, 8, num_workers=executors, collate_fn=list) as loader:
        assert [as_lists(sample) for batch in loader for sample in batch] == expected


@pytest.mark.parametrize("length", [2048, 2051])
def test_large_shuffled_batches_arrive_whole_through_slots(tmp_path, length):
    source = sources.Tokens(write_npy(tmp_path / "a.npy", range(96 * length + 1), "u4"), length)
    firsts = []
    with feedline.Loader(source, 16, shuffle=True, num_workers=2) as loader:
        for batch in loader:
            input_ids = np.asarray(batch["input_ids"])
            assert np.array_equal(input_ids, input_ids[:, :1] + np.arange(length))
            assert np.array_equal(batch["targets"], input_ids + 1)
            firsts += input_ids[:, 0].tolist()
    assert firsts != sorted(firsts) == list(range(0, 96 * length, length))


@pytest.mark.parametrize("style", STYLES)
def test_a_subset_gives_its_rows(tmp_path, style):
    data = pytest.importorskip("torch.utils.data")
    names, tokens, begins = write_corpus(tmp_path, 2)
    subset = data.Subset(sources.Tokens(names, 8, style=style), [5, 0, -1, 5])
    expected = expected_windows(tokens, begins, 8, style)
    with feedline.Loader(subset, 3, num_workers=0) as loader:
        assert rows_of(loader) == [expected[it] for it in subset.indices]


class Doubled(sources.Tokens):
    def __getitem__(self, index):
        return {name: 2 * it for name, it in super().__getitem__(index).items()}


def test_a_subclasss_own_indexing_is_used(tmp_path):
    source = Doubled(write_llmc(tmp_path / "a.bin", TOKENS), 10)
    with feedline.Loader(source, 4, num_workers=0) as loader:
        assert rows_of(loader) == expected_windows([2 * it for it in TOKENS], (), 10, "plain")


@pytest.mark.parametrize("style", STYLES)
def test_joined_sources_keep_their_own_windows_and_eos(tmp_path, style):
    parts, expected = [], []
    for seed, eos in enumerate([7, None, 3, 7]):
        names, tokens, begins = write_corpus(tmp_path / str(seed), seed, eos)
        parts.append(sources.Tokens(names, 9, eos=eos, style=style))
        expected += expected_windows(tokens, begins, 9, style)
    assert everything(parts[0]._joined([parts[1]._joined(parts[2:3]), parts[3]])) == expected


def test_only_like_sources_are_joined(tmp_path):
    path = write_megatron(tmp_path / "a", [TOKENS])
    unlike = sources.Tokens(path, 5), sources.Tokens(path, 4, style="documents"), Doubled(path, 4)
    for other in (*unlike, [1]):
        assert sources.Tokens(path, 4)._joined([other]) is None


def replace(path):
    os.replace(write_llmc(path.with_name("new"), TOKENS[::-1]), path)


@pytest.mark.parametrize("has_read", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: patch(it, 1030, b"\1"), "has changed"),
        (lambda it: os.truncate(it, 1030), r"has changed.*from 1224 to 1030 bytes"),
        (replace, "has changed"),
        (os.unlink, "must stay in place"),
    ],
)
def test_a_file_that_changes_or_goes_is_noticed(tmp_path, change, message, has_read):
    path = write_llmc(tmp_path / "a.bin", TOKENS)
    os.utime(path, (0, 0))
    source = sources.Tokens(path, 10)
    if has_read:
        source[0]
    change(path)
    with pytest.raises(StorageError, match=message):
        source[1]


def test_a_folder_that_is_moved_is_noticed_though_its_file_is_open(tmp_path):
    (tmp_path / "data").mkdir()
    source = sources.Tokens(write_llmc(tmp_path / "data/a.bin", TOKENS), 10)
    source[0]
    os.rename(tmp_path / "data", tmp_path / "moved")
    with pytest.raises(StorageError, match="must stay in place"):
        eventually(lambda: not source[0])


def test_a_file_that_is_put_back_is_read_again(tmp_path):
    path = write_llmc(tmp_path / "a.bin", TOKENS)
    source, copy = sources.Tokens(path, 10), write_llmc(tmp_path / "copy", TOKENS)
    os.utime(copy, ns=(0, path.stat().st_mtime_ns))
    source[0]
    os.truncate(path, 0)
    with pytest.raises(StorageError):
        source[0]
    os.replace(copy, path)
    assert source[0]["input_ids"].tolist() == TOKENS[:10]


def test_another_hosts_copy_is_held_to_its_own_time(tmp_path, monkeypatch):
    path = write_llmc(tmp_path / "a.bin", TOKENS)
    source = sources.Tokens(path, 10)
    monkeypatch.setattr("feedline._storage.local.this_host", lambda: "another")
    os.utime(path, (5, 5))
    assert source[0]["input_ids"].tolist() == TOKENS[:10]
    os.utime(path, (6, 6))
    with pytest.raises(StorageError, match="has changed"):
        source[0]


def test_batches_made_ahead_are_checked_against_their_own_files(tmp_path):
    files = [write_megatron(tmp_path / name, [TOKENS]) for name in "abc"]
    source = sources.Tokens(files, 10)
    os.utime(tmp_path / "b.idx", (0, 0))
    verdicts = [source._stamp_check()([it], 0, 0.0, False) for it in range(len(source))]
    assert verdicts == [True] * 9 + [False] * 11 + [True] * 9


def test_a_change_between_epochs_fails_the_next_ones_first_batch(tmp_path):
    path = write_llmc(tmp_path / "a.bin", TOKENS)
    with feedline.Loader(sources.Tokens(path, 4), 4, num_workers=2) as loader:
        assert rows_of(loader) == rows_of(loader)
        os.utime(path, (0, 0))
        with pytest.raises(feedline.Error, match="has changed"):
            next(iter(loader))


def test_threads_read_a_thousand_files_with_few_descriptors(tmp_path):
    for number in range(1000):
        write_raw(tmp_path / f"{number:04}.bin", range(5 * number, 5 * number + 5))
    source = sources.Tokens(tmp_path, 12, dtype="uint16")
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(everything, [source] * 8))
    assert results == [expected_windows(list(range(5000)), (), 12, "plain")] * 8
    assert 0 < len(open_files(tmp_path)) <= 128
    del source
    assert not open_files(tmp_path)


def run(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=60).stdout


def test_a_forked_child_reads_after_closing_its_descriptors(tmp_path):
    code = """
import os, sys
from feedline import sources
source = sources.Tokens(sys.argv[1], 3)
source[0]
if os.fork() == 0:
    os.closerange(3, 1000)
    others = [open(os.devnull) for _ in range(20)]
    print(source[1]["input_ids"].tolist(), flush=True)
    os._exit(0)
os.wait()
"""
    assert run(code, write_llmc(tmp_path / "a.bin", TOKENS)) == "[3, 4, 5]\n"


def test_a_trillion_tokens_and_a_billion_documents_take_little_memory(tmp_path):
    """The index is sparse too: all but its last thousand documents are empty."""
    count, full, each = 10**9, 1000, 10**9
    with open(tmp_path / "a.idx", "wb") as file:
        file.write(megatron_header("uint16", count, count + 1))
        for end, tail in (
            (4 * count, np.full(full, each, "<i4")),
            (12 * count, np.arange(full) * 2 * each),
            (20 * count + 8, np.arange(count - full, count + 1)),
        ):
            file.seek(34 + end - tail.nbytes)
            file.write(tail.tobytes())
    patch(write_sparse(tmp_path / "a.bin", full * each), 2 * 999 * each, b"\7")
    code = """
import resource, sys
from feedline import sources
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
source = sources.Tokens(sys.argv[1], 2047, style="documents")
index, column = divmod(999 * 10**9, 2047)
batch = source._read_batches([[index, *range(0, len(source), len(source) // 31)]])[0]
grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
print(len(source), batch["input_ids"][0, column], batch["segment_ids"][0, column - 1 : column + 1])
print(grown < 30_000)
"""
    assert run(code, tmp_path / "a") == f"{(10**12 - 1) // 2047} 7 [1 2]\nTrue\n"


def test_a_document_of_several_sequences_is_one_document(tmp_path):
    prefix = write_megatron_sequences(tmp_path / "a", [[[1, 2], [], [3]], [], [[]], [[4], [5, 6]]])
    assert as_lists(sources.Tokens(prefix, 5, style="documents")[0]) == {
        "input_ids": [1, 2, 3, 4, 5],
        "targets": [2, 3, -100, 5, 6],
        "position_ids": [0, 1, 2, 0, 1],
        "segment_ids": [1, 1, 1, 2, 2],
    }


TORCH_FREE = """
import sys, psutil, torch, feedline
loader = feedline.Loader(feedline.sources.Tokens(sys.argv[1], 4), 2, shuffle=True, num_workers=2)

def executors():
    batches = [it["input_ids"].tolist() for it in loader]
    assert sorted(row[0] for it in batches for row in it) == list(range(0, 4000, 4))
    return {it for it in psutil.Process().children(True) if it.name() == "feedline-exec"}

first = executors()
torch.set_default_dtype(torch.float64)
assert first and first <= executors()
assert not any("libtorch" in it.path for each in first for it in each.memory_maps())
"""


def test_executors_of_local_files_neither_import_nor_follow_the_scripts_libraries(tmp_path):
    path = write_npy(tmp_path / "a.npy", range(4001))
    subprocess.run([sys.executable, "-c", TORCH_FREE, path], check=True)


@pytest.mark.parametrize(("length", "style"), [(32, "plain"), (5, "plain"), (8, "transformers")])
def test_batches_that_share_a_task_are_those_that_are_made_alone(tmp_path, length, style):
    path = write_npy(tmp_path / "a.npy", np.arange(1501 * length) % 19)
    source = sources.Tokens(path, length, eos=0, style=style)
    here, there = (feedline.Loader(source, 3, shuffle=True, num_workers=it) for it in (0, 2))
    for _ in range(2):
        for own, other in zip(here, there, strict=True):
            np.testing.assert_equal(other, own)
    assert there._last_used.engine.context.batches_per_task > 1
