import decimal
import io
import math
import pickle
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image

import feedline
from feedline import decode, ops, sources
from pictures import AUGMENT, numbered, picture

FIELDS = {"image": decode.Image("path", AUGMENT), "label": decode.Int("label")}


@pytest.fixture
def paths(photos):
    return [str(path) for path in sorted(photos.glob("*/*"))][:24]


@pytest.fixture
def columns(paths):
    return {"path": paths, "label": list(range(len(paths)))}


def epoch(source, batch_size=8, **options):
    with feedline.Loader(source, batch_size, **options) as loader:
        return [
            {name: (it.dtype, it.shape, hash(it.tobytes())) for name, it in batch.items()}
            for batch in loader
        ]


def values(column, decoder):
    table = sources.Table({"x": column}, {"x": decoder("x")})
    return next(iter(feedline.Loader(table, len(table), num_workers=0)))["x"].tolist()


def test_it_gives_what_an_image_list_gives_with_no_python(photos, columns):
    with (
        feedline.Loader(sources.Table(columns, FIELDS), 8, shuffle=True) as ours,
        feedline.Loader(numbered(photos, count=24), 8, shuffle=True) as theirs,
    ):
        for batch, (images, labels) in zip(ours, theirs, strict=True):
            assert list(batch) == ["image", "label"]
            assert np.array_equal(batch["image"], images)
            assert (batch["label"].dtype, batch["label"].tolist()) == (np.int64, labels.tolist())
        assert ours._placed().engine._native_runner is not None


@pytest.mark.parametrize(
    "convert",
    [
        lambda it: {name: np.array(column) for name, column in it.items()},
        pd.DataFrame,
        lambda it: pd.DataFrame(it, index=range(99, 75, -1)),
        lambda it: pd.DataFrame(it).astype(object),
        lambda it: pd.DataFrame(it).astype(str),
        lambda it: pd.DataFrame(it).astype("category"),
        lambda it: pd.DataFrame(it).astype({"label": "float32"}),
        lambda it: pd.DataFrame(it).convert_dtypes(),
        lambda it: pd.DataFrame(it).convert_dtypes(dtype_backend="pyarrow"),
        lambda it: pd.DataFrame(it).assign(unread=object()),
        lambda it: dict(pd.DataFrame(it, index=range(99, 75, -1)).items()),
        pa.table,
        pa.RecordBatch.from_pydict,
    ],
)
def test_any_kind_of_table_gives_the_same(columns, convert):
    expected = epoch(sources.Table(columns, FIELDS), num_workers=0)
    assert epoch(sources.Table(convert(columns), FIELDS), num_workers=0) == expected


def test_numbers_come_in_any_form():
    whole = [-3, 2.0, True, "007", " 4.0 ", np.uint8(5), decimal.Decimal(6), str(2**63 - 1)]
    assert values(whole, decode.Int) == [-3, 2, 1, 7, 4, 5, 6, 2**63 - 1]
    real = values([-1.5, 2, "0.25", np.float16(3), math.inf, None, pd.NA, ""], decode.Float)
    assert real[:5] == [-1.5, 2, 0.25, 3, math.inf]
    assert np.isnan(real[5:]).all()


def test_an_image_may_be_a_path_or_bytes_under_any_of_its_keys(photos):
    path = next(photos.glob("*/*.jpg"))
    content = path.read_bytes()
    picture(5, 4).save(tiff := io.BytesIO(), "TIFF")
    cells = [
        path,
        bytes(path),
        content,
        {"bytes": content, "path": "gone"},
        {"bytes": None, "path": str(path)},
    ]
    table = sources.Table(
        {"jpg": [*cells, None], "tif": [None] * 5 + [tiff.getvalue()]},
        {"image": decode.Image("jpg;jpeg;tif")},
    )
    expected = [Image.open(path)] * 5 + [picture(5, 4)]
    for sample, image in zip(feedline.Loader(table, None), expected, strict=True):
        assert np.array_equal(sample["image"], image)


def views(paths):
    normalize = ops.Normalize([0.5], [0.25], "float16")
    return sources.Table(
        {"a": paths, "b": paths[::-1], "weight": np.linspace(0, 1, len(paths))},
        {
            "weight": decode.Float("weight"),
            "one": decode.Image("a", AUGMENT),
            "other": decode.Image("b", [ops.CenterCrop(9), normalize]),
            "two": decode.Image("a", AUGMENT),
            "small": decode.Image("a", [ops.RandomResizedCrop(16), normalize], layout="CHW"),
            "erased": decode.Image("b", [ops.CenterCrop(9), normalize, ops.RandomErasing(1)]),
        },
    )


def test_views_have_their_own_draws_and_the_pixels_of_decodes_of_their_own(paths):
    def batch(*keys):
        small = [ops.RandomResizedCrop(16, scale=(0.02, 0.2))]
        fields = {str(i): decode.Image(key, small) for i, key in enumerate(keys)}
        return next(iter(feedline.Loader(sources.Table(dict.fromkeys("abc", paths), fields), 24)))

    shared, apart = batch(*"aaa"), batch(*"abc")
    assert all(np.array_equal(shared[name], apart[name]) for name in "012")
    assert len({image.tobytes() for images in shared.values() for image in images}) == 72


def test_views_read_their_file_once(paths, tmp_path):
    def read_bytes():
        with open("/proc/thread-self/io") as counts:
            return int(counts.readline().split()[1])

    picture(600, 600).save(path := tmp_path / "large.bmp")
    table = sources.Table({"a": [path]}, {name: decode.Image("a") for name in "xyz"})
    table[0]
    before = read_bytes()
    table[0]
    assert 1 <= (read_bytes() - before) / path.stat().st_size < 2


def test_every_way_of_running_it_gives_the_same(paths, pool):
    table = views(paths)
    expected = epoch(table, num_workers=2)
    assert {name: it[:2] for name, it in expected[0].items()} == {
        "weight": (np.float32, (8,)),
        "one": (np.uint8, (8, 96, 96, 3)),
        "other": (np.float16, (8, 9, 9, 3)),
        "two": (np.uint8, (8, 96, 96, 3)),
        "small": (np.float16, (8, 3, 16, 16)),
        "erased": (np.float16, (8, 9, 9, 3)),
    }
    assert epoch(table, num_workers=0) == expected
    assert epoch(pickle.loads(pickle.dumps(table))) == expected

    def stack(samples):
        return {name: np.stack([it[name] for it in samples]) for name in samples[0]}

    assert epoch(table, collate_fn=stack) == expected
    pool.add_worker()
    assert epoch(table, broker=pool.address) == expected


def test_callables_and_a_transform_follow_the_ops(columns):
    fields = FIELDS | {"shape": decode.Image("path", [ops.CenterCrop((3, 4)), np.shape, np.array])}
    table = sources.Table(columns, fields, transform=lambda it: (it["shape"], it["label"] * 2))
    shapes, labels = next(iter(feedline.Loader(table, 2)))
    assert (shapes.tolist(), labels.tolist()) == ([[3, 4, 3]] * 2, [0, 2])


def test_with_no_fields_a_sample_is_the_row():
    frame = pd.DataFrame({"text": ["a", "b", "c"], "n": [1, 2, 3]}, index=[7, 0, 5])
    for table in (sources.Table(frame), sources.Table(pa.table(frame.to_dict("list")))):
        assert (len(table), table[-1]) == (3, {"text": "c", "n": 3})
        batch = next(iter(feedline.Loader(table, 2)))
        assert (batch["text"], batch["n"].tolist()) == (["a", "b"], [1, 2])


@pytest.mark.parametrize("convert", [dict, pd.DataFrame, pa.table])
def test_stored_numbers_keep_their_type_and_a_transform_cannot_change_them(convert):
    def double(row):
        row["vector"] *= 2
        return row

    columns = {"column_names": np.ones(2, np.uint8), "vector": list(np.ones((2, 3), np.float32))}
    loader = feedline.Loader(sources.Table(convert(columns), transform=double), 2, num_workers=0)
    for batch in [*loader, *loader]:
        assert [it.dtype for it in batch.values()] == [np.uint8, np.float32]
        assert batch["vector"].tolist() == [[2, 2, 2]] * 2


def test_indexing_draws_from_random(columns):
    table = sources.Table(columns, FIELDS)
    random.seed(1)
    sample = table[3]
    assert (sample["label"], sample["label"].dtype) == (3, np.int64)
    assert not np.array_equal(table[3]["image"], sample["image"])
    random.seed(1)
    assert np.array_equal(table[3]["image"], sample["image"])


def test_a_bad_row_is_named_and_follows_on_error(columns):
    frame = pd.DataFrame(columns).astype({"path": object, "label": float})
    frame.loc[1, "label"], frame.loc[2, "path"] = np.nan, None
    frame.loc[3, "path"], frame.loc[4, "path"] = "absent.jpg", b"<html>"
    table = sources.Table(frame, FIELDS)
    for index, message in {
        1: "sample 1, column 'label': it has no value",
        2: "sample 2, column 'path': it has no value",
        3: 'sample 3, "absent.jpg": .*No such file',
        4: "sample 4, column 'path': its content is not",
    }.items():
        with pytest.raises(feedline.SampleError, match=message):
            table[index]
    with pytest.raises(feedline.SampleError, match=r"sample 1, .* remove the row"):
        epoch(table)
    kept = next(iter(feedline.Loader(table, 8, on_error="skip")))
    whole = next(iter(feedline.Loader(sources.Table(columns, FIELDS), 8)))
    assert all(np.array_equal(kept[name], whole[name][[0, 5, 6, 7]]) for name in FIELDS)
    replaced = next(iter(feedline.Loader(table, 8, on_error="replace")))["label"].tolist()
    assert len(replaced) == 8
    assert not {1, 2, 3, 4} & set(replaced)


def test_views_of_different_sizes_name_their_files(paths):
    fields = {"fixed": decode.Image("a", AUGMENT), "free": decode.Image("b")}
    with pytest.raises(feedline.Error, match=f"different sizes.*{paths[2]}.*{paths[3]}"):
        epoch(sources.Table({"a": paths[:2], "b": paths[2:4]}, fields))


def test_a_file_of_any_column_that_is_rewritten_between_epochs_is_read_anew(paths, tmp_path):
    path = tmp_path / "mask.png"
    fields = {"image": decode.Image("a", AUGMENT), "mask": decode.Image("b")}
    with feedline.Loader(sources.Table({"a": paths, "b": [path] * 24}, fields), 8) as loader:
        for level in range(3):
            Image.new("L", (2, 2), level).save(path)
            assert [batch["mask"].max() for batch in loader] == [level] * 3


def table_of(cells, decoder):
    return sources.Table({"x": cells}, {"x": decoder("x")})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sources.Table("labels.csv"), "columns must be a dict of sequences"),
        (lambda: sources.Table({}), "not empty"),
        (lambda: sources.Table({"a": [1], "b": [1, 2]}), "equally long.*'a': 1, 'b': 2"),
        (lambda: sources.Table({"a": "x.jpg"}), "column 'a' must be a sequence"),
        (lambda: sources.Table(pd.DataFrame([[1, 2]], columns=["a", "a"])), "several columns"),
        (lambda: sources.Table({"a": [1]}, {"a": decode.Int("b")}), r"no column 'b'.*\['a'\]"),
        (lambda: sources.Table({"a": [1]}, {"a": decode.Int}), "must map names to decoders"),
        (lambda: sources.Table({"a": [1]}, [decode.Int("a")]), "fields must be a dict"),
        (lambda: sources.Table({"a": [1]}, transform=AUGMENT), "transform must be callable"),
        (lambda: table_of([0, "cat"], decode.Int), "row 1 of column 'x' .*'cat'.*labels.map"),
        (lambda: table_of([1.5], decode.Int), "must be an integer, got 1.5"),
        (lambda: table_of([math.inf], decode.Int), "must be an integer, got inf"),
        (lambda: table_of(["1e999999999"], decode.Int), "must be an integer"),
        (lambda: table_of([2**63], decode.Int), "must be from"),
        (lambda: table_of([[1, 2]], decode.Float), r"must be a number, got \[1, 2\]"),
        (lambda: table_of([1e300], decode.Float), "must fit in a float32"),
        (lambda: table_of([17], decode.Image), "must be a path or an image file's bytes, got 17"),
        (lambda: table_of([picture(2, 2)], decode.Image), r"Image\(decode=False\)"),
        (lambda: table_of(["\0a"], decode.Image), "no NUL"),
        (lambda: table_of(["a" * 5000], decode.Image), "under 4096 bytes"),
        (lambda: decode.Image(list(AUGMENT)), "key must be a column's name"),
    ],
)
def test_a_wrong_argument_is_named_with_its_value(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
