"""What was registered with csv, codecs, mimetypes, sqlite3, copyreg and XML holds in workers."""

import codecs
import contextlib
import copy
import copyreg
import csv
import fractions
import logging
import mimetypes
import shutil
import sqlite3
import urllib.parse
import xml.etree.ElementTree as ET

from torch.utils.data import DataLoader, Dataset


def find_codec(name):
    return codecs.lookup("cp1251") if name == "archive" else None


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        with contextlib.closing(
            sqlite3.connect(":memory:", detect_types=sqlite3.PARSE_COLNAMES)
        ) as db:
            [(ratio,)] = db.execute('select ? as "r [ratio]"', [fractions.Fraction(1, 3)])
        return {
            "dialect": next(csv.reader(["a|b"], "pipes")),
            "limit": len(next(csv.reader(["x" * 200_000]))[0]),
            "codec": b"\xe0".decode("archive"),
            "errors": b"a\xff".decode("utf-8", "star"),
            "mime": mimetypes.guess_type("a.shard")[0],
            "sqlite": ratio,
            "copyreg": copy.deepcopy(memoryview(b"ab")),
            "xml": ET.tostring(ET.Element("{urn:labels}box")),
            "level": logging.getLevelName(25),
            "url": urllib.parse.urljoin("lake://a/b/c", "d"),
            "unpack": [it[0] for it in shutil.get_unpack_formats()],
        }


if __name__ == "__main__":
    csv.register_dialect("pipes", delimiter="|")
    csv.field_size_limit(1 << 20)
    codecs.register(find_codec)
    codecs.register_error("star", lambda error: ("*", error.end))
    mimetypes.add_type("application/x-shard", ".shard")
    sqlite3.register_adapter(fractions.Fraction, str)
    sqlite3.register_converter("ratio", lambda raw: fractions.Fraction(raw.decode()))
    copyreg.pickle(memoryview, lambda it: (bytes, (it.tobytes(),)))
    ET.register_namespace("labels", "urn:labels")
    logging.addLevelName(25, "NOTICE")
    urllib.parse.uses_relative.append("lake")
    urllib.parse.uses_netloc.append("lake")
    shutil.register_unpack_format("shard", [".shard"], shutil.copy)
    seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
    wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
