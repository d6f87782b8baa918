import os
import pickle

import pytest
from PIL import Image

import feedline
from feedline import ops, sources
from pictures import AUGMENT, epoch, indices, numbered, picture


def with_bad(photos, tmp_path, bad, count=24):
    """A source labelled by index, in which the files at the indices `bad` are empty."""
    paths = sorted(photos.glob("*/*"))
    (tmp_path / "bad.jpg").touch()
    chosen = [tmp_path / "bad.jpg" if i in bad else paths[i % len(paths)] for i in range(count)]
    return sources.ImageList(chosen, range(count), AUGMENT)


def damaged(kind, damage):
    def write(path):
        picture(200, 200).save(path, kind)
        path.write_bytes(damage(path.read_bytes()))

    return write


def sparse(path):
    with path.open("wb") as file:
        file.truncate(2**30 + 1)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: path.touch(), "the file is empty"),
        (lambda path: None, "No such file"),
        (lambda path: path.mkdir(), "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (sparse, "over the limit of 1073741824"),
        (lambda path: path.write_text("<html>404</html>"), "not JPEG, PNG, WebP or BMP"),
        *(
            (damaged(kind, lambda data: data[:-500]), "truncated")
            for kind in ("JPEG", "PNG", "WEBP", "BMP")
        ),
        (damaged("JPEG", lambda data: data.replace(b"\xff\xdb", b"\xff\xfe")), "corrupt"),
        (damaged("PNG", lambda data: data[:-99] + b"damage" + data[-93:]), "corrupt"),
    ],
)
def test_a_bad_file_is_named_in_its_place_and_the_loader_goes_on(photos, tmp_path, write, cause):
    path = tmp_path / "bad été.jpg"
    write(path)
    good = next(photos.glob("*/*"))
    source = sources.ImageList([good, good, good, path, good], range(5), [ops.CenterCrop(8)])
    loader = feedline.Loader(source, 2)
    batches = iter(loader)
    assert indices([next(batches)]) == [0, 1]
    with pytest.raises(
        feedline.SampleError, match=f"sample 3, .*bad été.jpg.*{cause}.*on_error"
    ) as caught:
        next(batches)
    assert caught.value.index == pickle.loads(pickle.dumps(caught.value)).index == 3
    assert indices(batches) == [4]
    assert loader.stats()["feedline_client_sample_errors_total"] == 1


def test_a_mended_file_loads_in_the_next_epoch(photos, tmp_path):
    loader = feedline.Loader(with_bad(photos, tmp_path, {1}, count=2), 2)
    with pytest.raises(feedline.SampleError):
        list(loader)
    picture(9, 9).save(tmp_path / "bad.jpg")
    assert indices(loader) == [0, 1]


def test_a_files_name_stays_text_in_the_log(tmp_path, caplog):
    path = os.fsdecode(b"two\nlines \x1b[31m %s {} caf\xe9.jpg")
    assert epoch(sources.ImageList([path], [0]), on_error="skip") == []
    assert r'"two\nlines \x1b[31m %s {} caf\xe9.jpg"' in caplog.messages[0]


def test_skip_leaves_samples_out_and_logs_and_counts_them(photos, tmp_path, caplog):
    bad = {1, 4, 5, 6, 7}
    loader = feedline.Loader(with_bad(photos, tmp_path, bad), 4, on_error="skip")
    batches = list(loader)
    assert [len(images) for images, _ in batches] == [3, 4, 4, 4, 4]
    assert indices(batches) == [i for i in range(24) if i not in bad]
    assert [message.split(",")[0] for message in caplog.messages] == [
        f"skipped sample {i}" for i in sorted(bad)
    ]
    assert loader.stats()["feedline_client_sample_errors_total"] == 5

    whole = next(iter(feedline.Loader(with_bad(photos, tmp_path, ()), 4)))[0]
    assert (batches[0][0] == whole[[0, 2, 3]]).all()


def test_replace_keeps_shapes_and_is_decided_by_the_seed(photos, tmp_path, caplog):
    bad = set(range(0, 24, 2))
    source = with_bad(photos, tmp_path, bad)
    batches = epoch(source, 4, on_error="replace")
    assert [len(labels) for _, labels in batches] == [4] * 6
    assert indices(batches)[1::2] == list(range(1, 24, 2))
    assert not bad & set(indices(batches))
    assert "replaced sample 0" in caplog.messages[0]
    assert epoch(source, 4, on_error="replace", num_workers=0) == batches
    assert indices(epoch(source, 4, on_error="replace", seed=1)) != indices(batches)


@pytest.mark.parametrize("batch_size", [1, 7, 300])
def test_the_hundredth_failure_in_a_row_is_raised(photos, tmp_path, batch_size):
    runs_of_99 = set(range(201)) - {0, 100, 200}
    assert indices(
        epoch(with_bad(photos, tmp_path, runs_of_99, 201), batch_size, on_error="skip")
    ) == [0, 100, 200]
    with pytest.raises(feedline.SampleError, match=r"100 samples failed in a row.*bad.jpg"):
        epoch(with_bad(photos, tmp_path, range(3, 103), 110), batch_size, on_error="skip")


def test_replace_gives_up_when_every_file_is_bad(photos, tmp_path):
    with pytest.raises(feedline.SampleError, match="100 samples failed in a row"):
        epoch(with_bad(photos, tmp_path, range(24)), on_error="replace")


@pytest.mark.parametrize("on_error", ["raise", "skip", "replace"])
def test_images_of_different_sizes_are_an_error_that_names_both(photos, on_error):
    with pytest.raises(feedline.Error, match=r"0000.jpg.* 60x60 .*0004.webp.* 108x112; .*Resize"):
        epoch(sources.ImageFolder(photos), on_error=on_error)


def test_a_batch_larger_than_memory_is_refused_before_it_is_made(photos):
    source = numbered(photos, [ops.Resize((13000, 13000))], count=100_000)
    with pytest.raises(feedline.Error, match=r"a batch needs \d+ bytes.*lower batch_size"):
        epoch(source, 100_000)


def test_a_file_that_overruns_the_timeout_is_named_and_its_executor_replaced(tmp_path):
    Image.new("1", (13_000, 13_000)).save(tmp_path / "vast.png")
    source = sources.ImageList([tmp_path / "vast.png"] * 2, [0, 1], [ops.Resize(8, "bicubic")])
    batches = iter(feedline.Loader(source, num_workers=1, sample_timeout=0.01))
    for index in range(2):
        with pytest.raises(
            feedline.SampleError, match=r"vast\.png.*sample_timeout of 0\.01"
        ) as caught:
            next(batches)
        assert caught.value.index == index
