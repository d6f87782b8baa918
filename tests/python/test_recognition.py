"""The drop-in runs the start of a torchvision recipe natively."""

import functools
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedline._recognition.folder import recognise
from feedline.torch import DataLoader
from pictures import picture
from scripts import ROUTED, run, write

pytestmark = [
    pytest.mark.shares_libraries,
    pytest.mark.filterwarnings("ignore:The transform `ToTensor", "ignore:This DataLoader"),
]

MEAN, STD = (0.4, 0.5, 0.6), (0.5, 0.6, 1)
BICUBIC = v1.InterpolationMode.BICUBIC
# Each with how many of its steps are native.
RECIPES = [
    ([v1.Resize(50), v1.CenterCrop(40), v1.ToTensor(), v1.Normalize(MEAN, STD)], 4),
    ([v1.Resize((30, 45), BICUBIC), v1.RandomHorizontalFlip(1), v1.PILToTensor()], 3),
    ([v1.CenterCrop(200), v1.PILToTensor(), v1.ConvertImageDtype(torch.float32)], 3),
    ([v1.CenterCrop(20), v1.RandomCrop((26, 24), (1, 2, 3, 4), fill=(9, 8, 7)), np.array], 2),
    (
        [
            v2.CenterCrop(20),
            v2.RandomCrop((26, 24), (1, 2, 3, 4), padding_mode="reflect"),
            np.array,
        ],
        2,
    ),
    ([v1.Compose([v1.CenterCrop(40), v1.Grayscale()]), v1.Resize(20), v1.ToTensor()], 1),
    ([v1.CenterCrop(40), v1.Resize(20, v1.InterpolationMode.NEAREST), v1.ToTensor()], 1),
    ([v1.ToTensor(), v1.CenterCrop(40)], 1),
    ([v2.Resize((40, 30)), v2.RandomVerticalFlip(1), v2.ToTensor(), v2.Normalize([0.5], [0.5])], 4),
    (
        [
            v2.ToImage(),
            v2.Resize((40, 40)),
            v2.ToDtype(torch.float32, True),
            v2.Normalize(MEAN, STD),
        ],
        4,
    ),
    ([v2.ToImage(), v2.CenterCrop(40), v2.ToDtype(torch.float32)], 2),
    ([v2.ToImage(), v2.Resize((20, 20), antialias=False)], 1),
    ([v2.CenterCrop(40), v2.ToImage(), v2.ToDtype(torch.float16, True), v2.ToPureTensor()], 2),
]


def folder_of(root, *steps, **options):
    return datasets.ImageFolder(root, v1.Compose(list(steps)), **options)


@pytest.mark.parametrize(("steps", "native"), RECIPES)
def test_a_recipe_keeps_its_types_and_is_within_two_levels(photos, steps, native):
    dataset = folder_of(photos, *steps, target_transform=str)
    found = recognise(dataset)
    assert len(found.names) == native
    for index in range(0, 96, 5):
        (ours, label), (theirs, expected) = found[index], dataset[index]
        assert (type(ours), ours.dtype, label) == (type(theirs), theirs.dtype, expected)
        ours, theirs = (torch.as_tensor(each).double() for each in (ours, theirs))
        level = 1 if theirs.max() > 4 else 1 / 255 / 0.5
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2.001 * level)


def test_batches_of_a_subset_come_as_torchs_do_and_say_so_once(photos, caplog, monkeypatch):
    steps = v1.Resize((33, 31)), v2.ToImage()
    subset = data.Subset(data.Subset(folder_of(photos, *steps), range(90, 0, -1)), torch.arange(20))
    loader = DataLoader(subset, 8, num_workers=2, seeding="batch")
    for (ours, labels), (theirs, expected) in zip(loader, data.DataLoader(subset, 8), strict=True):
        assert (type(ours), ours.stride(), labels.tolist()) == (
            type(theirs),
            theirs.stride(),
            expected.tolist(),
        )
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2)
    singles = DataLoader(subset, None, num_workers=1, seeding="batch")
    assert type(next(iter(singles))[0]) is tv_tensors.Image
    assert caplog.text.count("runs Resize, ToImage natively") == 1


def has_jpeg_header(image):
    """Only an image that Pillow has decoded knows of it."""
    return "jfif" in image.info


@pytest.mark.parametrize(
    ("options", "is_native"),
    [({}, False), ({"seeding": "batch"}, True), ({"seeding": "batch", "native": False}, False)],
)
def test_it_needs_seeding_by_batch_and_can_be_turned_off(photos, options, is_native):
    dataset = data.Subset(folder_of(photos, v1.CenterCrop(8), has_jpeg_header), [0])
    assert next(iter(DataLoader(dataset, None, num_workers=1, **options)))[0] is not is_native


def test_the_flag_turns_it_off(photos, tmp_path):
    source = f"""
        from torch.utils.data import DataLoader
        from torchvision import datasets, transforms as T
        recipe = T.Compose([T.CenterCrop(8), lambda image: "jfif" in image.info])
        dataset = datasets.ImageFolder({str(photos)!r}, recipe)
        print(next(iter(DataLoader(dataset, None, num_workers=1))))
    """
    native, plain = (
        run(*ROUTED, "--seeding=batch", *flags, write(tmp_path, source))
        for flags in ([], ["--no-native"])
    )
    assert (native.output, native.errors.count("\n")) == ("[False, 0]\n", 1)
    assert "runs CenterCrop natively" in native.errors
    assert (plain.output, plain.errors) == ("[True, 0]\n", "")


def test_random_recipes_follow_the_seed_and_keep_their_distribution(tmp_path):
    (tmp_path / "one").mkdir()
    Image.fromarray(np.tile(np.arange(256, dtype=np.uint8), (256, 1))).save(
        tmp_path / "one/ramp.png"
    )
    steps = v1.RandomResizedCrop(16, (0.1, 0.6)), v1.RandomHorizontalFlip(0.3), v1.PILToTensor()
    dataset = data.Subset(folder_of(tmp_path, *steps), [0] * 2000)

    def spans(**options):
        torch.manual_seed(0)
        loader = DataLoader(dataset, 250, seeding="batch", **options)
        images = torch.cat([images for images, _ in loader]).float()
        return images[:, 0, 0, -1] - images[:, 0, 0, 0]

    ours, theirs = spans(num_workers=2), spans(num_workers=0, native=False)
    assert torch.equal(ours, spans(num_workers=0))
    assert abs((ours < 0).float().mean() - 0.3) < 0.04
    quantiles = torch.tensor([0.1, 0.5, 0.9])
    assert (ours.abs().quantile(quantiles) - theirs.abs().quantile(quantiles)).abs().max() < 7


def test_files_that_only_pillow_reads_or_refuses_keep_their_behaviour(photos, tmp_path):
    (folder := tmp_path / "one").mkdir()
    shutil.copy(next(photos.glob("*/*.jpg")), folder / "a.jpg")
    picture(40, 40).save(folder / "b.tiff")
    Image.fromarray(np.full((40, 40), 1000, np.uint16)).save(folder / "c.png")
    (folder / "d.jpg").write_text("no image")
    dataset = folder_of(tmp_path, v1.CenterCrop(32), v1.PILToTensor())
    batches = iter(DataLoader(dataset, None, num_workers=1, seeding="batch"))
    for index in range(3):
        assert torch.equal(next(batches)[0], dataset[index][0])
    with pytest.raises(Image.UnidentifiedImageError):
        next(batches)


def test_what_worker_init_fn_changes_holds(photos):
    def prepare(_):
        data.get_worker_info().dataset.transform.transforms[0] = v1.CenterCrop(5)

    dataset = folder_of(photos, v1.CenterCrop(8), v1.ToTensor())
    loader = DataLoader(dataset, num_workers=1, worker_init_fn=prepare, seeding="batch")
    assert next(iter(loader))[0].shape[-1] == 5


def test_anything_of_the_users_own_is_left_to_python(photos):
    class OwnFolder(datasets.ImageFolder):
        def __getitem__(self, index):
            return 0

    class OwnCrop(v1.CenterCrop):
        pass

    hooked, rebound = v1.CenterCrop(8), v1.CenterCrop(8)
    hooked.register_forward_hook(print)
    rebound.forward = print
    for dataset in (
        OwnFolder(photos, v1.CenterCrop(8)),
        folder_of(photos, v1.CenterCrop(8), loader=Image.open),
        datasets.ImageFolder(photos),
        *(folder_of(photos, step) for step in (OwnCrop(8), hooked, rebound, v1.RandAugment())),
    ):
        assert recognise(dataset) is None


@pytest.mark.parametrize(
    "target",
    [
        "torchvision.transforms.CenterCrop.forward",
        "torchvision.transforms.Compose.__call__",
        "torchvision.transforms.functional.center_crop",
        "torchvision.datasets.DatasetFolder.__getitem__",
        "torchvision.datasets.folder.pil_loader",
        "PIL.Image.open",
        "PIL.Image.Image.convert",
    ],
)
def test_a_patched_library_is_left_to_python(photos, target):
    dataset = folder_of(photos, v1.CenterCrop(8))
    for patch in (lambda *_: None, functools.partial(print)):
        with mock.patch(target, patch):
            assert recognise(dataset) is None
    assert recognise(dataset) is not None


def test_imagenet_is_recognised(photos):
    dataset = folder_of(photos, v1.CenterCrop(8))
    dataset.__class__ = datasets.ImageNet  # Its constructor needs the real archives.
    assert recognise(dataset).names == ["CenterCrop"]
