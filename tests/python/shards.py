"""Writes small tar, JSON Lines and Parquet files, and reads them back by every route."""

import bz2
import gzip
import importlib
import io
import json
import lzma
import sys
import tarfile
from pathlib import Path

import pytest

COMPRESSIONS = ("gzip", "zstd", "bzip2", "xz")


@pytest.fixture(autouse=True)
def index_cache(tmp_path_factory, monkeypatch):
    """A test file that imports this keeps its indexes out of the user's cache folder."""
    home = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home / "feedline" / "indexes"


def compress(content, compression):
    if compression == "zstd":
        package = "compression" if sys.version_info >= (3, 14) else "backports"
        return importlib.import_module(f"{package}.zstd").compress(content)
    return {None: bytes, "gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress}[
        compression
    ](content)


def write(path, content, compression=None):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(compress(content, compression))
    return path


def tar_bytes(members, format=tarfile.PAX_FORMAT, **options):
    """`members` are (name, bytes) pairs, or TarInfos without data."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=format, **options) as tar:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                tar.addfile(member)
                continue
            info = tarfile.TarInfo(member[0])
            # A fraction of a second gives each member a PAX header, as in WebDataset's shards.
            info.size, info.mtime = len(member[1]), 1700000000.5
            tar.addfile(info, io.BytesIO(member[1]))
    return output.getvalue()


def members_of(records):
    """A record maps extensions to bytes, or to what str() writes. "__key__" is optional."""
    for number, record in enumerate(records):
        key = record.get("__key__", f"{number:06d}")
        for field, value in record.items():
            if field != "__key__":
                yield f"{key}.{field}", value if isinstance(value, bytes) else str(value).encode()


def write_tar(path, records, compression=None, format=tarfile.PAX_FORMAT):
    return write(path, tar_bytes(members_of(records), format), compression)


def write_lines(path, records, compression=None):
    text = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    return write(path, text.encode(), compression)


def write_parquet(path, records, row_group_size=None, **options):
    """`records` is a list of dicts, or an Arrow table."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = records if isinstance(records, pa.Table) else pa.Table.from_pylist(list(records))
    pq.write_table(table, path, row_group_size=row_group_size, **options)
    return path


def take_all(files, parts, count):
    """It fails if anything still views the block afterwards."""
    block = bytearray(b"".join(parts))
    with memoryview(block) as view:
        records = files.take(view, range(count))
    block.clear()
    return records


def read_all(files, block_records=7):
    """The records of a RecordFiles, with the text of each Damage. All routes must agree."""
    records = []
    for file in range(len(files.files)):
        start, stop = files.starts[file : file + 2].tolist()
        routes = []
        readers = [] if files.access(file) == "forward" else [files]
        if files.access(file) != "blocks":
            readers.append(files.open_stream(file))
        for reader in readers:
            routes.append([])
            for first in range(start, stop, block_records):
                count = min(block_records, stop - first)
                routes[-1] += take_all(files, reader.read_block(first, count), count)
        if files.access(file) == "records":
            routes.append(files.read_records(range(start, stop)))
        routes = [[r if isinstance(r, dict) else str(r) for r in route] for route in routes]
        assert all(route == routes[0] for route in routes[1:])
        records += routes[0]
    return records
