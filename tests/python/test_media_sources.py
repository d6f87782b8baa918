"""Audio and video as fields of the sources. The readers' own tests are beside this file."""

import gzip
import io
import os
import random
import subprocess
import sys
import wave

import av
import numpy as np
import pytest
import torch

import feedline
import feedline.torch
from feedline import decode, ops, sources
from feedline._media.content import RemoteContent
from films import Whole, film
from records import jpeg
from shards import index_cache, write, write_lines, write_parquet, write_tar  # noqa: F401
from store_proxy import proxy  # noqa: F401
from store_s3 import s3  # noqa: F401
from store_web import one_in, open_web

# ruff: noqa: F811

RATE = 8000
NORMALIZE = ops.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.25))
CROP = [ops.RandomResizedCrop(32), ops.RandomHorizontalFlip()]
STILL = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


def noise(length, channels=1):
    return np.random.default_rng(length).integers(-(2**15), 2**15, (channels, length), np.int16)


LONG = noise(3_000_000)


def wav(samples):
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((len(samples), 2, RATE, 0, "NONE", ""))
        writer.writeframes(samples.T.tobytes())
    return file.getvalue()


def start_of(window, samples):
    """Where in the noise the window lies. It must lie somewhere."""
    stored = np.round(window * 2**15).astype(np.int16).tobytes()
    return samples.tobytes().index(stored) // 2


def batches(source, batch_size=4, **options):
    with feedline.Loader(source, batch_size, **{"num_workers": 0, **options}) as loader:
        return list(loader)


def as_bytes(batches):
    return [
        {name: (it.dtype, it.shape, it.tobytes()) for name, it in batch.items()}
        for batch in batches
    ]


def audio_table(lengths, transform=None, channels=None, **options):
    stored = [wav(noise(*it)) for it in zip(lengths, channels or [1] * len(lengths), strict=True)]
    fields = {"audio": decode.Audio("wav", RATE, **options)}
    return sources.Table({"wav": stored}, fields, transform=transform)


@pytest.fixture(scope="module")
def movie():
    return film(count=40)


def holding(kind, folder, contents, fields, web):
    """A source whose key "x" has the contents, in one of the ways that people store them."""
    names = [write(folder / f"{number} é.bin", it).name for number, it in enumerate(contents)]
    match kind:
        case "bytes":
            return sources.Table({"x": contents}, fields)
        case "paths":
            return sources.Table({"x": [folder / it for it in names]}, fields)
        case "urls":
            urls = [f"{web.endpoint}/{number}%20%C3%A9.bin" for number in range(len(names))]
            return sources.Table({"x": urls}, fields)
        case "tar" | "gzip":
            rows = [{"x": it} for it in contents]
            return sources.Tar(
                write_tar(folder / "a", rows, None if kind == "tar" else kind), fields
            )
        case "parquet":
            rows = [{"x": {"bytes": it, "path": "elsewhere.wav"}} for it in contents]
            return sources.Parquet(write_parquet(folder / "a", rows), fields)
        case "lines" | "remote lines":
            path = write_lines(folder / "a", [{"x": it} for it in names])
            return sources.JsonLines(path if kind == "lines" else f"{web.endpoint}/a", fields)


KINDS = ["bytes", "paths", "urls", "tar", "gzip", "parquet", "lines", "remote lines"]


@pytest.fixture
def web(tmp_path):
    with open_web(tmp_path) as server:
        yield server


@pytest.mark.parametrize("kind", KINDS)
def test_every_source_gives_padded_audio_and_its_lengths(tmp_path, web, kind):
    lengths = [700, 200_000, 1]  # The second is read in parts.
    fields = {"audio": decode.Audio("x", RATE), "part": decode.Audio("x", RATE, seconds=0.1)}
    [batch] = batches(holding(kind, tmp_path, [wav(noise(it)) for it in lengths], fields, web))
    assert list(batch) == ["audio", "audio_length", "part", "part_length"]
    assert (batch["audio"].dtype, batch["audio_length"].dtype) == (np.float32, np.int64)
    assert (batch["audio"].shape, batch["part"].shape) == ((3, 200_000), (3, 800))
    assert batch["audio_length"].tolist() == lengths
    assert batch["part_length"].tolist() == [700, 800, 1]
    for row, length in enumerate(lengths):
        assert np.array_equal(batch["audio"][row, :length], noise(length)[0] / 2**15)
        assert not batch["audio"][row, length:].any()
        assert not batch["part"][row, length:].any()
        start_of(batch["part"][row, :length], noise(length))


@pytest.mark.parametrize("kind", KINDS)
def test_every_source_gives_clips_and_repeats_a_short_ones_last_frame(tmp_path, web, movie, kind):
    contents = [movie, film(count=5)]
    fields = {
        "clip": decode.Video("x", 8, fps=15, start="center"),
        "spread": decode.Video("x", 6, start="center", layout="CHW"),
    }
    [batch] = batches(holding(kind, tmp_path, contents, fields, web))
    assert (batch["clip_length"].tolist(), batch["spread_length"].tolist()) == ([8, 3], [6, 5])
    for row, whole in enumerate(map(Whole, contents)):
        assert np.array_equal(batch["clip"][row], whole.clip(8, 15, 0.5)[0])
        assert np.array_equal(
            batch["spread"][row].transpose(0, 2, 3, 1), whole.clip(6, None, 0.5)[0]
        )


def test_hugging_faces_columns_serve_as_they_are(tmp_path):
    import datasets

    samples, fields = noise(900), {"audio": decode.Audio("audio", RATE)}
    path = write(tmp_path / "a.wav", wav(samples))
    cells = [{"bytes": wav(samples), "path": "a.wav"}, {"bytes": None, "path": str(path)}]
    undecoded = datasets.Dataset.from_dict({"audio": cells}).cast_column(
        "audio", datasets.Audio(decode=False)
    )
    decoded = [{"audio": {"array": (samples[0] / 2**15).tolist(), "sampling_rate": RATE}}] * 2
    for source in (
        sources.Table(undecoded, fields),
        sources.Parquet(write_parquet(tmp_path / "a.parquet", undecoded.data.table), fields),
        sources.Parquet(write_parquet(tmp_path / "b.parquet", decoded), fields),
        sources.Table({"audio": [it["audio"] for it in decoded]}, fields),
    ):
        assert np.array_equal(batches(source)[0]["audio"], np.tile(samples / 2**15, (2, 1)))


def test_windows_start_anywhere_and_differ_by_epoch_and_field():
    samples = noise(4000)
    fields = {name: decode.Audio("wav", RATE, seconds=0.125) for name in ("one", "other")}
    with feedline.Loader(sources.Table({"wav": [wav(samples)] * 300}, fields), 300) as loader:
        [first], [second] = loader, loader
    windows = first["one"], first["other"], second["one"]
    starts = np.array([[start_of(it, samples) for it in rows] for rows in windows])
    assert np.histogram(starts, 6, (0, 3000))[0] == pytest.approx([150] * 6, abs=45)
    assert np.abs(np.corrcoef(starts) - np.eye(3)).max() < 0.2


def test_sound_and_pictures_of_one_key_start_together():
    samples, file = noise(4 * RATE), io.BytesIO()
    with av.open(file, "w", "matroska") as container:
        pictures = container.add_stream("ffv1", 25, width=16, height=16, pix_fmt="bgr0")
        sound = container.add_stream("flac", RATE, layout="mono")
        for number in range(100):
            frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), number, np.uint8), "rgb24")
            container.mux(pictures.encode(frame))
        frame = av.AudioFrame.from_ndarray(samples, "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*sound.encode(frame), *sound.encode(), *pictures.encode()])
    fields = {"video": decode.Video("x", 25, fps=25), "audio": decode.Audio("x", RATE, seconds=1)}
    [batch] = batches(sources.Table({"x": [file.getvalue()] * 24}, fields), 24)
    seen = batch["video"][:, 0, 0, 0, 0] / 25
    assert np.ptp(seen) > 2
    assert [start_of(it, samples) / RATE for it in batch["audio"]] == pytest.approx(seen, abs=0.041)


def test_a_clip_has_one_draw_of_the_ops_and_each_clip_its_own():
    still = film("nut", "ffv1", {}, count=6, pix_fmt="bgr0", draw=lambda _, *size: STILL)
    recipe = [*CROP, ops.ColorJitter(0.4, 0.4, 0.4), NORMALIZE, ops.RandomErasing(1.0)]
    fields = {name: decode.Video("x", 4, transform=recipe) for name in ("one", "other")}
    [batch] = batches(sources.Table({"x": [still] * 4}, fields))
    clips = np.concatenate([batch["one"], batch["other"]])
    assert (clips.shape, clips.dtype) == ((8, 4, 32, 32, 3), np.float32)
    assert (clips == clips[:, :1]).all()
    assert len({it.tobytes() for it in clips}) == 8


def everything(tmp_path, movie, transform=None):
    rows = [
        {
            "wav": wav(noise(3000 + 50 * it)),
            "mp4": movie if it != 5 else movie[:99],
            "jpg": jpeg(it),
        }
        for it in range(12)
    ]
    fields = {
        "first": decode.Video("mp4", 8, fps=10, transform=[*CROP, NORMALIZE], layout="CHW"),
        "audio": decode.Audio("wav", 11025, seconds=0.05),
        "image": decode.Image("jpg", [*CROP, NORMALIZE]),
        "last": decode.Video("mp4", 8, transform=[*CROP, NORMALIZE]),
    }
    return sources.Tar(write_tar(tmp_path / "a.tar", rows), fields, transform=transform)


@pytest.mark.parametrize("on_error", ["skip", "replace"])
def test_the_bytes_are_the_same_on_any_executors(tmp_path, movie, pool, on_error):
    source, options = everything(tmp_path, movie), {"on_error": on_error, "shuffle": True}
    expected = batches(source, **options)
    assert sum(len(it["last"]) for it in expected) == (11 if on_error == "skip" else 12)
    assert as_bytes(batches(source, seed=1, **options)) != as_bytes(expected)
    for executors in (1, 3):
        assert as_bytes(batches(source, num_workers=executors, **options)) == as_bytes(expected)
    assert as_bytes(batches(everything(tmp_path, movie, dict), **options)) == as_bytes(expected)

    source = everything(tmp_path, movie)
    pool.add_worker()
    with pool.loader(source, batch_size=4, **options) as loader:
        assert as_bytes(loader) == as_bytes(expected)
        as_floats = sum(array.nbytes for batch in expected for array in batch.values())
        assert loader.stats()["feedline_client_bytes_total"] < 0.5 * as_floats


def test_a_mixture_of_video_sources_fills_one_batch(movie):
    def part(stored, frames=4):
        return sources.Table(
            {"x": [stored] * 6}, {"video": decode.Video("x", frames, start="center")}
        )

    short = film(count=2)
    [batch] = batches(feedline.Mix([part(movie), part(short)], [1, 1]), 12, num_workers=1)
    assert sorted(batch["video_length"]) == [2] * 6 + [4] * 6
    for clip, length in zip(batch["video"], batch["video_length"], strict=True):
        assert np.array_equal(clip, Whole(movie if length == 4 else short).clip(4, None, 0.5)[0])
    with pytest.raises(feedline.Error, match=r"\['video'\] has the shape"):
        batches(feedline.Mix([part(movie), part(movie, 5)], [1, 1]))


def test_callables_get_the_whole_clip_and_its_length_follows(movie):
    video = decode.Video("x", 6, transform=[ops.CenterCrop(8), lambda clip: clip[::2]])
    clip, length = sources.Table({"x": [movie]}, {"video": video})[0].values()
    assert (type(clip), clip.shape, length) == (np.ndarray, (3, 8, 8, 3), 3)


def test_buckets_of_audio_have_little_padding():
    lengths = np.random.default_rng(0).integers(100, 2000, 400).tolist()
    seconds = np.array(lengths) / RATE
    found = batches(audio_table(lengths), 1, lengths=seconds, max_padded=1, shuffle=True)
    assert sorted(np.concatenate([it["audio_length"] for it in found])) == sorted(lengths)
    sizes = [it["audio"].size for it in found]
    assert max(sizes) <= RATE
    assert sum(lengths) > 0.96 * sum(sizes)


def test_channels_are_kept_or_averaged_and_a_single_one_is_repeated():
    [kept] = batches(audio_table([50, 70], channels=[1, 2], mono=False))
    assert np.array_equal(kept["audio"][0, :, :50], np.tile(noise(50), (2, 1)) / 2**15)
    assert np.array_equal(kept["audio"][1], noise(70, 2) / 2**15)
    [mixed] = batches(audio_table([50, 70], channels=[1, 2]))
    assert np.array_equal(mixed["audio"][1], noise(70, 2).mean(0) / 2**15)
    with pytest.raises(feedline.Error, match="'audio' has 6 channels in one and 2 in another"):
        batches(audio_table([50, 70], channels=[6, 2], mono=False))


@pytest.mark.parametrize(
    ("change", "seconds", "lengths", "shape"),
    [
        (lambda it: {"audio": it[::2]}, None, [30, 50], (2, 50)),
        (lambda it: {"audio": torch.tensor(it).repeat(2)}, None, [120, 200], (2, 200)),
        (
            lambda it: {"audio": np.pad(it, (0, 5)), "audio_length": len(it)},
            None,
            [60, 100],
            (2, 105),
        ),
        (lambda it: {"audio": it.reshape(2, -1)}, None, [60, 100], (2, 2, 50)),
        (lambda it: {"audio": it[:70]}, 0.01, [60, 70], (2, 70)),
    ],
)
def test_the_length_follows_a_transform_that_changes_only_that(change, seconds, lengths, shape):
    source = audio_table([60, 100], lambda it: it | change(it["audio"]), seconds=seconds)
    [batch] = batches(source)
    assert (batch["audio_length"].tolist(), tuple(batch["audio"].shape)) == (lengths, shape)
    assert type(batch["audio"]) is type(batch["audio_length"])


@pytest.mark.parametrize(
    ("kind", "workers"), [(torch.utils.data.DataLoader, 0), (feedline.torch.DataLoader, 1)]
)
def test_torchs_loader_pads_with_the_sources_collate_fn(kind, workers):
    source = audio_table([60, 100])
    [batch] = kind(source, 2, collate_fn=source.collate_fn, num_workers=workers)
    assert batch["audio_length"].tolist() == [60, 100]
    assert torch.equal(batch["audio"], torch.from_numpy(batches(source)[0]["audio"]))


@pytest.mark.parametrize("kind", ["bytes", "paths", "urls", "tar"])
@pytest.mark.parametrize("medium", ["audio", "video"])
def test_a_file_with_no_such_stream_or_a_damaged_one_follows_on_error(
    tmp_path, web, movie, kind, medium, capfd
):
    good, other = (wav(noise(500)), movie)[:: 1 if medium == "audio" else -1]
    decoder = decode.Audio("x", RATE) if medium == "audio" else decode.Video("x", 2)
    contents = [other, good, b"<html>" * 50, good[:30], b"", good]
    source = holding(kind, tmp_path, contents, {"x": decoder}, web)
    named = r"0( é|%20%C3%A9)\.bin'" if kind in ("paths", "urls") else "'x'"
    with pytest.raises(feedline.SampleError, match=f"sample 0.*{named}: it has no {medium} stream"):
        batches(source)
    assert capfd.readouterr().err == ""
    assert len(batches(source, 6, on_error="skip")[0]["x"]) == 2
    assert len(batches(source, 6, on_error="replace")[0]["x"]) == 6


def test_a_cell_that_names_no_file_fails_only_its_sample(tmp_path, web):
    os.mkfifo(tmp_path / "pipe")
    good = write(tmp_path / "a.wav", wav(noise(9)))
    cells = ["absent.wav", "pipe", ".", f"{web.endpoint}/absent", "http://[", "a\0b", None, 3, ""]
    cells += [{"array": [[0.5], []], "sampling_rate": 8000}, {"array": [0.5], "sampling_rate": 0}]
    path = write_lines(tmp_path / "a.jsonl", [{"x": it} for it in [*cells, good.name]])
    source = sources.JsonLines(path, {"audio": decode.Audio("x", RATE)})
    assert batches(source, 16, on_error="skip")[0]["audio_length"].tolist() == [9]
    with pytest.raises(feedline.SampleError, match=r"absent\.wav': No such file"):
        source[0]
    with pytest.raises(TypeError, match="row 0 of column 'x' must be a path or a video file's"):
        sources.Table({"x": [3]}, {"video": decode.Video("x", 2)})


def test_a_playlist_is_refused_and_what_it_names_is_not_read(tmp_path, web):
    inner = write(tmp_path / "inner.ts", film("mpegts", count=3, sound=True))
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    lists = [hls.format(inner), hls.format(f"{web.endpoint}/inner.ts")]
    lists.append("ffconcat version 1.0\nfile inner.ts\n")
    paths = [write(tmp_path / f"{at}.m3u8", it.encode()) for at, it in enumerate(lists)]
    for decoder in (decode.Audio("x", RATE), decode.Video("x", 2)):
        source = sources.Table({"x": [inner, *paths]}, {"x": decoder})
        assert len(batches(source, on_error="skip")[0]["x"]) == 1
    assert not web.requests


@pytest.mark.parametrize("kind", ["urls", "tar"])
@pytest.mark.parametrize("executors", [0, 2])
def test_only_ranges_of_a_remote_recording_are_fetched(tmp_path, s3, proxy, kind, executors):
    rows = [{"a": it, "wav": wav(LONG), "z": -it} for it in range(4)]
    fields = {"audio": decode.Audio("wav", RATE, seconds=2)}
    if kind == "tar":
        fields |= {"before": decode.Int("a"), "after": decode.Int("z")}
        write_tar(tmp_path / "data/a.tar", rows)
        source = sources.Tar(s3.upload(tmp_path / "data"), fields)
    else:
        write(tmp_path / "data/a.wav", rows[0]["wav"])
        source = sources.Table({"wav": [f"{s3.upload(tmp_path / 'data')}/a.wav"] * 4}, fields)
    proxy.requests.clear()
    [batch] = batches(source, shuffle=True, num_workers=executors)
    assert len({start_of(it, LONG) for it in batch["audio"]}) == 4
    assert sorted(batch.get("before", range(4))) == [0, 1, 2, 3]
    assert list(batch.get("before", [])) == [-it for it in batch.get("after", [])]
    assert 0 < proxy.body_bytes() < 0.2 * 4 * LONG.nbytes


def test_a_failing_store_changes_no_byte_and_a_cache_spares_it(tmp_path, web):
    write(tmp_path / "a.wav", wav(LONG))
    columns, fields = (
        {"x": [f"{web.endpoint}/a.wav"] * 8},
        {"x": decode.Audio("x", RATE, seconds=9)},
    )
    expected = as_bytes(batches(sources.Table({"x": [tmp_path / "a.wav"] * 8}, fields)))
    web.fault = one_in(6, seed=1)
    assert as_bytes(batches(sources.Table(columns, fields))) == expected
    assert any(request.fault for request in web.requests)
    web.fault = lambda _: None
    for most_bytes in (LONG.nbytes, 8):
        web.requests.clear()
        assert (
            as_bytes(batches(sources.Table(columns, fields, cache_dir=tmp_path / "c"))) == expected
        )
        assert web.body_bytes() <= most_bytes


def test_a_file_that_changes_as_it_is_read_is_no_bad_sample(tmp_path, web):
    path = write(tmp_path / "a.wav", wav(LONG))

    def change(_):
        if web.requests:
            os.utime(path, (len(web.requests),) * 2)

    web.fault = change
    fields = {"x": decode.Audio("x", RATE, seconds=60)}
    with pytest.raises(feedline.Error, match="has changed"):
        batches(sources.Table({"x": [f"{web.endpoint}/a.wav"]}, fields), on_error="skip")


def test_a_large_member_serves_other_decoders_and_may_be_compressed(tmp_path):
    stored = wav(noise(200_000))
    path = write_tar(tmp_path / "a.tar", [{"wav": stored, "wav.gz": gzip.compress(stored)}])
    fields = {
        "raw": decode.Bytes("wav"),
        **{it: decode.Audio(it, RATE) for it in ("wav", "wav.gz")},
    }
    sample = sources.Tar(path, fields)[0]
    assert sample["raw"] == stored
    assert sample["wav_length"] == sample["wav.gz_length"] == 200_000


def test_remote_content_gives_the_files_bytes_in_few_requests():
    draws, stored, requests = random.Random(0), random.Random(1).randbytes(20 << 20), []

    def request(start, stop):
        requests.append(stop - start)
        return stored[start:stop]

    content = RemoteContent(len(stored), request, stored[:1000])
    assert b"".join(iter(lambda: content.read(32768), b"")) == stored
    assert (sum(requests), len(requests)) == (len(stored) - 1000, 10)
    for _ in range(300):
        start = draws.randrange(len(stored) + 9)
        stop = start + draws.randrange(1 << draws.randrange(23))
        if draws.random() < 0.3:
            content.expect(start, 2 * stop)
        assert content.read_at(start, stop) == stored[start:stop]
        assert sum(map(len, content._pieces.values())) <= 8 << 20


@pytest.mark.parametrize(
    ("make", "error", "text"),
    [
        (lambda: decode.Audio("x", 16), ValueError, "sample_rate must be from 1000"),
        (lambda: decode.Audio("x", 16e3), TypeError, "sample_rate must be an integer"),
        (lambda: decode.Audio("x", RATE, seconds=0), ValueError, "seconds must be from"),
        (lambda: decode.Audio("x", RATE, seconds=float("nan")), ValueError, "seconds must be"),
        (lambda: decode.Audio("x", RATE, mono="no"), TypeError, "mono must be True or False"),
        (lambda: decode.Video("x", 0), ValueError, "frames must be from 1"),
        (lambda: decode.Video("x", 8, fps="30"), TypeError, "fps must be a number"),
        (lambda: decode.Video("x", 8, start="first"), ValueError, "'random' or 'center'"),
        (lambda: decode.Video("x", 8, layout="TCHW"), ValueError, "'HWC' or 'CHW'"),
        (
            lambda: sources.Table({}, {"a": decode.Audio("x", RATE), "a_length": decode.Int("n")}),
            ValueError,
            "gives 'a_length' too",
        ),
    ],
)
def test_a_wrong_argument_is_refused_at_once(make, error, text):
    with pytest.raises(error, match=text):
        make()


def test_without_the_extra_the_error_names_it_whatever_on_error_is():
    script = """if True:
        import sys, feedline
        sys.modules["av"] = None
        fields = {"x": feedline.decode.Video("x", 2)}
        source = feedline.sources.Table({"x": [bytes(9)]}, fields)
        next(iter(feedline.Loader(source, num_workers=0, on_error="skip")))
    """
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'needs a package that this host lacks: pip install "feedline[media]"' in ran.stderr
