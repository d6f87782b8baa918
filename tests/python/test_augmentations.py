"""The ops that change colours, blur, warp and erase, beside torchvision's."""

import collections
import itertools
import pickle
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import InterpolationMode, autoaugment, functional, v2

import feedline
from feedline import ops, sources
from pictures import farthest, load, picture

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SIZES = [(1, 1), (2, 5), (3, 3), (70, 1), (67, 45), (96, 96)]


@pytest.fixture(autouse=True)
def one_thread():
    """On such small images, torch's threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def draws(tmp_path):
    """Gives a batch of an image's transforms, each with its own seed."""

    def draw(image, steps, count=1, layout="HWC", framework="numpy"):
        image.save(tmp_path / "image.bmp")
        paths = [tmp_path / "image.bmp"] * count
        source = sources.ImageList(paths, [0] * count, steps, layout=layout)
        with feedline.Loader(source, count, num_workers=0, seed=0, framework=framework) as loader:
            images = next(iter(loader))[0]
            return images.clone() if framework == "torch" else images.copy()

    return draw


def distinct(images):
    return {np.asarray(image).tobytes() for image in images}


def assert_same_distribution(ours, theirs):
    """By Kolmogorov and Smirnov's statistic, which equal ones pass but once in 10,000."""
    for a, b in zip(np.sort(ours, axis=0).T, np.sort(theirs, axis=0).T, strict=True):
        places = np.concatenate([a, b])
        gap = np.searchsorted(a, places) / len(a) - np.searchsorted(b, places) / len(b)
        assert np.abs(gap).max() < 2.23 * np.sqrt(1 / len(a) + 1 / len(b))


@pytest.mark.parametrize("quality", ["brightness", "contrast", "saturation", "hue"])
def test_each_jitter_gives_torchvisions_bytes(draws, quality):
    factors = (
        [-0.5, -0.1, 0.001, 0.07, 0.5]
        if quality == "hue"
        else [0, 0.3, 0.7712, 1.27, 1.9873, 9, 1000]
    )
    for size, factor in itertools.product(SIZES, factors):
        image, options = picture(*size), {quality: (factor, factor)}
        (ours,) = draws(image, [ops.ColorJitter(**options)])
        assert farthest(ours, transforms.ColorJitter(**options)(image)) == 0, (size, factor)


def test_jitters_come_in_every_order_equally_often(draws):
    image = picture(30, 20)
    factors = {"brightness": 1.4, "contrast": 0.7, "saturation": 1.6, "hue": 0.2}
    expected = set()
    for order in itertools.permutations(factors):
        changed = image
        for quality in order:
            changed = getattr(functional, f"adjust_{quality}")(changed, factors[quality])
        expected.add(changed.tobytes())
    jitter = ops.ColorJitter(*((factor, factor) for factor in factors.values()))
    counts = collections.Counter(it.tobytes() for it in draws(image, [jitter], 2400))
    assert counts.keys() == expected
    assert 60 < min(counts.values()) <= max(counts.values()) < 140


@pytest.mark.parametrize("size", SIZES)
def test_grayscale_and_solarize_give_torchvisions_bytes(draws, size):
    image = picture(*size)
    (grey,) = draws(image, [ops.RandomGrayscale(1)])
    assert farthest(grey, transforms.RandomGrayscale(1)(image)) == 0
    for threshold in (-3, 0, 0.5, 100, 128.5, 255, 256):
        (ours,) = draws(image, [ops.RandomSolarize(threshold, 1)])
        assert farthest(ours, transforms.RandomSolarize(threshold, 1)(image)) == 0, threshold


@pytest.mark.parametrize("kernel", [1, 3, 23, (5, 9), [1, 7], 45])
@pytest.mark.parametrize("sigma", [0.1, 0.6, 2, 30])
def test_blur_is_within_a_level_of_torchvisions_and_nearly_always_equal(draws, kernel, sigma):
    for image in (picture(67, 45), picture(23, 130)):
        (ours,) = draws(image, [ops.GaussianBlur(kernel, sigma)])
        for library in (transforms, v2):
            theirs = library.GaussianBlur(kernel, sigma)(image)
            assert farthest(ours, theirs) <= 1
            assert np.mean(ours != theirs) < 0.03


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 40)])
def test_a_kernel_wider_than_the_image_meets_it_reflected(draws, size):
    image = picture(*size)
    padded = Image.fromarray(np.pad(image, ((12, 12), (12, 12), (0, 0)), "reflect"))
    theirs = np.asarray(transforms.GaussianBlur(23, 5)(padded))[12:-12, 12:-12]
    assert farthest(draws(image, [ops.GaussianBlur(23, 5)])[0], theirs) <= 1


def outcomes(image, space, bins, interpolation, fill):
    """Each image that one operation can give, with its probability."""
    chances = collections.Counter()
    for (name, (magnitudes, signed)), place, sign in itertools.product(
        space.items(), bins, (1, -1)
    ):
        magnitude = float(magnitudes[place]) * (sign if signed else 1) if magnitudes.ndim else 0.0
        changed = autoaugment._apply_op(image, name, magnitude, interpolation, fill)
        chances[changed.tobytes()] += 1 / (len(space) * len(bins) * 2)
    return chances


def assert_drawn_by(chances, images):
    counts = collections.Counter(image.tobytes() for image in images)
    assert counts.keys() == chances.keys()
    expected = np.array([chance * len(images) for chance in chances.values()])
    seen = np.array([counts[image] for image in chances])
    # Pearson's statistic, to five standard deviations.
    assert ((seen - expected) ** 2 / expected).sum() < len(seen) + 5 * np.sqrt(2 * len(seen))


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("magnitude", "bins", "fill"), [(9, 31, None), (30, 31, (9, 8, 7)), (0, 2, 5), (7, 11, [200])]
)
def test_rand_augment_gives_torchvisions_bytes_as_often(
    draws, interpolation, magnitude, bins, fill
):
    mode = InterpolationMode(interpolation)
    for size in SIZES:
        image = picture(*size).point(lambda level: 20 + level * 3 // 4)
        space = transforms.RandAugment()._augmentation_space(bins, size[::-1])
        ours = draws(image, [ops.RandAugment(1, magnitude, bins, mode, fill)], 400)
        assert_drawn_by(outcomes(image, space, [magnitude], mode, fill), ours)


@pytest.mark.parametrize(
    ("size", "interpolation"),
    [((41, 36), "nearest"), ((34, 34), "nearest"), ((35, 35), "bilinear"), ((36, 33), "bicubic")],
)
def test_trivial_augment_gives_torchvisions_bytes_as_often(draws, size, interpolation):
    image, mode = picture(*size), InterpolationMode(interpolation)
    space = transforms.TrivialAugmentWide()._augmentation_space(31)
    ours = draws(image, [ops.TrivialAugmentWide(interpolation=mode, fill=77)], 12000)
    assert_drawn_by(outcomes(image, space, range(31), mode, 77), ours)


def test_an_image_too_wide_for_pillows_fixed_point_is_warped_alike(draws):
    image = picture(33000, 3)
    space = transforms.RandAugment()._augmentation_space(31, (3, 33000))
    chances = outcomes(image, space, [9], InterpolationMode.NEAREST, None)
    assert distinct(draws(image, [ops.RandAugment(1)], 200)) == chances.keys()


@pytest.mark.parametrize(
    "make",
    [
        lambda it: it.ColorJitter(0.4, 0.4, 0.2, 0.1),
        lambda it: it.ColorJitter(brightness=1.5),
        lambda it: it.ColorJitter(contrast=(0.2, 0.9)),
        lambda it: it.ColorJitter(saturation=0.8),
        lambda it: it.ColorJitter(hue=(-0.1, 0.3)),
        lambda it: it.RandomGrayscale(),
        lambda it: it.RandomSolarize(100),
        lambda it: it.GaussianBlur(7),
        lambda it: it.RandAugment(),
        lambda it: it.RandAugment(4, 20),
        lambda it: it.RandomErasing(),
        lambda it: it.RandomErasing(0.9, (0.3, 1), (1.5, 4), (255, 0, 9)),
        lambda it: it.RandomErasing(1, value="random"),
        lambda it: it.RandomApply([it.RandomGrayscale(1)]),
        lambda it: it.RandomApply(
            [it.RandomApply([it.RandomVerticalFlip(1)], 0.3), it.RandomSolarize(0, 0.6)], 0.8
        ),
    ],
)
def test_ops_have_torchvisions_distributions(draws, make):
    image, transform = picture(20, 16), make(v2)
    torch.manual_seed(0)
    theirs = np.stack([transform(image) for _ in range(1500)])

    def features(images):
        change = images.astype(int) - np.asarray(image)
        rows, columns = change.any(axis=(2, 3)), change.any(axis=(1, 3))
        places = [it(lines, axis=1) for lines in (rows, columns) for it in (np.argmax, np.sum)]
        return np.column_stack([*places, change.sum(axis=(1, 2)), abs(change).sum(axis=(1, 2))])

    assert_same_distribution(features(draws(image, [make(ops)], 6000)), features(theirs))


def any_step(draw):
    """Makes an op that leaves nothing to chance, with either library."""
    side, factor = (draw.randint(8, 60), draw.randint(8, 60)), (draw.randint(1, 7) / 4,) * 2
    flips = draw.choice(["RandomHorizontalFlip", "RandomVerticalFlip"])
    quality = draw.choice(["brightness", "contrast", "saturation"])
    if draw.random() < 0.15:
        held, p = [any_step(draw) for _ in range(draw.randint(1, 3))], draw.choice([0, 1, 1])
        return lambda it: it.RandomApply([make(it) for make in held], p)
    return draw.choice(
        [
            lambda it: it.Resize(side),
            lambda it: it.CenterCrop(side),
            lambda it: getattr(it, flips)(1),
            lambda it: it.ColorJitter(**{quality: factor}),
            lambda it: it.ColorJitter(hue=(0.125, 0.125)),
            lambda it: it.RandomSolarize(150, 1),
        ]
    )


def test_ops_go_in_any_order_with_those_that_move_pixels(draws):
    for seed in range(200):
        draw = random.Random(seed)
        steps = [any_step(draw) for _ in range(draw.randint(2, 6))]
        image = picture(draw.randint(20, 90), draw.randint(20, 90), seed)
        ours = [make(ops) for make in steps]
        theirs = v2.Compose([make(v2) for make in steps])(image)
        assert farthest(draws(image, ours)[0], theirs) == 0, ours


@pytest.mark.parametrize("op", [ops.RandAugment(), ops.RandomErasing(1), ops.GaussianBlur(9)])
def test_a_flip_after_an_op_mirrors_what_it_made(draws, op):
    image = picture(40, 30)
    flipped = draws(image, [op, ops.RandomHorizontalFlip(1), ops.RandomVerticalFlip(1)], 200)
    assert np.array_equal(flipped, draws(image, [op], 200)[:, ::-1, ::-1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_erasing_after_normalize_is_in_normalised_units(draws, dtype, layout):
    def erase(value):
        return ops.RandomApply([ops.RandomErasing(0.8, value=value)], 0.9)

    def run(*steps):
        images = draws(Image.new("RGB", (31, 22), "white"), steps, 50, layout, "torch")
        return images if layout == "HWC" else images.permute(0, 2, 3, 1)

    normalize, value = ops.Normalize(MEAN, STD, dtype), (0.3, -7.0, 0.0)
    erased = run(erase(0)) == 0
    assert erased.any()
    expected = torch.where(erased, torch.tensor(value).to(dtype), run(normalize))
    assert torch.equal(run(normalize, erase(value)), expected)
    assert torch.equal(run(erase(9), normalize) < 0, erased)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_noise_is_standard_normal_and_the_same_in_both_layouts(draws, dtype):
    image = Image.new("RGB", (50, 40), "white")
    steps = [ops.Normalize(0, 0.125, dtype), ops.RandomErasing(1, value="random")]
    images = draws(image, steps, 100)
    assert np.array_equal(images, draws(image, steps, 100, "CHW").transpose(0, 2, 3, 1))
    noise = images[(images != 8).all(axis=-1)].astype(float)
    assert noise.size == (images != 8).sum()
    assert_same_distribution(noise, np.random.default_rng(0).normal(size=noise.shape))
    neighbours = np.corrcoef(np.hstack([noise[1:], noise[:-1]]).T)
    assert np.abs(neighbours - np.eye(6)).max() < 0.03


def test_arguments_may_be_as_torchvisions_users_write_them():
    assert (
        ops.RandAugment(interpolation=Image.Resampling.NEAREST)._specs == ops.RandAugment()._specs
    )
    assert ops.RandAugment(fill=[0.0])._specs == ops.RandAugment(interpolation=0)._specs
    op = ops.RandomApply((ops.ColorJitter(None, [0.5, 1], np.float32(0.5)),), p=0.25)
    assert repr(pickle.loads(pickle.dumps(op))).startswith("RandomApply([ColorJitter(bri")
    ops.RandomErasing(value=[0.5, -1, 2], inplace=True)
    ops.RandomApply([])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.ColorJitter(-1), "ColorJitter: brightness must not be negative, got -1"),
        (lambda: ops.ColorJitter(contrast=(2, 1)), r"contrast must .* got \(2, 1\)"),
        (lambda: ops.ColorJitter(hue=0.6), "hue must be at most 0.5.* got 0.6"),
        (lambda: ops.RandomGrayscale(-0.1), "p must be from 0 to 1, got -0.1"),
        (lambda: ops.GaussianBlur(4), "kernel_size must be odd, got 4"),
        (lambda: ops.GaussianBlur(10**9 + 1), "kernel_size must be whole, from 1 to 1023"),
        (lambda: ops.GaussianBlur(3, 0), "sigma must be positive.* got 0"),
        (lambda: ops.RandomSolarize(None), "threshold must have 1 value"),
        (lambda: ops.RandAugment(10**6), "num_ops must be whole, from 0 to 1000"),
        (lambda: ops.RandAugment(magnitude=31), "magnitude .* from 0 to 30, got 31"),
        (lambda: ops.RandAugment(fill=(1, 2)), r"fill must have 1 or 3 .* got \(1, 2\)"),
        (lambda: ops.TrivialAugmentWide(1), "num_magnitude_bins .* got 1"),
        (lambda: ops.TrivialAugmentWide(31, "lanczos"), 'interpolation .* got "lanczos"'),
        (lambda: ops.RandomErasing(scale=(0.5, 2)), "scale must be at most 1"),
        (lambda: ops.RandomErasing(ratio=(0, 2)), "ratio must be positive"),
        (lambda: ops.RandomErasing(value="pixel"), 'value must be "random", got "pixel"'),
        (lambda: ops.RandomErasing(value=1e300), "value must fit in a float32"),
        (lambda: load("x", [ops.RandomErasing(value=0.5)]), "unless the op follows Normalize"),
        (lambda: ops.RandomApply([abs]), r"transforms\[0\] must be made by feedline.ops"),
        (lambda: ops.RandomApply(ops.CenterCrop(2)), "transforms must be a list"),
        (lambda: ops.RandomApply([ops.Normalize(0, 1)]), "cannot hold Normalize"),
        (
            lambda: load("x", [ops.Normalize(0, 1), ops.RandomApply([ops.RandAugment()])]),
            "Normalize must be the last .* RandAugment follows",
        ),
    ],
)
def test_a_wrong_argument_is_named_with_its_value(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
