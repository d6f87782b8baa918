"""Executors do Pillow's heavier work natively, and no dataset can tell."""

import ast
import gc
import io
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile, JpegImagePlugin

import feedline
from feedline import _pixels
from feedline._pillow import cores, operations, plans
from pictures import picture
from pillow_chains import damaged, new_file
from scripts import PLAIN, ROUTED, output_of, run, write
from toys import Calls

HERE = Path(__file__).parent


def native_calls(program, *arguments):
    """It fails if the hooks change what it sees."""
    return ast.literal_eval(output_of(*PLAIN, HERE / program, *arguments))


def test_random_chains_of_calls_give_pillows_results_and_errors():
    calls = native_calls("pillow_chains.py", "0", "1500")
    assert bool(calls.pop("blend")) == (int(Image.__version__.partition(".")[0]) < 13)
    assert min(calls.values()) > 20


def test_torchvisions_transforms_give_the_same_tensors():
    calls = native_calls("torchvision_recipes.py")
    assert min(calls["to_planes"], calls["normalize"]) > 20


@pytest.mark.parametrize(("before", "after"), [("RGB", "HSV"), ("HSV", "RGB")])
def test_every_colour_is_converted_as_by_pillow(before, after):
    every = cores.make(np.arange(1 << 24, dtype="<u4").view("u1").reshape(4096, 4096, 4), before)
    ours, pillows = operations.convert(every, after), every.convert(after)
    assert np.array_equal(cores.read(ours), cores.read(pillows))


def test_a_file_that_passes_for_plain_never_fails_in_pillow_and_has_its_pixels():
    rng, passed = random.Random(0), 0
    for _ in range(100):
        whole = new_file(rng)
        image = Image.open(io.BytesIO(whole))
        for _ in range(40 if image.format == "JPEG" and image.mode != "CMYK" else 0):
            content = damaged(whole, rng)
            if _pixels.plain_jpeg_length(content, *image.size, len(image.mode)):
                try:
                    opened = Image.open(io.BytesIO(content))
                except OSError:  # Its header has already refused it.
                    continue
                passed += 1
                ours = plans.Planned.of(plans.Origin(content, image.size, True)).render()
                assert ours == opened.convert("RGB").tobytes()
    assert passed > 500


@pytest.mark.parametrize("colours", ["RGB", "RGBA"])
def test_an_image_reaches_an_executor_with_its_palette(colours):
    image = Image.new("P", (1, 1), 1)
    image.putpalette(range(12), colours)
    image.load()
    (seen,) = feedline.Loader(Calls(lambda _: image.convert(colours).tobytes(), 1), None)
    assert seen == bytes(range(len(colours), 2 * len(colours)))


def is_deferred(path):
    return "Deferred" in repr(vars(Image.open(path).convert("RGB").resize((90, 90))))


@pytest.fixture
def photo(tmp_path):
    picture(60, 50).save(tmp_path / "photo.jpg")
    return tmp_path / "photo.jpg"


@pytest.mark.parametrize(
    ("options", "is_on"), [({}, True), ({"native": False}, False), ({"num_workers": 0}, False)]
)
def test_it_serves_a_loaders_executors_and_never_the_trainer(photo, options, is_on):
    loader = feedline.Loader(Calls(lambda _: is_deferred(photo), 1), None, **options)
    assert (list(loader), is_deferred(photo)) == ([is_on], False)


@pytest.mark.parametrize("flags", [[], ["--no-native"]])
def test_it_serves_a_script_whose_dataset_imports_pillow_itself(photo, tmp_path, flags):
    source = """
        import sys
        from torch.utils.data import DataLoader

        def is_deferred(path):
            from PIL import ImageFilter, JpegImagePlugin
            return "Deferred" in repr(vars(JpegImagePlugin.JpegImageFile(path).convert("RGB")))

        print(*DataLoader(sys.argv[1:], None, num_workers=1, collate_fn=is_deferred))
    """
    assert output_of(*ROUTED, *flags, write(tmp_path, source), photo) == str(not flags)


@pytest.mark.parametrize("trailer", [0, 3 << 20])
def test_a_large_file_is_deferred_and_left_where_pillow_leaves_it(trailer):
    noise = np.random.default_rng(0).integers(0, 256, (900, 1200, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG", quality=100)
    content = file.getvalue() + bytes(trailer)

    def sample(_):
        image = Image.open(file := io.BytesIO(content)).convert("RGB")
        return "Deferred" in repr(vars(image)), file.tell(), image.crop((9, 9, 20, 900)).tobytes()

    ((was_deferred, *seen),) = feedline.Loader(Calls(sample, 1), None)
    assert (was_deferred, *seen) == (True, *sample(0)[1:])


def test_a_datasets_own_try_catches_a_damaged_file_and_pillows_settings_hold(photo, monkeypatch):
    def sample(index):
        content = photo.read_bytes()
        try:
            image = Image.open(io.BytesIO(content[: len(content) - 300 * index])).convert("RGB")
        except OSError as error:
            return str(error)
        return image.crop((0, 0, 20, 9)).tobytes()

    for is_lenient in (False, True):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
        expected = [sample(0), sample(1)]
        assert isinstance(expected[1], bytes) == is_lenient
        assert list(feedline.Loader(Calls(sample, 2), None)) == expected


def test_a_dataset_may_keep_and_return_images_that_have_no_pixels_yet(photo):
    def sample(index):
        dataset = feedline.worker_info().dataset
        image = dataset.kept.setdefault("photo", Image.open(photo).convert("RGB"))
        return dataset.rng.random() < 1 and image.crop((index, 0, 30, 30))

    dataset = Calls(sample, 8, kept={}, rng=random.Random(0))
    expected = [Image.open(photo).crop((index, 0, 30, 30)).tobytes() for index in range(8)]
    assert [it.tobytes() for it in feedline.Loader(dataset, None, num_workers=1)] == expected


def test_kept_thumbnails_hold_no_more_than_their_pixels(tmp_path):
    def sample(index):
        path = tmp_path / ("large.jpg", "large.png")[index]
        Image.open(path).resize((40, 40)).load()[0, 0]  # The checks run now.
        gc.disable()
        tracemalloc.start()
        kept = [Image.open(path).convert("RGB").resize((40, 40)) for _ in range(10)]
        for image in kept * 4:
            image.crop((1, 1, 30, 30)).load()[0, 0]
        return tracemalloc.get_traced_memory()[0]

    for name in ("large.jpg", "large.png"):
        picture(900, 700).save(tmp_path / name)
    assert max(feedline.Loader(Calls(sample, 2), None)) < (tmp_path / "large.jpg").stat().st_size


def test_a_patch_of_a_step_of_loading_keeps_its_effect(photo):
    def sample(_):
        JpegImagePlugin.JpegImageFile.load_end = lambda image: image.im.fillband(0, 7)
        return Image.open(photo).convert("RGB").getextrema()[0] == (7, 7)

    assert list(feedline.Loader(Calls(sample, 1), None)) == [True]


def test_a_pillow_whose_bytes_differ_is_left_alone(photo):
    def sample(_):
        from feedline._pillow import plans

        decode = plans.decode_with_pillow
        plans.decode_with_pillow = lambda *file: decode(*file).transpose(0)
        plans.FILTERS[Image.BICUBIC] = plans.FILTERS[Image.BILINEAR]
        return is_deferred(photo)

    assert list(feedline.Loader(Calls(sample, 1), None)) == [False]


def test_a_patch_of_pillow_keeps_its_effect_and_sees_real_pixels(photo, tmp_path):
    source = """
        import sys
        import feedline
        from PIL import Image

        def crop(self, box):
            return self._new(Image.core.blend(self.im, self.im, 0.5).crop(box)).transpose(0)

        def digest(path):
            return Image.open(path).convert("RGB").resize((30, 30)).crop((1, 2, 9, 9)).tobytes()

        Image.Image.crop = crop
        print(list(feedline.Loader(sys.argv[1:], None, collate_fn=digest)) == [digest(sys.argv[1])])
    """
    assert output_of(*PLAIN, write(tmp_path, source), photo) == "True"


def test_training_on_timms_own_loader_gives_the_same_losses(tmp_path):
    for number in range(16):
        (folder := tmp_path / str(number % 2)).mkdir(exist_ok=True)
        picture(200 + 9 * number, 260, number).save(folder / f"{number}.jpg")
    script = HERE.parents[1] / "benchmarks/timm_training.py", tmp_path, "--batch-size=4"
    plain = run(*PLAIN, *script)
    assert len(set(ast.literal_eval(plain.output))) == 8, plain.errors
    assert output_of(*ROUTED, *script) == plain.output.strip()
