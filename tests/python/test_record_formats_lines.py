import json
import random
import sys

import pytest

from feedline._errors import JobError
from feedline._records import compression, tape
from feedline._records.lines import LineFiles
from feedline._storage import Storage
from shards import (
    COMPRESSIONS,
    compress,
    index_cache,  # noqa: F401
    read_all,
    tar_bytes,
    write,
    write_lines,
)

RECORDS = [{"text": f"é \u2028 \x85 {number}", "label": number} for number in range(5)]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
CLEAN = "\n".join(LINES) + "\n"


@pytest.fixture
def open_lines(tmp_path):
    paths = (tmp_path / f"{number}.jsonl" for number in range(10**6))
    return lambda content, keys=None: LineFiles(Storage(), write(next(paths), content), keys)


@pytest.mark.parametrize("name", [None, *COMPRESSIONS])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN[:-1],
        "\ufeff" + CLEAN,
        "\ufeff\r\n" + CLEAN.replace("\n", "\r\n"),
        "\n \n" + CLEAN.replace("\n", " \n\t\r\n\n  "),
        "".join(f"\ufeff{line}\n" for line in LINES),
    ],
    ids=["clean", "unfinished", "marked", "crlf", "blanks", "joined"],
)
def test_lines_as_people_save_them_read_like_a_clean_file(open_lines, text, name):
    assert read_all(open_lines(compress(text.encode(), name))) == RECORDS


def test_only_wanted_keys_are_given(open_lines):
    records = read_all(open_lines(CLEAN.encode(), ["class;label", "absent"]))
    assert records == [{"label": number} for number in range(5)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a": 1,, "b": 2}', "column 9, near"),
        (b'{"a": "cut', "Unterminated string"),
        (b'{"a": "caf\xe9"}', "not UTF-8"),
        (b"[1, 2]", "an array, not a JSON object"),
        (b"null", "null, not a JSON object"),
        (b'{"a": ' + b"[" * 100_000, "JSON"),
        (b'{"a": ' + b"1" * 5000 + b"}", "cannot be parsed"),
    ],
    ids=range(7),
)
def test_a_bad_line_spoils_only_itself(open_lines, line, cause):
    before = b"" if len(line) > 2**16 else line + b"\n"
    records = read_all(open_lines(before + CLEAN.encode() + line))
    assert [record for record in records if isinstance(record, dict)] == RECORDS
    assert cause in records[-1]


@pytest.mark.parametrize("chunk_bytes", [1, 7, 4096])
def test_a_record_is_described_by_its_line(open_lines, monkeypatch, chunk_bytes):
    monkeypatch.setattr(tape, "_CHUNK_BYTES", chunk_bytes)
    draws = random.Random(chunk_bytes)
    lines = [
        draws.choice(["", " \r", f'{{"line": {number}}}', f'  {{"line": {number}}}'])
        for number in range(1, 900)
    ]
    files = open_lines("\n".join(lines).encode())
    records = read_all(files)
    assert records == [json.loads(line) for line in lines if line.strip()]
    for index, record in enumerate(records):
        exact = f"line {record['line']} of "
        rough = f"line {index + 1} (not counting blank ones) of "
        assert files.describe(index).startswith(exact if index < 60 else (exact, rough))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(RECORDS).encode(), "one JSON array"),
        (json.dumps(RECORDS * 2000).encode(), "one JSON array"),
        (json.dumps(RECORDS, indent=2).encode(), "one JSON array"),
        (("[\n" + ",\n".join(LINES) + "\n]\n").encode(), "one JSON array"),
        ("\n".join(json.dumps(it, indent=2) for it in RECORDS).encode(), "span several lines"),
        (json.dumps(RECORDS[0], indent=0).encode(), "span several lines"),
        (CLEAN.replace("\n", "\r").encode(), "CR alone"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (CLEAN.encode("utf-16-le"), "UTF-16"),
        (CLEAN.encode("utf-16-be"), "UTF-16"),
        (CLEAN.encode("utf-32"), "UTF-32"),
        (b"text,label\na,1\n", "must be an object, and it starts with b'text,label'"),
        (b"<html>\n<body>404</body>", "HTML"),
        (tar_bytes([("a.jsonl", CLEAN.encode())]), "sources.Tar"),
    ],
    ids=range(14),
)
def test_another_kind_of_file_is_refused_at_once(open_lines, content, cause):
    with pytest.raises(JobError, match=f"0.jsonl' is not JSON Lines: .*{cause}"):
        open_lines(content)


@pytest.mark.parametrize("name", COMPRESSIONS)
def test_damage_in_a_large_compressed_file_is_met_at_the_same_record_by_index_and_stream(
    open_lines, name
):
    draws = random.Random(0)
    lines = [b'{"a": "%s"}\n' % draws.randbytes(100).hex().encode() for _ in range(4000)]
    halves = [compress(b"".join(half), name) for half in (lines[:2000], lines[2000:])]
    assert len(halves[1]) > 2 * compression.INPUT_BYTES
    *sound, last = read_all(open_lines(halves[0] + halves[1][:-70_000]), 300)
    assert sound == [json.loads(line) for line in lines[: max(len(sound), 2000)]]
    assert "truncated" in last
    records = read_all(open_lines(halves[0] + halves[1][:-70_000] + b"\xff" * 70_000), 300)
    assert records[:2000] == sound[:2000]
    assert f"its {name} data" in records[-1] or f"file's {name} data" in records[-1]


def test_a_folder_gives_json_files_only_if_it_has_no_others(tmp_path):
    write_lines(tmp_path / "a.json", RECORDS[:2])
    assert len(LineFiles(Storage(), tmp_path, None)) == 2
    write_lines(tmp_path / "b.jsonl", RECORDS)
    write_lines(tmp_path / "c.json.gz", RECORDS, "gzip")
    assert len(LineFiles(Storage(), tmp_path, None)) == 10


def test_missing_zstd_names_the_extra(open_lines, monkeypatch):
    content = compress(CLEAN.encode(), "zstd")
    for package in ("backports", "compression"):
        monkeypatch.setitem(sys.modules, f"{package}.zstd", None)
    with pytest.raises(JobError, match=r"feedline\[zstd\]"):
        open_lines(content)
