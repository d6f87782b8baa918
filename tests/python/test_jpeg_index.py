"""The index that lets later epochs read only a JPEG's crop."""

import functools
import gc
import os
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import feedline
from feedline import ops, sources
from pictures import as_bytes, picture
from processes import helpers, run_trainer

SIDE = 400
CROP = 64
COUNT = 8
BOX = ((SIDE - CROP) // 2,) * 2 + ((SIDE + CROP) // 2,) * 2


def write(path, seed, **options):
    """All are of one length, so that only a stamp tells them apart."""
    picture(SIDE, SIDE, seed).save(path, quality=85, **options)
    assert path.stat().st_size < 200_000
    os.truncate(path, 200_000)


def wait_until_settled(folder):
    """A file is not indexed until it is two seconds old."""
    newest = max(path.stat().st_ctime for path in folder.iterdir())
    time.sleep(max(newest + 2.05 - time.time(), 0))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("indexed")
    for number in range(COUNT):
        write(root / f"{number}.jpg", number, subsampling=number % 3)
    wait_until_settled(root)
    return root


def stores():
    """A descriptor of this process for each store, by the store's name."""
    links = (Path("/proc/self/fd") / number for number in os.listdir("/proc/self/fd"))
    names = {os.path.realpath(link): link for link in links}
    return {name: link for name, link in names.items() if "memfd:feedline-index" in name}


def source_and_store(paths, transform):
    gc.collect()  # A process has only so many.
    before = stores()
    source = sources.ImageList(paths, range(len(paths)), transform)
    (store,) = (link for name, link in stores().items() if name not in before)
    return source, store


def used_bytes(store):
    with store.open("rb") as memory:
        return int.from_bytes(memory.read(8), "little")


def centres(paths):
    return np.stack([Image.open(path).crop(BOX) for path in paths])


@pytest.mark.parametrize("workers", [0, 2])
def test_each_file_is_indexed_once_and_gives_the_same_bytes(folder, workers):
    paths = sorted(folder.iterdir())[workers:]
    source, store = source_and_store(paths, [ops.RandomResizedCrop(32)])
    assert store.stat().st_blocks == 0

    def first_epoch():
        with feedline.Loader(source, 2, num_workers=workers, seed=1) as loader:
            return as_bytes(loader)

    plain = first_epoch()
    for helper in helpers("worker"):
        helper.kill()
    used = used_bytes(store)
    # An epoch that begins early may index a file a second time.
    assert len(paths) * 500 < used < len(paths) * 2_200 * (2 if workers else 1)
    assert first_epoch() == plain
    assert used_bytes(store) == used


def test_a_file_that_is_replaced_between_epochs_is_read_anew(tmp_path):
    write(path := tmp_path / "one.jpg", 0)
    wait_until_settled(tmp_path)
    source, store = source_and_store([path], [ops.CenterCrop(CROP)])
    with feedline.Loader(source, num_workers=0) as loader:

        def check_two_epochs():
            for _ in range(2):
                assert np.array_equal(next(iter(loader))[0], centres([path]))
            return used_bytes(store)

        first = check_two_epochs()
        times = path.stat()
        write(path, 1)  # With the same size, inode and time of modification.
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
        check_two_epochs()
        wait_until_settled(tmp_path)
        assert check_two_epochs() > first > 0


def test_many_sources_do_not_use_up_descriptors(folder):
    paths = [folder / "0.jpg"]
    make = functools.partial(sources.ImageList, paths, [0], [ops.CenterCrop(CROP)])
    many = [make() for _ in range(200)]
    assert len(stores()) <= 64
    assert np.array_equal([many[-1][0][0]], centres(paths))


def test_a_process_that_may_not_have_the_memory_does_without(folder):
    body = """
        import resource, signal
        paths = sorted(photos.iterdir())
        source = feedline.sources.ImageList(paths, range(len(paths)))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        print((source[0][0] == source[0][0]).all())
    """
    assert run_trainer(body, folder) == "True"
