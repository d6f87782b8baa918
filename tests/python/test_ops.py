import pickle
import random

import ml_dtypes
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import InterpolationMode, v2

import feedline
from feedline import ops, sources
from pictures import farthest, load, picture

BICUBIC = InterpolationMode.BICUBIC


@pytest.fixture
def save(tmp_path):
    def write(image):
        image.save(tmp_path / "image.bmp")
        return tmp_path / "image.bmp"

    return write


def both(steps):
    """The same steps as feedline's ops and as a torchvision transform."""
    ours = [getattr(ops, name)(*arguments, **options) for name, arguments, options in steps]
    theirs = [getattr(v2, name)(*arguments, **options) for name, arguments, options in steps]
    return ours, v2.Compose(theirs)


@pytest.mark.parametrize(
    "size", [(500, 375), (333, 500), (224, 224), (1, 1), (31, 700), (3000, 2000)]
)
@pytest.mark.parametrize("interpolation", [InterpolationMode.BILINEAR, BICUBIC])
def test_the_validation_recipe_gives_pillows_bytes(save, size, interpolation):
    ours, theirs = both([("Resize", [256, interpolation], {}), ("CenterCrop", [224], {})])
    image = picture(*size)
    assert farthest(load(save(image), ours), theirs(image)) == 0


def any_step(draw, resizes):
    side = lambda: draw.randint(1, 90)  # noqa: E731
    interpolation = {"interpolation": draw.choice([InterpolationMode.BILINEAR, BICUBIC])}
    exact = [
        ("CenterCrop", [(side(), side())], {}),
        ("CenterCrop", [side()], {}),
        ("RandomHorizontalFlip", [draw.choice([0, 1])], {}),
        ("RandomVerticalFlip", [1], {}),
    ]
    resizing = [
        ("Resize", [(side(), side())], interpolation),
        ("Resize", [[side()]], interpolation),
        ("Resize", [60], {"max_size": 95, **interpolation}),
        ("Resize", [None], {"max_size": 95}),
        # No random crop fits these, so each takes its central one.
        ("RandomResizedCrop", [(side(), side()), (2, 3), (0.5, 0.6)], interpolation),
        ("RandomResizedCrop", [side(), (2, 3), (1.5, 2)], interpolation),
    ]
    return draw.choice(resizing if resizes else exact)


@pytest.mark.filterwarnings("ignore:Scale and ratio")
@pytest.mark.parametrize("resizes", [0, 1, 2])
def test_any_chain_of_ops_matches_torchvision(save, resizes):
    for seed in range(150):
        draw = random.Random(seed)
        kinds = [True] * resizes + [False] * draw.randint(1, 3)
        steps = [any_step(draw, kind) for kind in draw.sample(kinds, len(kinds))]
        ours, theirs = both(steps)
        image = picture(draw.randint(20, 150), draw.randint(20, 150), seed)
        assert farthest(load(save(image), ours), theirs(image)) == 0, steps


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("padding", [3, [3], (2, 5), (1, 2, 3, 4), 40])
def test_random_crop_pads_as_torchvision_does(save, mode, padding):
    image = picture(17, 13)
    padded = transforms.Pad(padding, (9, 8, 7), mode)(image)
    crop = ops.RandomCrop(padded.size[::-1], padding, fill=(9, 8, 7), padding_mode=mode)
    assert farthest(load(save(image), [crop]), padded) == 0


def draws(path, op, count=4000):
    source = sources.ImageList([path] * count, [0] * count, [op])
    return next(iter(feedline.Loader(source, count, num_workers=0)))[0]


def coordinates(width, height):
    """An image whose red is x and whose green is y."""
    y, x = np.mgrid[:height, :width].astype(np.uint8)
    return Image.fromarray(np.stack([x, y, np.full_like(x, 255)], axis=-1))


@pytest.mark.parametrize(
    "step",
    [
        ("RandomResizedCrop", [8], {}),
        ("RandomResizedCrop", [8], {"scale": (0.5, 0.9), "ratio": (0.3, 1.0)}),
        ("RandomCrop", [(4, 6)], {}),
        ("RandomCrop", [(110, 4)], {"pad_if_needed": True, "padding_mode": "reflect"}),
        ("RandomHorizontalFlip", [0.2], {}),
        ("RandomVerticalFlip", [], {}),
    ],
)
def test_random_ops_have_torchvisions_distributions(save, step):
    image = coordinates(12, 10) if "Flip" in step[0] else coordinates(150, 100)
    (op,), transform = both([step])
    torch.manual_seed(0)
    theirs = np.stack([transform(image) for _ in range(4000)])

    def features(images):
        first, last = images[:, 0, 0, :2].astype(int), images[:, -1, -1, :2].astype(int)
        return np.sort(np.hstack([first, last, last - first]), axis=0).T

    # Kolmogorov and Smirnov's statistic; equal distributions pass 0.05 once in 10,000.
    for a, b in zip(features(draws(save(image), op)), features(theirs), strict=True):
        levels = np.arange(-255, 256)
        assert np.abs(np.searchsorted(a, levels) - np.searchsorted(b, levels)).max() / 4000 < 0.05


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize(
    ("mean", "std"),
    [((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), ((0.5, 0, 1), (1e-6, 1e5, -1))],
)
def test_normalize_has_torchs_bits(save, dtype, layout, mean, std):
    image = Image.fromarray(np.arange(256 * 3).reshape(3, 16, 16).T.astype(np.uint8))
    source = sources.ImageList([save(image)], [0], [ops.Normalize(mean, std, dtype)], layout=layout)
    images, _ = next(iter(feedline.Loader(source, framework="torch")))
    expected = transforms.Normalize(mean, std)(transforms.ToTensor()(image)).to(dtype)
    assert images.dtype == dtype
    assert torch.equal(images[0], expected if layout == "CHW" else expected.permute(1, 2, 0))


def test_numpy_gets_bfloat16_from_ml_dtypes(save):
    image = load(save(Image.new("RGB", (2, 2), "white")), [ops.Normalize(0.5, 0.25, "bfloat16")])
    assert image.dtype == ml_dtypes.bfloat16
    assert (image == 2).all()


def test_arguments_may_come_from_numpy_torch_or_pillow():
    op = ops.Normalize(np.array([0.5, 0.5, 0.5]), torch.tensor([1.0, 2.0, 4.0]), np.float16)
    assert op._specs == ops.Normalize([0.5] * 3, (1, 2, 4), "float16", inplace=True)._specs
    assert (
        ops.Resize(np.int64(3), Image.Resampling.BICUBIC)._specs == ops.Resize(3, "bicubic")._specs
    )
    assert repr(pickle.loads(pickle.dumps(ops.CenterCrop((3, 4))))) == "CenterCrop(size=(3, 4))"
    with pytest.warns(UserWarning, match="antialias"):
        ops.Resize(3, antialias=False)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.Resize(0), "Resize: size must be whole, from 1 .* got 0"),
        (lambda: ops.Resize(2.5), "size .* got 2.5"),
        (lambda: ops.Resize("224"), "size must be a number.* got '224'"),
        (lambda: ops.Resize(None), "size must be given"),
        (
            lambda: ops.Resize(8, "nearest"),
            'interpolation must be "bilinear" or "bicubic", got "nearest"',
        ),
        (lambda: ops.Resize(224, 224), 'interpolation .* got "224"'),
        (lambda: ops.Resize(8, max_size=8), "max_size must be greater than size"),
        (lambda: ops.Resize((8, 8), max_size=9), "max_size must be left out"),
        (lambda: ops.CenterCrop((1, 2, 3)), r"size must have 1 or 2 .* got \(1, 2, 3\)"),
        (lambda: ops.CenterCrop(20000), "at most 178956970 pixels"),
        (lambda: ops.RandomCrop(8, padding=-1), "padding .* got -1"),
        (lambda: ops.RandomCrop(8, fill=256), "fill .* got 256"),
        (lambda: ops.RandomCrop(8, padding_mode="wrap"), 'padding_mode .* got "wrap"'),
        (lambda: ops.RandomResizedCrop(8, scale=(1, 0.5)), r"scale .* got \(1, 0.5\)"),
        (lambda: ops.RandomResizedCrop(8, ratio=(0, 1)), "ratio must be positive"),
        (lambda: ops.RandomHorizontalFlip(2), "p must be from 0 to 1, got 2"),
        (lambda: ops.Normalize(float("nan"), 1), "mean must be finite"),
        (lambda: ops.Normalize(0, (1, 0, 1)), "std must not be zero"),
        (lambda: ops.Normalize(0, 1, "float64"), 'dtype .* got "float64"'),
        (lambda: load("x", [ops.Normalize(0, 1), ops.CenterCrop(2)]), "Normalize must be the last"),
    ],
)
def test_a_wrong_argument_is_named_with_its_value(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_an_op_that_does_not_fit_the_image_names_the_file(save):
    with pytest.raises(
        feedline.SampleError, match=r"image.bmp.*50x50 pixels from 17x13.*pad_if_needed"
    ):
        load(save(picture(17, 13)), [ops.RandomCrop(50)])
    with pytest.raises(feedline.SampleError, match=r"image.bmp.*over the limit"):
        load(save(picture(1, 1000)), [ops.Resize(1000)])
