import datetime
import decimal
import pickle
import random
import sys
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from feedline._errors import JobError
from feedline._records import damage
from feedline._records.parquet import ParquetFiles
from feedline._storage import Storage, StorageError
from shards import index_cache, read_all, take_all, write, write_parquet  # noqa: F401

ROWS = [
    {"image": {"bytes": random.Random(it).randbytes(3000), "path": None}, "label": it}
    for it in range(40)
]


@pytest.fixture
def path(tmp_path):
    return write_parquet(tmp_path / "a.parquet", ROWS, 10, write_page_checksum=True)


@pytest.fixture
def requests(monkeypatch):
    asked, read, read_many = [], Storage.read, Storage.read_many
    monkeypatch.setattr(Storage, "read", lambda self, *it: asked.append(it) or read(self, *it))
    monkeypatch.setattr(
        Storage, "read_many", lambda self, it: asked.extend(it) or read_many(self, it)
    )
    return asked


def test_rows_are_what_pyarrow_reads(tmp_path):
    words = pa.array(["a", None, "b"]).dictionary_encode()
    moment = datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)
    table = pa.table(
        {
            "word": words,
            "words": pa.ListArray.from_arrays([0, 2, 2, 3], words),
            "boxed": pa.StructArray.from_arrays([words], ["word"]),
            "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
            "pair": pa.array([[1, 2]] * 3, pa.list_(pa.float32(), 2)),
            "large": pa.array([b"1", b"", None], pa.large_binary()),
            "moment": pa.array([moment] * 3, pa.timestamp("us", "+02:00")),
            "span": [datetime.timedelta(seconds=3)] * 3,
            "price": [decimal.Decimal("1.25")] * 3,
            "id": pa.array([uuid.UUID(int=5).bytes] * 3, pa.binary(16)),
            "nothing": [None] * 3,
        }
    )
    path = write_parquet(tmp_path / "a.parquet", pa.concat_tables([table] * 900), 2500)
    files = ParquetFiles(Storage(), path, None)
    for block_records in (700, 2700):
        assert repr(read_all(files, block_records)) == repr(pq.read_table(path).to_pylist())


def test_spans_are_row_groups_whatever_the_keys(tmp_path, path):
    empty = write_parquet(tmp_path / "0.parquet", pa.Table.from_pylist(ROWS)[:0])
    whole, labels = (ParquetFiles(Storage(), [empty, path], it) for it in (None, ["label"]))
    assert whole.spans(False).starts.tolist() == [0, 10, 20, 30, 40]
    assert whole.spans(False).sizes.tolist() == labels.spans(False).sizes.tolist()
    assert whole.spans(False).sizes.min() > 30_000
    assert not whole.spans(False).is_divisible
    assert whole.describe(12) == f"row 12 of {str(path)!r}"
    assert read_all(whole) == ROWS


def test_only_wanted_columns_are_fetched_and_a_footer_once(path, requests):
    ParquetFiles(Storage(), path, None)
    assert len(requests) == 1
    requests.clear()
    files = ParquetFiles(Storage(), path, ["class;label"])
    assert not requests
    assert read_all(files, 10) == [{"label": it} for it in range(40)]
    assert len(requests) == 1 + 4
    assert sum(stop - start for _, start, stop in requests[1:]) < 2000
    requests.clear()
    assert read_all(ParquetFiles(Storage(), path, None), 40) == ROWS
    assert len(requests) == 1 + 1


def test_files_may_differ_in_their_columns(tmp_path):
    write_parquet(tmp_path / "0.parquet", [{"a": 1, "b": "x"}])
    write_parquet(tmp_path / "1.parquet", [{"b": 2.5}])
    write_parquet(tmp_path / "2.parquet", [{"c": {"d": 1}, "c.d": 2}])
    assert read_all(ParquetFiles(Storage(), tmp_path, ["a", "b"])) == [
        {"a": 1, "b": "x"},
        {"b": 2.5},
        {},
    ]
    assert read_all(ParquetFiles(Storage(), tmp_path, ["c.d"])) == [{}, {}, {"c.d": 2}]
    with pytest.raises(ValueError, match=r"column 'e'; they have \['a', 'b', 'c', 'c.d'\]"):
        ParquetFiles(Storage(), tmp_path, ["a", "e"])


def test_hive_folders_give_the_columns_that_are_asked_for(tmp_path):
    table = pa.table({"x": [1, 2, 3], "label": [7, 8, None], "place": ["a b/c", "d", "d"]})
    pq.write_to_dataset(table, tmp_path, ["label", "place"])
    assert read_all(ParquetFiles(Storage(), tmp_path, table.column_names)) == table.to_pylist()
    assert read_all(ParquetFiles(Storage(), tmp_path, ["label"]))[0] == {"label": 7}


def test_lists_of_numbers_come_as_arrays_unless_ragged_or_with_nulls(tmp_path):
    cells = [[[1, 2], [3, 4]], [[5], [6], [7]], [[1], [2, 3]], [[1, None]], [None], [], None]
    table = pa.table(
        {
            "nested": pa.array(cells, pa.list_(pa.large_list(pa.uint16()))),
            "fixed": pa.array([[[it, 1]] for it in range(7)], pa.list_(pa.list_(pa.float32(), 2))),
            "flat": pa.array([list(range(it)) for it in range(7)], pa.list_(pa.int8())),
        }
    )
    files = ParquetFiles(Storage(), write_parquet(tmp_path / "a.pq", table), table.column_names)
    records = take_all(files, files.read_block(0, 7), 7)
    dtypes = {"nested": np.uint16, "fixed": np.float32, "flat": np.int8}
    for row, (record, expected) in enumerate(zip(records, table.to_pylist(), strict=True)):
        for name, value in record.items():
            if name != "nested" or row < 2:
                assert value.dtype == dtypes[name]
                assert value.flags.writeable
                value = value.tolist()
            assert value == expected[name]


def test_a_corrupt_page_spoils_only_its_row_group(path):
    content = bytearray(path.read_bytes())
    content[content.index(ROWS[15]["image"]["bytes"][1000:1020])] ^= 1
    records = read_all(ParquetFiles(Storage(), write(path, content), None))
    assert records[:10] + records[20:] == ROWS[:10] + ROWS[20:]
    assert all("row group 1 is corrupt" in record for record in records[10:20])


def test_a_value_that_python_cannot_hold_spoils_only_its_row(tmp_path):
    text = pa.array([b"fine", b"\xff", b"fine"]).view(pa.string())
    table = pa.table({"text": text, "time": pa.array([0, 0, 2**62], pa.timestamp("us"))})
    files = ParquetFiles(Storage(), write_parquet(tmp_path / "a.parquet", table), None)
    first, second, third = read_all(files)
    assert first["text"] == "fine"
    assert "column 'text'" in second
    assert "column 'time'" in third


@pytest.mark.parametrize("kept", [0, 3, 50_000, -1])
def test_a_truncated_file_is_one_damaged_record(tmp_path, path, kept):
    write(tmp_path / "0.parquet", path.read_bytes()[:kept])
    first, *others = read_all(ParquetFiles(Storage(), tmp_path, None))
    assert "truncated" in first
    assert others == ROWS


def test_changed_bytes_give_rows_or_damage(tmp_path):
    rows = [{"a": it, "b": [str(it)] * 2, "c": {"d": it / 2}} for it in range(20)]
    original = write_parquet(tmp_path / "a.parquet", rows, 10).read_bytes()
    draws, damaged = random.Random(0), 0
    for number in range(300):
        content = bytearray(original)
        content[draws.randrange(4, len(content) - 4)] = draws.randrange(256)
        files = ParquetFiles(Storage(), write(tmp_path / f"{number}.parquet", content), None)
        records = read_all(files, 20)
        is_damaged = any(isinstance(record, str) for record in records)
        assert is_damaged or len(records) == 20
        damaged += is_damaged
    assert damaged > 30


def test_another_kind_of_file_is_refused_at_once(tmp_path):
    pointer = write(tmp_path / "a.parquet", b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(JobError, match=r"not a Parquet file: .*git lfs pull"):
        ParquetFiles(Storage(), pointer, None)


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_a_row_group_past_the_limit_is_an_error(tmp_path, monkeypatch, use_dictionary):
    rows = [{"a": "x" * 1000}] * 5000
    path = write_parquet(tmp_path / "a.parquet", rows, use_dictionary=use_dictionary)
    monkeypatch.setattr(damage, "MOST_BLOCK_BYTES", 2**21)
    with pytest.raises(JobError, match=r"limit of 2,097,152 bytes; .* smaller row groups"):
        ParquetFiles(Storage(), path, None).read_block(0, 5000)


def test_an_extension_type_runs_no_code(tmp_path):
    calls = []

    class Tensor(pa.ExtensionType):
        def __init__(self):
            super().__init__(pa.duration("s"), "tests.tensor")

        def __arrow_ext_serialize__(self):
            return b"might be a pickle"

        @classmethod
        def __arrow_ext_deserialize__(cls, storage, stored):
            calls.append(stored)
            return cls()

    cells = pa.ExtensionArray.from_storage(Tensor(), pa.array([5], pa.duration("s")))
    path = write_parquet(tmp_path / "a.parquet", pa.table({"a": cells}))
    pa.register_extension_type(Tensor())
    try:
        calls.clear()
        records = read_all(ParquetFiles(Storage(), path, None))
        assert records == [{"a": datetime.timedelta(seconds=5)}]
        assert not calls
        pq.read_table(path)
        assert calls
    finally:
        pa.unregister_extension_type("tests.tensor")


def test_a_file_that_has_changed_is_no_damage(path):
    files = ParquetFiles(Storage(), path, None)
    files.read_block(0, 10)
    write_parquet(path, ROWS[:30], 10)
    with pytest.raises(StorageError):
        files.read_block(10, 10)


def test_reading_leaves_the_pickle_unchanged(path):
    files = ParquetFiles(Storage(), path, None)
    before = pickle.dumps(files)
    assert read_all(files) == ROWS
    assert pickle.dumps(files) == before
    assert read_all(pickle.loads(before)) == ROWS


def test_missing_pyarrow_names_the_extra(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(JobError, match=r"feedline\[parquet\]"):
        ParquetFiles(Storage(), path, None)
