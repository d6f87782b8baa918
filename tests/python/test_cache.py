"""cache_bytes, reading ahead, and Python callables after the native ops."""

import functools
import os
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import feedline
from feedline import ops, sources
from pictures import AUGMENT, as_bytes, epoch, numbered, picture, write_folder
from processes import helpers, run_trainer

SLOW_STORAGE = Path(feedline.__file__).parents[2] / "out/libslow_storage.so"


def settled(folder):
    """A file is not cached until it is two seconds old."""
    newest = max(path.stat().st_ctime for path in folder.rglob("*"))
    time.sleep(max(newest + 2.05 - time.time(), 0))
    return folder


def cache_of(loader):
    stats = loader.stats()
    return [
        stats[f"feedline_client_cache_{name}"] for name in ("hits_total", "misses_total", "bytes")
    ]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("after", [[], [np.negative]], ids=["native", "python"])
def test_the_bytes_are_the_same_and_later_epochs_hit(photos, workers, after):
    def two_epochs(**options):
        source = numbered(settled(photos), [*AUGMENT, *after], **options)
        with feedline.Loader(source, 8, shuffle=True, num_workers=workers) as loader:
            return as_bytes(loader) + as_bytes(loader), cache_of(loader)

    cached, (hits, misses, size) = two_epochs(cache_bytes=10**8 + workers + len(after))
    assert (cached, [0, 0, 0]) == two_epochs()
    pixels = sum(3 * np.prod(Image.open(path).size) for path in photos.glob("*/*"))
    # The next epoch begins early, and may meet an image that is still being decoded.
    assert hits + misses == 192
    assert 96 - 32 <= hits <= 96
    assert pixels < size < 1.4 * pixels


def test_a_cache_for_half_the_data_hits_half_the_time(tmp_path):
    picture(100, 100).save(tmp_path / "one.jpg")
    limit = 200 * 30_000
    source = sources.ImageList([settled(tmp_path) / "one.jpg"] * 400, range(400), cache_bytes=limit)
    with feedline.Loader(source, 8, shuffle=True, num_workers=2) as loader:
        list(loader)
        before = cache_of(loader)[0]
        list(loader)
        hits, _, size = cache_of(loader)
    assert 196 <= hits - before <= 200
    assert limit - 31_000 < size <= limit


def test_it_outlives_executors_and_is_shared_with_another_rank(photos):
    source = numbered(settled(photos), cache_bytes=10**7)
    with feedline.Loader(source, 8, num_workers=2) as loader:
        list(loader)
        for helper in helpers("worker"):
            helper.kill()
    other = """
        loader = feedline.Loader(numbered(photos, cache_bytes=10**7), 8, shard=(1, 2))
        list(loader)
        print(loader.stats()["feedline_client_cache_hits_total"])
    """
    assert (
        run_trainer(other, photos, wrapper=("env", "-C", os.getcwd()), env=with_tests()) == "48.0"
    )


def with_tests(**more):
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parent)])
    return {**os.environ, "PYTHONPATH": path, **more}


def test_a_pools_worker_keeps_one_too(photos, pool):
    pool.add_worker(executors=1)
    loader = pool.loader(numbered(settled(photos), cache_bytes=10**7 + 1), 8)
    assert as_bytes(loader) == epoch(numbered(photos))
    list(loader)
    assert cache_of(loader)[:2] == [96, 96]


def test_a_file_that_changed_or_went_is_noticed(tmp_path):
    path = tmp_path / "one.bmp"
    picture(20, 20).save(path)
    source = sources.ImageList([settled(tmp_path) / path.name], [0], cache_bytes=10**6)
    with feedline.Loader(source, num_workers=0) as loader:
        assert as_bytes(loader) == as_bytes(loader)
        assert cache_of(loader)[:2] == [1, 1]
        times = path.stat()
        for seed in (1, 2):  # With the same size, inode and time of modification.
            picture(20, 20, seed).save(path)
            os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
            assert np.array_equal(next(iter(loader))[0][0], picture(20, 20, seed))
        path.unlink()
        with pytest.raises(feedline.SampleError, match="No such file"):
            list(loader)


def test_what_pillow_has_read_is_kept_too(tmp_path):
    picture(20, 20).save(path := tmp_path / "one.tif")
    source = sources.ImageList([settled(tmp_path) / path.name] * 2, [0, 1], cache_bytes=10**6)
    with feedline.Loader(source, 2, num_workers=0) as loader:
        for _ in range(2):
            assert np.array_equal(next(iter(loader))[0][1], picture(20, 20))
        assert cache_of(loader)[:2] == [2, 2]


def test_damage_below_the_crop_is_as_unseen_as_without_it(tmp_path):
    picture(64, 640).save(path := tmp_path / "one.jpg")
    content = path.read_bytes()
    path.write_bytes(content[:-600] + b"\xff\xd9" + content[-598:])
    make = functools.partial(sources.ImageList, [settled(tmp_path) / path.name], [0])
    assert np.array_equal(make(cache_bytes=10**6)[0][0], Image.open(path))
    crop = [ops.CenterCrop(16)]
    assert np.array_equal(make(crop, cache_bytes=10**6)[0][0], make(crop)[0][0])


def test_a_wrong_size_is_named(photos):
    with pytest.raises(ValueError, match="cache_bytes must be from 0"):
        numbered(photos, cache_bytes=-1)
    with pytest.raises(TypeError, match="cache_bytes must be an integer"):
        numbered(photos, cache_bytes="8G")
    with pytest.raises(ValueError, match="at least 832 for 96 samples, got 8"):
        numbered(photos, cache_bytes=8)
    for after in ([], [np.negative]):
        with pytest.raises(
            feedline.Error, match=r"cache_bytes is \d+, and the executor's host has"
        ):
            epoch(numbered(photos, [*AUGMENT, *after], cache_bytes=2**45), on_error="skip")


@pytest.mark.parametrize("after", ["[]", "[np.negative]"])
def test_slow_files_are_read_ahead_with_the_same_bytes_and_errors(tmp_path, after):
    (folder := tmp_path / "slow").mkdir()
    sorted(write_folder(folder, 48).glob("*/*"))[20].write_bytes(b"no image")
    source = f"""
        import hashlib
        from pictures import AUGMENT
        batches = iter(feedline.Loader(numbered(photos, [*AUGMENT, *{after}]), 16, num_workers=1))
        for _ in range(3):
            try:
                print(hashlib.md5(next(batches)[0]).hexdigest())
            except feedline.SampleError as error:
                print(error.index)
    """
    slow = {"SLOW_FOLDER": str(folder), "SLOW_OVERLAP": str(tmp_path / "overlap")}
    found = run_trainer(source, folder, env=with_tests(LD_PRELOAD=str(SLOW_STORAGE), **slow))
    assert (tmp_path / "overlap").is_symlink()
    assert found == run_trainer(source, folder)
    assert found.split()[1] == "20"


def test_callables_follow_the_native_ops_and_draw_from_the_seed(photos):
    from torchvision import transforms

    crop = ops.CenterCrop(32)
    jitter = [crop, Image.fromarray, transforms.ColorJitter(0.5), transforms.PILToTensor()]
    erasing = [crop, ops.Normalize(0, 1), torch.from_numpy, transforms.RandomErasing(1, value=2)]
    plain = np.concatenate([images for images, _ in feedline.Loader(numbered(photos, [crop]), 8)])
    assert epoch(numbered(photos, [crop, np.negative, np.negative])) == epoch(
        numbered(photos, [crop])
    )

    def first(transform, workers, **options):
        return next(
            iter(feedline.Loader(numbered(photos, transform, **options), 96, num_workers=workers))
        )[0]

    assert torch.equal(first(jitter, 0), first(jitter, 2))
    erased = first(erasing, 2, layout="CHW").permute(0, 2, 3, 1).numpy()
    assert 0.02 < (erased == 2).mean() < 0.33
    assert np.array_equal((255 * erased[erased != 2]).round(), plain[erased != 2])


def test_an_op_after_a_callable_is_refused(photos):
    with pytest.raises(ValueError, match=r"transform\[1\], CenterCrop\(size=3\), follows a Python"):
        numbered(photos, [np.negative, ops.CenterCrop(3)])
