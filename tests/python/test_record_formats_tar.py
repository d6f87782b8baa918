import gzip
import io
import pickle
import random
import tarfile

import pytest

from feedline._errors import JobError
from feedline._records import compression, damage, serial_block, tar_headers
from feedline._records.tar import TarFiles
from feedline._storage import Storage
from shards import (
    COMPRESSIONS,
    compress,
    index_cache,  # noqa: F401
    members_of,
    read_all,
    tar_bytes,
    write,
    write_parquet,
    write_tar,
)

RECORDS = [
    {"__key__": f"k{number}", "bin": random.Random(number).randbytes(700), "cls": b"%d" % number}
    for number in range(12)
]
RECORD_BYTES = 2 * 1536 + 1024 + 512
WHOLE = tar_bytes(members_of(RECORDS))


@pytest.fixture
def read(tmp_path):
    paths = (tmp_path / f"{number}.tar" for number in range(10**6))
    return lambda content, keys=None: read_all(
        TarFiles(Storage(), write(next(paths), content), keys)
    )


def special(name, kind, **facts):
    info = tarfile.TarInfo(name)
    for fact, value in {"type": kind, **facts}.items():
        setattr(info, fact, value)
    return info


def header(name, size, kind=tarfile.REGTYPE):
    return special(name, kind, size=size).tobuf(tarfile.GNU_FORMAT)


def with_checksum(block, signed=False):
    block = bytearray(block[:148] + b" " * 8 + block[156:512])
    block[148:156] = b"%06o\0 " % sum(memoryview(block).cast("b" if signed else "B"))
    return bytes(block)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_group_as_webdataset_groups_them(read, format):
    iterators = pytest.importorskip("webdataset.tariterators")
    deep = "/".join(["folder.with.dots" * 2] * 4)
    members = [
        special("d", tarfile.DIRTYPE),
        ("d/a.seg.PNG", b"1"),
        ("README", b"no dot"),
        special("d/a.link", tarfile.SYMTYPE, linkname="a.seg.PNG"),
        special("d/a.hard", tarfile.LNKTYPE, linkname="d/a.seg.PNG"),
        special("d/a.pipe", tarfile.FIFOTYPE),
        ("d/a.cls", b""),
        ("./b.txt", b"2" * 512),
        ("__meta__/b.json", b"{}"),
        ("__b.x__", b""),
        (f"{deep}/c.txt", b"3"),
        (f"{deep}/c.JSON", b"4"),
        ("größe/ключ.TXT", b"5" * 513),
        ("d/a.txt", b"not a neighbour"),
        ("line\nbreak.txt", b"6"),
    ]
    content = tar_bytes(members, format, pax_headers={"comment": "for all members"})
    stream = iterators.tar_file_expander([{"url": "", "stream": io.BytesIO(content)}])
    expected = [
        {key: value for key, value in record.items() if key not in ("__url__", "__local_path__")}
        for record in iterators.group_by_keys(stream)
    ]
    assert len(expected) == 6
    assert read(content) == expected


def test_dotfiles_do_not_split_a_record(read):
    members = [("d/._a.jpg", b"x"), ("d/a.jpg", b"1"), ("d/._a.cls", b"x"), ("d/a.cls", b"2")]
    assert read(tar_bytes([*members, (".DS_Store", b"x")])) == [
        {"__key__": "d/a", "jpg": b"1", "cls": b"2"}
    ]


def test_only_wanted_fields_are_given(read):
    assert read(WHOLE, ["png;cls", "absent"]) == [{"cls": it["cls"]} for it in RECORDS]
    assert read(WHOLE, ["__key__"]) == [{"__key__": it["__key__"]} for it in RECORDS]


def test_a_repeated_field_spoils_only_its_record(read):
    first, second = read(tar_bytes([("a.jpg", b"1"), ("a.JPG", b"2"), ("b.jpg", b"3")]))
    assert first == "member 'a.JPG' repeats the field 'jpg'"
    assert second == {"__key__": "b", "jpg": b"3"}


def test_records_never_span_files_or_joined_archives(tmp_path, read):
    one, other = tar_bytes([("a.x", b"1")]), tar_bytes([("a.y", b"2")])
    expected = [{"__key__": "a", "x": b"1"}, {"__key__": "a", "y": b"2"}]
    paths = [write(tmp_path / "one.tar", one), write(tmp_path / "other.tar", other)]
    assert read_all(TarFiles(Storage(), paths, None)) == expected
    assert read(one + other) == expected


def test_unusual_headers_are_read(read):
    plain = header("a.x", 3)
    binary = with_checksum(plain[:124] + b"\x80" + (3).to_bytes(11) + plain[136:])
    signed = with_checksum(header("é.x", 3), signed=True)
    version_7 = with_checksum(header("c.x", 3)[:156] + bytes(356))
    sized = special("d.x", tarfile.REGTYPE, pax_headers={"size": "3"}).tobuf()
    data = b"abc".ljust(512, b"\0")
    records = read(b"".join(it + data for it in (binary, signed, version_7, sized)) + bytes(1024))
    assert records == [{"__key__": key, "x": b"abc"} for key in "aécd"]


def test_a_sparse_member_is_not_taken_for_its_content(read):
    (record,) = read(header("a.npy", 0, tarfile.GNUTYPE_SPARSE) + bytes(1024))
    assert "'a.npy' is sparse" in record


@pytest.mark.parametrize("name", COMPRESSIONS)
def test_compression_is_told_by_content_and_may_have_several_frames(tmp_path, name):
    content = compress(WHOLE[:5000], name) + compress(b"", name) + compress(WHOLE[5000:], name)
    files = TarFiles(Storage(), write(tmp_path / "a.tar", content + bytes(8)), None)
    assert read_all(files) == RECORDS
    assert files.access(0) == "forward"
    assert files.spans(False).sizes.tolist() == [len(WHOLE)]
    assert files.spans(False).is_forward


def test_a_name_that_looks_like_compression_is_a_name(read):
    content = tar_bytes([("BZh9.txt", b"1")], tarfile.USTAR_FORMAT)
    assert read(content) == [{"__key__": "BZh9", "txt": b"1"}]


@pytest.mark.parametrize("name", COMPRESSIONS)
def test_a_truncated_compressed_file_ends_in_damage(read, name):
    content = compress(WHOLE[: 6 * RECORD_BYTES], name) + compress(WHOLE[6 * RECORD_BYTES :], name)
    for lost in (1, 9, 2000):
        *sound, last = read(content[:-lost])
        assert sound == RECORDS[: max(len(sound), 6)]
        assert "truncated" in last
    *sound, last = read(content + b"trailing rubbish, and more of it")
    assert sound == RECORDS
    assert "corrupt" in last


def test_a_wrong_checksum_of_compressed_data_is_damage(read):
    content = bytearray(gzip.compress(WHOLE))
    content[-6] ^= 1
    assert "gzip data is corrupt" in read(content)[-1]


def test_a_cut_is_never_silent(read, caplog):
    start = 3 * RECORD_BYTES
    for cut in range(start, start + RECORD_BYTES, 128):
        caplog.clear()
        records = read(WHOLE[:cut])
        assert records[:3] == RECORDS[:3]
        if cut == start:
            assert len(records) == 3
            assert "has no end marker" in caplog.text
        else:
            assert len(records) == 4
            assert "truncated" in records[3]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"x" * 512, "header is corrupt at byte 13,824"),
        (bytes(512), "all zeros"),
        (bytes(2**22 + 2**12), "only zeros"),
        (header("long", 2**21, tarfile.GNUTYPE_LONGNAME), "headers pass the limit"),
        (header("x", 0, tarfile.XHDTYPE) * 2100, "headers pass the limit"),
        (header("n" * 5000 + ".x", 0), "name passes the limit"),
        (header("x", 9, tarfile.XHDTYPE) + b"0 path=a\n".ljust(512, b"\0"), "PAX header"),
        (header("a.x", -512), "corrupt"),
        (header("a.x", 2**60), "truncated"),
    ],
    ids=range(9),
)
def test_what_precedes_a_bad_header_is_read(read, bad, cause):
    *sound, last = read(WHOLE[: 3 * RECORD_BYTES] + bad + WHOLE[3 * RECORD_BYTES :])
    assert sound == RECORDS[:3]
    assert cause in last


def test_changed_bytes_give_damage_or_what_tarfile_reads(read):
    draws = random.Random(0)
    written = [(f"{'n' * 40 * it}{it}.x", b"%d" % it) for it in range(6)]
    original = tar_bytes(written)
    sound = 0
    for _ in range(300):
        content = bytearray(original)
        at = draws.randrange(512, 12288)
        at = at // 512 * 512 + draws.choice([at % 512, at % 32, 124 + at % 33])
        content[at] = draws.choice([draws.randrange(256), *b"01x \0"])
        block = at // 512 * 512
        if draws.random() < 0.5 and content[block + 257 : block + 262] == b"ustar":
            content[block : block + 512] = with_checksum(content[block : block + 512])
        records = read(content)
        if any(isinstance(record, str) for record in records):
            continue
        try:
            with tarfile.open(fileobj=io.BytesIO(content)) as tar:
                members = {it.name: tar.extractfile(it).read() for it in tar if it.isreg()}
        except tarfile.TarError:
            continue
        sound += 1
        found = [
            (f"{record['__key__']}.{field}".lower(), value)
            for record in records
            for field, value in record.items()
            if field != "__key__"
        ]
        by_tarfile = [
            (name.lower(), data)
            for name, data in members.items()
            if name.rpartition("/")[2].find(".") > 0
        ]
        # At a spoilt field that nothing needs, such as a time, tarfile stops without a word.
        assert found in (by_tarfile, written)
    assert sound > 100


def test_random_headers_raise_nothing_but_damage():
    draws = random.Random(1)
    outcomes = set()
    for _ in range(5000):
        content = bytearray(WHOLE[:2048])
        for _ in range(3):
            at = draws.choice([124, 148, 156, 512, 1148, 1180]) + draws.randrange(12)
            content[at] = draws.choice(b"\0\x80\xff-+_ 0179xLg=\n")
        content[:512] = with_checksum(content[:512])
        try:
            _, _, start, size = tar_headers.member_at(content, 0)
            assert start > 0
            assert size >= 0
            outcomes.add("member")
        except damage.Damage:
            outcomes.add("damage")
    assert outcomes == {"member", "damage"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<!DOCTYPE html><html>Sign in" + b" " * 600, "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (gzip.compress(b'{"a": 1}\n' * 100), "sources.JsonLines"),
        (b"Entry not found", "starts with b'Entry not found'"),
    ],
    ids=range(4),
)
def test_another_kind_of_file_is_refused_at_once(read, content, cause):
    with pytest.raises(JobError, match=f"0.tar' is not a tar file: .*{cause}"):
        read(content)


def test_a_parquet_file_is_refused(tmp_path):
    with pytest.raises(JobError, match=r"sources\.Parquet"):
        TarFiles(Storage(), write_parquet(tmp_path / "a.parquet", [{"a": 1}]), None)


def test_empty_files_are_fine_unless_all_are(tmp_path):
    empty = write_tar(tmp_path / "0.tar", [])
    with pytest.raises(ValueError, match=r"no records in .*0\.tar"):
        TarFiles(Storage(), empty, None)
    write_tar(tmp_path / "1.tar", RECORDS)
    write_tar(tmp_path / "2.tgz", [], "gzip")
    write(tmp_path / "notes.txt", b"not a shard")
    files = TarFiles(Storage(), tmp_path, None)
    assert files.starts.tolist() == [0, 0, 12, 12]
    assert files.spans(False).starts.tolist() == [0, 12]
    assert not files.spans(False).is_forward
    assert files.describe(0) == f"record 0 of {str(tmp_path / '1.tar')!r}"


def test_offsets_pass_four_gibibytes_and_huge_records_are_not_read(tmp_path):
    path, huge = tmp_path / "a.tar", 9 * 2**30
    with path.open("wb") as output:
        output.write(WHOLE[: 2 * RECORD_BYTES] + header("huge.bin", huge))
        output.seek(huge, io.SEEK_CUR)
        output.write(WHOLE[2 * RECORD_BYTES :])
    small = write_tar(tmp_path / "b.tar", RECORDS)
    for _ in ("built", "loaded"):
        files = TarFiles(Storage(), [path, small], None)
        records = files.read_records(range(len(files)))
        assert "limit for a record is 1,073,741,824" in str(records.pop(2))
        assert records == RECORDS * 2
        block = memoryview(b"".join(files.read_block(1, 3)))
        assert files.take(block, [2, 0]) == [RECORDS[2], RECORDS[1]]
        assert isinstance(files.take(block, [1])[0], damage.Damage)
    path.unlink()


def test_a_compressed_record_past_the_limit_is_damage(read, monkeypatch):
    monkeypatch.setattr(serial_block, "MOST_RECORD_BYTES", 10_000)
    records = read(gzip.compress(tar_bytes([("a.x", b"1"), ("b.x", bytes(10_000)), ("c.x", b"3")])))
    assert [type(record) for record in records] == [dict, str, dict]


@pytest.mark.parametrize("name", [None, "gzip"])
def test_a_block_past_the_limit_is_an_error(read, monkeypatch, name):
    monkeypatch.setattr(damage, "MOST_BLOCK_BYTES", 10_000)
    with pytest.raises(JobError, match="more than the limit of 10,000 bytes"):
        read(compress(WHOLE, name))


def test_a_bomb_is_refused(read):
    zeros = compress(bytes(2**24), "zstd")
    with pytest.raises(JobError, match=f"more than {compression.MOST_RATIO} times"):
        read(compress(header("a.x", 2**36), "zstd") + zeros * 2**12)


def test_a_huge_window_is_refused(read):
    with pytest.raises(JobError, match="zstd window of more than"):
        read(b"\x28\xb5\x2f\xfd\x00" + bytes([21 << 3]) + b"\x09\0\0a")


def test_a_stream_skips_and_starts_again(tmp_path):
    paths = [write_tar(tmp_path / f"{it}.tar", RECORDS, "gzip") for it in range(2)]
    files = pickle.loads(pickle.dumps(TarFiles(Storage(), paths, None)))
    stream = files.open_stream(1)
    for first in (5, 9, 0, 2, 2):
        block = memoryview(b"".join(stream.read_block(12 + first, 2)))
        assert files.take(block, [1, 0]) == [RECORDS[first + 1], RECORDS[first]]


def test_neighbouring_records_share_a_request_and_little_is_wasted(tmp_path, monkeypatch):
    files = TarFiles(Storage(), write(tmp_path / "a.tar", WHOLE), None)
    asked, read_many = [], files.storage.read_many
    monkeypatch.setattr(files.storage, "read_many", lambda it: asked.append(it) or read_many(it))
    indices = [11, 3, 0, 1, 3, 4]
    assert files.read_records(indices) == [RECORDS[it] for it in indices]
    (ranges,) = asked
    assert [(start / RECORD_BYTES, stop / RECORD_BYTES) for _, start, stop in ranges] == [
        (0, 5),
        (11, 12),
    ]
