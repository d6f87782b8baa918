"""What sources make of records: decoders, batches, and records that fail."""

import gc
import gzip
import io
import math
import os
import pickle
import random
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline
from feedline import decode, ops, sources
from feedline._storage import local, threads
from pictures import picture
from processes import depth, eventually, wait_until_idle
from records import (
    CROP,
    FIELDS,
    IDS,
    KINDS,
    jpeg,
    open_records,
    samples_of,
    write_records,
)
from shards import index_cache, write, write_lines, write_parquet, write_tar  # noqa: F401

NORMALIZE = ops.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))


def npy(array, **options):
    file = io.BytesIO()
    np.save(file, array, **options)
    return file.getvalue()


def batches(source, batch_size=4, **options):
    with feedline.Loader(source, batch_size, **{"num_workers": 0, **options}) as loader:
        return list(loader)


EVERY_DECODER = {
    "label": decode.Int("cls"),
    "score": decode.Float("score"),
    "caption": decode.Text("txt"),
    "meta": decode.Json("json"),
    "tokens": decode.Array("npy"),
    "raw": decode.Bytes("txt"),
}


def of_every_kind(tmp_path, kind):
    metas = [{"boxes": [[1, 2]] * it} for it in range(3)]
    rows = [
        {"cls": it, "score": it / 2, "txt": f"é{it}", "json": metas[it], "npy": [it, 7]}
        for it in range(3)
    ]
    if kind == "tar":
        for row in rows:
            row.update(cls=f"{row['cls']}\n", json=str(row["json"]).replace("'", '"'))
            row["npy"] = npy(np.array(row["npy"], ">i8"))
        return sources.Tar(write_tar(tmp_path / "a.tar", rows), EVERY_DECODER)
    if kind == "lines":
        return sources.JsonLines(write_lines(tmp_path / "a.jsonl", rows), EVERY_DECODER)
    if kind == "parquet":
        return sources.Parquet(write_parquet(tmp_path / "a.parquet", rows), EVERY_DECODER)
    return sources.Table({key: [row[key] for row in rows] for key in rows[0]}, EVERY_DECODER)


@pytest.mark.parametrize("kind", ["tar", "lines", "parquet", "table"])
def test_each_decoder_gives_the_same_from_every_source(tmp_path, kind):
    source = of_every_kind(tmp_path, kind)
    (batch,) = batches(source, num_workers=1)
    assert list(batch) == list(EVERY_DECODER)
    assert (batch["label"].dtype, batch["label"].tolist()) == (np.int64, [0, 1, 2])
    assert (batch["score"].dtype, batch["score"].tolist()) == (np.float32, [0, 0.5, 1])
    assert (batch["tokens"].dtype, batch["tokens"].tolist()) == (np.int64, [[0, 7], [1, 7], [2, 7]])
    assert batch["caption"] == ["é0", "é1", "é2"]
    assert batch["raw"] == [it.encode() for it in batch["caption"]]
    assert batch["meta"] == [{"boxes": []}, {"boxes": [[1, 2]]}, {"boxes": [[1, 2], [1, 2]]}]
    source[-1]["meta"]["boxes"].clear()
    source[-1]["tokens"][:] = 0
    assert (source[2]["meta"], source[2]["tokens"].tolist()) == (batch["meta"][2], [2, 7])
    assert batches(source, None)[1]["caption"] == "é1"


def test_json_in_text_is_parsed_once(tmp_path):
    rows, fields = [{"it": '"5"'}, {"it": None}], {"it": decode.Json("it")}
    in_lines = sources.JsonLines(write_lines(tmp_path / "a.jsonl", rows), fields)
    in_parquet = sources.Parquet(write_parquet(tmp_path / "a.parquet", rows), fields)
    assert batches(in_lines) == [{"it": ['"5"', None]}]
    assert batches(in_parquet) == [{"it": ["5", None]}]


def test_a_number_that_a_transform_takes_out_of_json_is_stacked(tmp_path):
    path = write_tar(tmp_path / "a.tar", [{"json": f'{{"y": {it}}}'} for it in range(2)])
    fields = {"y": decode.Json("json"), "whole": decode.Json("json")}
    (batch,) = batches(sources.Tar(path, fields, transform=lambda it: it | it["y"]))
    assert (batch["y"].tolist(), batch["whole"]) == ([0, 1], [{"y": 0}, {"y": 1}])


def test_with_no_fields_only_numbers_are_stacked(tmp_path):
    rows = [
        {"id": 1, "n": None, "list": [1], "big": 2**60 + 1},
        {"id": 2, "n": 3, "list": [], "big": 0.5, "x": "é"},
    ]
    source = sources.JsonLines(write_lines(tmp_path / "a.jsonl", rows))
    assert [source[0], source[1]] == rows
    (batch,) = batches(source)
    assert batch.pop("id").tolist() == [1, 2]
    assert batch == {"n": [None, 3], "list": [[1], []], "big": [2**60 + 1, 0.5], "x": [None, "é"]}


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_images_are_those_of_a_table_of_files(tmp_path, dtype, layout):
    rows = []
    for number, kind in enumerate(["jpeg", "png", "tiff", "webp", "jpeg"]):
        picture(300, 200 + number, number).save(path := tmp_path / f"{number}.{kind}")
        rows.append({kind: path.read_bytes(), "path": str(path)})
    normalised = [*CROP, ops.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25), dtype)]

    def fields(key):
        return {"a": decode.Image(key, normalised, layout=layout), "b": decode.Image(key, CROP)}

    expected = batches(sources.Table({"path": [it["path"] for it in rows]}, fields("path")))
    in_tar = sources.Tar(write_tar(tmp_path / "a.tar", rows), fields("jpeg;png;tiff;webp"))
    names = [{"path": os.path.basename(it["path"])} for it in rows]
    by_name = sources.JsonLines(write_lines(tmp_path / "a.jsonl", names), fields("path"))
    for source in (in_tar, by_name, in_tar):  # The second time, JPEGs have indexes.
        for batch, other in zip(batches(source), expected, strict=True):
            for name in "ab":
                assert (type(batch[name]), batch[name].dtype) == (np.ndarray, other[name].dtype)
                assert np.array_equal(batch[name], other[name])


def test_a_hugging_face_image_column_serves_as_it_is(tmp_path):
    (tmp_path / "beside.jpg").write_bytes(jpeg(1))
    cells = [{"bytes": jpeg(0), "path": "gone.jpg"}, {"bytes": None, "path": "beside.jpg"}]
    path = write_parquet(tmp_path / "a.parquet", [{"image": it} for it in cells])
    source = sources.Parquet(path, {"image": decode.Image("image")})
    for number in range(2):
        assert np.array_equal(source[number]["image"], Image.open(io.BytesIO(jpeg(number))))
    assert sources.Parquet(path, {"raw": decode.Bytes("image")})[0] == {"raw": jpeg(0)}


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_normalised_images_cross_a_network_as_levels_with_the_same_bits(tmp_path, pool, on_error):
    rows = [
        {"jpg": jpeg(it) if it != 5 else b"?", "npy": npy(np.full((3, 80, 80), it, "f4"))}
        for it in range(12)
    ]
    path = write_tar(tmp_path / "a.tar", rows)
    images = {
        "first": decode.Image("jpg", [ops.Resize((64, 64)), NORMALIZE], layout="CHW"),
        "last": decode.Image("jpg", [*CROP, NORMALIZE]),
    }
    pool.add_worker()
    for fields in (images, {"other": decode.Array("npy"), **images}):
        source = sources.Tar(path, fields)
        loader = pool.loader(source, on_error=on_error)
        expected = batches(source, on_error=on_error)
        for batch, other in zip(loader, expected, strict=True):
            assert all(batch[name].tobytes() == other[name].tobytes() for name in fields)
            assert batch["first"].dtype == np.float32
        as_floats = sum(array.nbytes for batch in expected for array in batch.values())
        assert loader.stats()["feedline_client_bytes_total"] < 0.5 * as_floats


def test_callables_a_transform_and_a_collate_fn_see_ordinary_samples(tmp_path):
    folder = write_records(tmp_path, "tar", [9])
    plain = batches(sources.Tar(folder, FIELDS), shuffle=True)

    def transform(sample):
        assert type(sample["image"]) is np.ndarray
        return sample["image"], sample["id"], random.random()

    fields = {**FIELDS, "image": decode.Image("jpg", [*CROP, np.invert])}
    source = sources.Tar(folder, fields, transform=transform)
    own, far = (batches(source, shuffle=True, num_workers=it) for it in (0, 2))
    for (images, ids, draws), (*_, other_draws), batch in zip(own, far, plain, strict=True):
        assert np.array_equal(images, ~batch["image"])
        assert (ids.tolist(), draws.tolist()) == (batch["id"].tolist(), other_draws.tolist())
    listed = batches(sources.Tar(folder, FIELDS), shuffle=True, collate_fn=list, num_workers=1)
    assert np.array_equal(listed[0][3]["image"], plain[0]["image"][3])


@pytest.mark.parametrize("kind", KINDS)
def test_samplers_subsets_subclasses_and_copies_read_any_record(tmp_path, kind):
    import torch.utils.data

    source = open_records(write_records(tmp_path, kind, [30, 20]), kind, shuffle_bytes=20_000)
    wanted = random.Random(0).choices(range(50), k=24)

    def ids(dataset, **options):
        return [number for number, _ in samples_of(batches(dataset, **options))]

    class Doubled(type(source)):
        def __getitem__(self, index):
            return {"id": 2 * super().__getitem__(index)["id"]}

    assert ids(source, sampler=wanted) == ids(torch.utils.data.Subset(source, wanted)) == wanted
    assert sorted(ids(Doubled(tmp_path, IDS), shuffle=True)) == list(range(0, 100, 2))
    assert pickle.loads(pickle.dumps(source))[-1]["id"] == 49
    with pytest.raises(IndexError):
        source[50]


@pytest.mark.parametrize("length", [8, 40])
def test_a_subclass_may_have_a_length_of_its_own(tmp_path, length):
    class Repeated(sources.Tar):
        def __len__(self):
            return length

        def __getitem__(self, index):
            return super().__getitem__(index % 20)

    found = samples_of(batches(Repeated(write_records(tmp_path, "tar", [20]), IDS), shuffle=True))
    assert sorted(number for number, _ in found) == sorted(it % 20 for it in range(length))


def test_executors_may_read_several_compressed_sources_at_once(tmp_path):
    import torch.utils.data

    rows = [[{"id": it} for it in range(start, start + 600)] for start in (0, 600, 1200)]
    paths = [write_lines(tmp_path / f"{n}.jsonl", it, "gzip") for n, it in enumerate(rows)]
    joined = torch.utils.data.ConcatDataset(
        [sources.JsonLines(it, IDS, shuffle_bytes=2000) for it in paths]
    )
    found = samples_of(batches(joined, 16, shuffle=True, num_workers=4))
    assert sorted(number for number, _ in found) == list(range(1800))


def test_a_batch_may_need_more_blocks_than_the_memory_can_list(tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [{"id": it} for it in range(4500)], "gzip")
    (batch,) = batches(sources.JsonLines(path, IDS, shuffle_bytes=1), 4500, shuffle=True)
    assert sorted(batch["id"].tolist()) == list(range(4500))


def test_a_read_that_is_interrupted_can_be_made_again(tmp_path, monkeypatch):
    source = sources.Parquet(write_records(tmp_path, "parquet", [3]), IDS)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(threads.Threads, "submit", interrupt)
        with pytest.raises(KeyboardInterrupt):
            source[1]
    assert source[1] == {"id": 1}


def test_closing_a_loader_with_no_executors_frees_its_blocks(tmp_path):
    def memories():
        return Path("/proc/self/maps").read_text().count("feedline-blocks")

    gc.collect()
    before, source = (
        memories(),
        sources.Tar(write_records(tmp_path, "gzip", [300]), IDS, shuffle_bytes=50_000),
    )
    with feedline.Loader(source, 4, num_workers=0) as loader:
        next(iter(loader))
        assert memories() == before + 1
    gc.collect()
    eventually(lambda: memories() <= before)


def test_a_local_file_that_changes_between_epochs_is_an_error_at_the_first_batch(tmp_path):
    folder = write_records(tmp_path, "tar", [40])
    with feedline.Loader(sources.Tar(folder, IDS), 4, num_workers=1) as loader:
        list(loader)
        wait_until_idle(loader)
        assert depth(loader, "ready") > 0  # The next epoch has been begun.
        write_records(tmp_path, "tar", [41])
        with pytest.raises(feedline.Error, match="has changed"):
            next(iter(loader))


def test_images_that_records_name_are_read_anew_in_each_epoch(tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [{"image": "a.png"}] * 40)
    source = sources.JsonLines(path, {"image": decode.Image("image")})
    with feedline.Loader(source, 2, num_workers=1) as loader:
        for level in range(3):
            Image.new("L", (2, 2), level).save(tmp_path / "a.png")
            assert {batch["image"].max() for batch in loader} == {level}
            wait_until_idle(loader)


def test_random_access_to_blocks_gets_one_warning_and_reading_in_order_none(tmp_path, caplog):
    path = write_parquet(tmp_path / "a.parquet", [{"id": it} for it in range(5000)], 100)
    source = sources.Parquet(path, IDS, shuffle_bytes=2000)
    batches(source, 50, sampler=range(5000))
    assert not caplog.messages
    batches(source, sampler=random.Random(0).sample(range(5000), 200))
    (warning,) = caplog.messages
    assert "with shuffle=True and no sampler" in warning


def test_a_slow_file_system_is_read_in_blocks(tmp_path, monkeypatch):
    path = write_lines(tmp_path / "a.jsonl", [{"id": it} for it in range(2000)])
    source = sources.JsonLines(path, IDS)
    expected = samples_of(batches(source, 64, shuffle=True))
    reads, read = [], local.LocalFiles.read

    def read_slowly(self, file, ranges):
        reads.extend(ranges)
        for _ in ranges:
            time.sleep(0.001)
        return read(self, file, ranges)

    monkeypatch.setattr(local.LocalFiles, "read", read_slowly)
    assert samples_of(batches(sources.JsonLines(path, IDS), 64, shuffle=True)) == expected
    assert len(reads) < 250


BAD_VALUES = [
    (decode.Int("x"), b"cat", "must be an integer"),
    (decode.Int("x"), b"1e30", "must be"),
    (decode.Float("x"), b"1e99", "must fit in a float32"),
    (decode.Text("x"), b"\xff", "can't decode"),
    (decode.Json("x"), b"{", "not JSON"),
    (decode.Json("x"), b"[" * 100_000, "not JSON"),
    (decode.Array("x"), npy(np.array([print], object), allow_pickle=True), "not a .npy file"),
    (decode.Array("x"), pickle.dumps([1]), "not a .npy file"),
    (decode.Array("x"), npy(np.zeros(99))[:-1], "not a .npy file"),
    (decode.Array("x"), npy(np.array(["a"])), "only numbers"),
    (decode.Image("x"), jpeg(0)[:900], "truncated"),
    (decode.Image("x"), b"/etc/passwd.jpg", "Pillow does not know"),
    (decode.Text("y"), b"", "it has no 'y'"),
]


@pytest.mark.parametrize(("decoder", "content", "cause"), BAD_VALUES, ids=range(len(BAD_VALUES)))
def test_a_bad_value_names_its_file_its_record_and_its_key(tmp_path, decoder, content, cause):
    write_tar(tmp_path / "a.tar", [{"x": b""}] * 2)
    write_tar(tmp_path / "b.tar", [{"x": b""}, {"__key__": "cat", "x": content}])
    with pytest.raises(feedline.SampleError, match=cause) as error:
        sources.Tar(tmp_path, {"it": decoder})[3]
    assert error.value.index == 3
    assert f"record 1 of {str(tmp_path / 'b.tar')!r}, named 'cat'" in str(error.value)
    assert repr(decoder._key) in str(error.value)


def test_a_null_is_nan_for_a_float_and_an_error_for_the_rest(tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [{"x": None}])
    assert math.isnan(sources.JsonLines(path, {"it": decode.Float("x")})[0]["it"])
    for kind in (decode.Int, decode.Text, decode.Array, decode.Bytes, decode.Image):
        with pytest.raises(feedline.SampleError, match="'x': it has no value"):
            sources.JsonLines(path, {"it": kind("x")})[0]


def test_gzipped_members_are_expanded_within_a_limit(tmp_path):
    bomb = gzip.compress(bytes(2**24)) * 65
    rows = [{"txt.gz": it} for it in (gzip.compress("é".encode()), b"plain", bomb)]
    fields = {"text": decode.Text("txt.gz"), "raw": decode.Bytes("txt.gz")}
    source = sources.Tar(write_tar(tmp_path / "a.tar", rows), fields)
    assert source[0] == {"text": "é", "raw": rows[0]["txt.gz"]}
    for index, cause in ((1, "cannot be decompressed"), (2, "past the limit")):
        with pytest.raises(feedline.SampleError, match=cause):
            source[index]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_bad_line_follows_on_error(tmp_path, caplog, compression):
    text = "".join('{"id": 6\n' if it == 6 else f'{{"id": {it}}}\n' for it in range(12))
    source = sources.JsonLines(write(tmp_path / "a.jsonl", text.encode(), compression), IDS)
    with feedline.Loader(source, 4, num_workers=1) as loader:
        each = iter(loader)
        assert next(each)["id"].tolist() == [0, 1, 2, 3]
        with pytest.raises(feedline.SampleError, match=r"a\.jsonl") as error:
            next(each)
        assert (error.value.index, next(each)["id"].tolist()) == (6, [8, 9, 10, 11])
    assert batches(source, on_error="skip")[1]["id"].tolist() == [4, 5, 7]
    assert "a.jsonl" in caplog.text
    four, five, other, seven = batches(source, on_error="replace")[1]["id"].tolist()
    assert (four, five, seven) == (4, 5, 7)
    assert other != 6


@pytest.mark.parametrize("kind", ["tar", "gzip"])
def test_a_truncated_shard_gives_what_it_has_and_one_bad_sample(tmp_path, caplog, kind):
    path = write_records(tmp_path, kind, [20, 20]) / "000.tar"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    source = sources.Tar(tmp_path, FIELDS)
    found = [number for number, _ in samples_of(batches(source, on_error="skip"))]
    assert found == [*range(len(source) - 21), *range(20, 40)]
    assert f"record {len(source) - 21} of {str(path)!r}" in caplog.text


def test_a_transforms_own_exception_keeps_its_type(tmp_path):
    source = sources.Tar(
        write_records(tmp_path, "tar", [4]), IDS, transform=lambda it: 1 // int(it["id"])
    )
    with pytest.raises(ZeroDivisionError):
        batches(source, num_workers=1)
    assert batches(source, on_error="skip")[0].tolist() == [1, 0, 0]


def test_images_of_different_sizes_are_an_error_that_names_the_field(tmp_path):
    source = sources.Tar(write_records(tmp_path, "tar", [4]), {"photo": decode.Image("jpg")})
    with pytest.raises(feedline.Error, match=r"'photo'.* has the shape"):
        batches(source, num_workers=1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fields": {}}, TypeError, "fields must be a dict"),
        ({"fields": {"a": "jpg"}}, TypeError, "must map names to decoders"),
        ({"transform": [ops.Resize(3)]}, TypeError, "ops go in decode.Image"),
        ({"shuffle_bytes": 0}, ValueError, "shuffle_bytes must be from 1"),
        ({"cache_dir_bytes": 5}, ValueError, "give cache_dir"),
    ],
)
def test_wrong_arguments_are_refused_before_any_file_is_looked_for(options, error, message):
    with pytest.raises(error, match=message):
        sources.Tar("no such file", **options)
