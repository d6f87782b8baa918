"""What sources.Tokens makes of wrong arguments and damaged files."""

import bz2
import gzip
import lzma
import os
import random
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest

import feedline
from feedline import sources
from token_files import (
    TOKENS,
    as_lists,
    everything,
    patch,
    random_documents,
    rows_of,
    write_llmc,
    write_megatron,
    write_megatron_index,
    write_npy,
    write_raw,
)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"length": 0}, ValueError, "length must be from 1"),
        ({"length": 2.0}, TypeError, "length must be an integer"),
        ({"length": 100}, ValueError, r"100 tokens in .*a\.bin.* needs 101"),
        ({"dtype": "float32"}, ValueError, "integer type"),
        ({"dtype": "u16x"}, TypeError, "dtype must be a type"),
        ({"dtype": "uint32"}, ValueError, r"a\.bin.* are uint16, and dtype is uint32"),
        ({"eos": "</s>"}, TypeError, "eos must be an integer"),
        ({"eos": 128001}, ValueError, r"eos=128001 cannot occur in .*a\.bin.*uint16"),
        ({"eos": -1}, ValueError, "cannot occur"),
        ({"style": "packed"}, ValueError, "style must be"),
        ({"style": "documents"}, ValueError, r"a\.bin' has no \.idx; give eos"),
        ({"style": "transformers"}, ValueError, "give eos"),
        ({"files": "/nowhere/prefix"}, FileNotFoundError, "/nowhere/prefix"),
        ({"files": []}, FileNotFoundError, "files is empty"),
        ({"files": 3}, TypeError, "files must be"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, options, kind, message):
    arguments = {"files": write_llmc(tmp_path / "a.bin", TOKENS), "length": 4}
    with pytest.raises(kind, match=message):
        sources.Tokens(**arguments | options)


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", "tokens")


def cut(path, change):
    os.truncate(path, os.path.getsize(path) + change)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda it: write_raw(it, TOKENS), "does not say what type.*Give dtype"),
        (lambda it: cut(write_llmc(it, TOKENS), -2), "cut short: it has 1222 bytes"),
        (lambda it: cut(write_llmc(it, TOKENS), 2), "too long"),
        (lambda it: cut(write_llmc(it, []), -9), "cut short within its llm.c header"),
        (lambda it: patch(write_llmc(it, TOKENS), 4, b"\2"), "unknown llm.c version 2"),
        (lambda it: cut(write_npy(it, TOKENS), -1), "cut short"),
        (lambda it: cut(write_npy(it, TOKENS), 2), "too long"),
        (lambda it: cut(write_npy(it, []), -100), r"damaged \.npy header"),
        (lambda it: patch(write_npy(it, TOKENS), 6, b"\4"), r"unknown \.npy version"),
        (lambda it: write_npy(it, TOKENS, "float32"), "holds float32 values"),
        (lambda it: write_npy(it, [[1], [2, 3]], object), "holds object values"),
        (lambda it: write_npy(it, np.ones((3, 4), "uint16").T), "Fortran order"),
        (lambda it: it.write_bytes(gzip.compress(bytes(99))), "compressed with gzip"),
        (lambda it: it.write_bytes(bz2.compress(bytes(99))), "compressed with bzip2"),
        (lambda it: it.write_bytes(lzma.compress(bytes(99))), "compressed with xz"),
        (lambda it: it.write_text("version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda it: it.write_text("<!DOCTYPE html><p>Sign in"), "an HTML or XML page"),
        (lambda it: it.write_text("PAR1...."), "a Parquet file; write its tokens"),
        (zipped, "a zip file"),
        (lambda it: write_megatron_index(it, [1], [0, 1]), "is a Megatron index"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, write, message):
    write(tmp_path / "bad.bin")
    with pytest.raises(feedline.Error, match=rf"bad\.bin' .*{message}"):
        sources.Tokens([write_llmc(tmp_path / "good.bin", TOKENS), tmp_path / "bad.bin"], 4)


def test_a_raw_file_must_hold_whole_tokens_and_not_be_compressed(tmp_path):
    with pytest.raises(ValueError, match="202 bytes, which is no whole number of uint32"):
        sources.Tokens(write_raw(tmp_path / "a.bin", range(101)), 4, dtype="uint32")
    (tmp_path / "b.bin.gz").write_bytes(gzip.compress(bytes(99)))
    with pytest.raises(ValueError, match=r"b\.bin\.gz' is compressed"):
        sources.Tokens(tmp_path, 4, dtype="uint16")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda idx, tokens: cut(tokens, -2), r"does not fit .*a\.bin.*200 bytes.* has 198"),
        (lambda idx, tokens: cut(tokens, 1), "does not fit"),
        (lambda idx, tokens: tokens.unlink(), r"tokens are missing; put .*a\.bin"),
        (lambda idx, tokens: cut(idx, -1), "cut short"),
        (lambda idx, tokens: cut(idx, 1), "too long"),
        (lambda idx, tokens: os.truncate(idx, 20), "cut short within its header"),
        (lambda idx, tokens: os.truncate(idx, 0), "cut short within its header"),
        (lambda idx, tokens: patch(idx, 0, b"TNTIDX\0\0"), "lazy or cached"),
        (lambda idx, tokens: patch(idx, 0, b"other"), "not a Megatron index"),
        (lambda idx, tokens: patch(idx, 9, b"\2"), "unknown Megatron version 2"),
        (lambda idx, tokens: patch(idx, 17, b"\x20"), "unknown dtype code 32"),
        (lambda idx, tokens: patch(idx, 17, b"\7"), "float32"),
        (lambda idx, tokens: patch(idx, 17, b"\4"), "does not fit"),
        (lambda idx, tokens: patch(idx, 18, b"\xff" * 8), "cut short"),
        (lambda idx, tokens: patch(idx, 42, b"\2"), "offsets go from 2"),
        (lambda idx, tokens: patch(idx, -8, b"\1"), "cover sequences 0 to 1, and there are 2"),
        (lambda idx, tokens: write_megatron_index(idx, [100], [0]), "no documents"),
    ],
)
def test_an_index_that_does_not_fit_is_named_with_its_cause(tmp_path, spoil, message):
    prefix = write_megatron(tmp_path / "a", [TOKENS[:30], TOKENS[30:]])
    spoil(tmp_path / "a.idx", tmp_path / "a.bin")
    with pytest.raises(feedline.Error, match=rf"a\.idx' .*{message}"):
        sources.Tokens(prefix, 4)


@pytest.mark.parametrize("kind", ["llmc", "npy", "pair"])
def test_a_mutated_header_is_read_or_refused(tmp_path, kind):
    draws, refusals = random.Random(0), []
    path = {
        "llmc": lambda: write_llmc(tmp_path / "a.bin", TOKENS),
        "npy": lambda: write_npy(tmp_path / "a.npy", np.reshape(TOKENS, (10, 10))),
        "pair": lambda: Path(f"{write_megatron(tmp_path / 'a', [TOKENS[:9], TOKENS[9:]])}.idx"),
    }[kind]()
    original = path.read_bytes()
    for _ in range(300):
        content = bytearray(original)
        for _ in range(draws.randrange(1, 4)):
            place = draws.randrange(12 if kind == "llmc" else 80)
            content[place] = draws.choice([0, 255, draws.randrange(256), *b"-(,'9O"])
        path.write_bytes(
            content[: draws.randrange(len(content))] if draws.random() < 0.1 else content
        )
        try:
            everything(sources.Tokens(path, 7))
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 150
    assert all(str(tmp_path) in it for it in refusals)


def test_a_damaged_length_or_offset_fails_the_windows_near_it_and_misleads_none(tmp_path):
    documents = random_documents(0, 700, longest=6)
    prefix = write_megatron(tmp_path / "a", documents)
    expected = everything(sources.Tokens(prefix, 64, style="documents"))
    idx, draws = tmp_path / "a.idx", random.Random(0)
    original = idx.read_bytes()
    for _ in range(150):
        code, start = draws.choice([("<i", 34), ("<q", 34 + 4 * 700)])
        place = start + struct.calcsize(code) * draws.randrange(1, 680)
        (value,) = struct.unpack_from(code, original, place)
        limit = 2 ** (8 * struct.calcsize(code) - 1)
        wrong = draws.choice([0, -limit, limit - 1, value + 1, value - 2, value + 2, value + 90])
        idx.write_bytes(original)
        patch(idx, place, struct.pack(code, wrong))
        source = sources.Tokens(prefix, 64, style="documents")
        samples = source._read(range(len(source)), [], lambda _: None)
        failed = [it for it in samples if isinstance(it, feedline.SampleError)]
        assert failed
        assert all("a.idx' is damaged" in str(it) for it in failed)
        for sample, right in zip(samples, expected, strict=True):
            assert isinstance(sample, feedline.SampleError) or as_lists(sample) == right


def test_on_error_decides_what_becomes_of_a_window_with_disordered_boundaries(tmp_path):
    prefix = write_megatron(tmp_path / "a", [[1, 2, 3, 4]] * 4000)
    patch(tmp_path / "a.idx", -8 * 2000, struct.pack("<q", 5))
    source = sources.Tokens(prefix, 100, style="documents")
    with (
        feedline.Loader(source, 8, num_workers=0) as loader,
        pytest.raises(feedline.SampleError, match="document boundaries are out of order"),
    ):
        list(loader)
    with feedline.Loader(source, 8, num_workers=0, on_error="skip") as loader:
        rows = rows_of(loader)
    assert 130 < len(rows) < len(source)
    assert all(it["position_ids"] == [0, 1, 2, 3] * 25 for it in rows)
