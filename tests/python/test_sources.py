import os
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from torchvision import datasets

import feedline
from feedline import ops, sources
from pictures import AUGMENT, epoch, picture

AWKWARD_NAMES = [
    "cat/B.JPG",
    "cat/a.Jpeg",
    "cat/.hidden.png",
    "cat/.thumbnails/t.png",
    "cat/with space.webp",
    "cat/été ü 猫.bmp",
    "cat/line\nbreak {0} %s.jpg",
    os.fsdecode(b"cat/caf\xe9.jpg"),
    "cat/sub/deep/x.jpg",
    "cat/sub-2/x.jpg",
    "cat/sub.jpg/x.jpg",
    "cat/scan.TIFF",
    "cat/notes.txt",
    "cat/photo.jpg.bak",
    "cat/Thumbs.db",
    "Zebra/10.jpg",
    "Zebra/9.jpg",
    "Éclair 2/x.jpg",
    ".hidden class/x.jpg",
    "stray.jpg",
]


def fill(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        picture(8, 8).save(root / name, "PNG")
    return root


@pytest.mark.parametrize("spelling", ["{root}", "{root}/", "data", "./data", "~/data"])
def test_a_folder_is_listed_as_torchvision_lists_it(tmp_path, monkeypatch, spelling):
    root = fill(tmp_path / "data", AWKWARD_NAMES)
    outside = fill(tmp_path / "outside", ["x.png"])
    (root / "linked class").symlink_to(outside)
    (root / "cat/linked folder").symlink_to(outside)
    (root / "cat/linked.jpg").symlink_to(outside / "x.png")
    (root / "cat/broken.jpg").symlink_to("nowhere")
    (root / "broken class").symlink_to("nowhere")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))

    ours = sources.ImageFolder(spelling.format(root=root))
    theirs = datasets.ImageFolder(spelling.format(root=root))
    for name in ("classes", "class_to_idx", "samples", "targets"):
        assert getattr(ours, name) == getattr(theirs, name)

    monkeypatch.chdir("/")  # Relative paths still mean what they did.
    loaded = [label for _, labels in feedline.Loader(ours, 4, on_error="skip") for label in labels]
    assert loaded == [label for path, label in theirs.samples if "broken" not in path]


def test_the_files_that_macos_leaves_are_not_samples(tmp_path):
    fill(tmp_path, ["A/x.jpg", "A/._x.jpg", "b/deep/._y.png", "b/deep/y.png", "__MACOSX/A/._x.jpg"])
    source = sources.ImageFolder(tmp_path)
    assert source.classes == ["A", "b"]
    assert source.samples == [(f"{tmp_path}/A/x.jpg", 0), (f"{tmp_path}/b/deep/y.png", 1)]


def test_a_folder_that_cannot_be_used_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r'absent" does not exist'):
        sources.ImageFolder(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=f'{tmp_path}" has no class folders'):
        sources.ImageFolder(tmp_path)
    fill(tmp_path, ["a/x.jpg", "b/notes.txt"])
    with pytest.raises(FileNotFoundError, match='b" is a class folder with no images'):
        sources.ImageFolder(tmp_path)
    with pytest.raises(NotADirectoryError, match=r"x\.jpg"):
        sources.ImageFolder(tmp_path / "a/x.jpg")
    (tmp_path / "a/up").symlink_to("..")
    with pytest.raises(OSError, match='up" is a link that leads back'):
        sources.ImageFolder(tmp_path)


def test_indexing_gives_one_sample(photos):
    source = sources.ImageFolder(photos, AUGMENT, layout="CHW")
    random.seed(1)
    image, label = source[-1]
    assert (image.shape, image.dtype) == ((3, 96, 96), np.uint8)
    assert (label, label.dtype) == (3, np.int64)
    assert not np.array_equal(source[95][0], image)
    random.seed(1)
    assert np.array_equal(source[95][0], image)
    with pytest.raises(IndexError, match="no sample 96 among 96"):
        source[96]


def test_a_source_can_be_pickled(photos):
    source = sources.ImageFolder(photos, AUGMENT)
    copy = pickle.loads(pickle.dumps(source))
    assert copy.classes == source.classes
    assert epoch(copy) == epoch(source)


def test_a_list_takes_numpy_arrays_and_any_labels(photos):
    paths = np.array([str(path) for path in photos.glob("class_0/000*")])
    source = sources.ImageList(paths, np.array([-1, 2**40, 0]), AUGMENT)
    assert epoch(source)[0][1] == [-1, 2**40, 0]


def test_a_list_takes_the_columns_of_a_data_frame(photos):
    frame = pd.DataFrame({"path": sorted(photos.glob("*/*"))[:3], "label": [None, 4, 2]}).dropna()
    assert sources.ImageList(frame["path"], frame["label"]).targets == [4, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sources.ImageList(["a", "b"], [0]), "2 paths and 1 labels"),
        (lambda: sources.ImageList([], []), "not empty"),
        (lambda: sources.ImageList("a.jpg", [0]), "paths must be a sequence"),
        (lambda: sources.ImageList(["a", 3], [0, 1]), r"paths\[1\] must be a path, got 3"),
        (lambda: sources.ImageList(["a\0b"], [0]), r"paths\[0\] .* no NUL"),
        (lambda: sources.ImageList(["a"], ["cat"]), r"labels\[0\] must be an integer, got 'cat'"),
        (lambda: sources.ImageList(["a"], [np.array([1, 2])]), r"labels\[0\] must be an integer"),
        (lambda: sources.ImageList(["a"], [2**63]), r"labels\[0\] must be from"),
        (lambda: sources.ImageFolder(None), "root must be a path, got None"),
        (lambda: sources.ImageFolder("/tmp\0x"), "NUL"),
        (
            lambda: sources.ImageFolder("a", layout="NCHW"),
            "layout must be 'HWC' or 'CHW', got 'NCHW'",
        ),
        (lambda: sources.ImageFolder("a", ops.Resize(3)), "transform must be a list"),
        (lambda: sources.ImageFolder("a", [ops.Resize]), r"transform\[0\] .*ops.Resize"),
    ],
)
def test_a_wrong_argument_is_named_with_its_value(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
