"""Runs one loader on the photos with its own ops, in this process, for turns.py to time.

Each loader reads the same folder, crops at random to 224x224, flips, optionally normalises to
float32, and gives shuffled batches to a consumer that does nothing with them. Frameworks are
imported late because DALI and TensorFlow each run in an environment that has only them.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import turns

BATCH_SIZE = 64
CACHE_BYTES = 4 << 30
SIDE = 224
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
CORES = len(os.sched_getaffinity(0))

# Runs one epoch, yielding each batch's number of samples.
Epoch = Callable[[], Iterator[int]]


def feedline_loader(root: Path, normalize: bool, cache_bytes: int = 0, **options: Any) -> Any:
    from feedline import Loader, ops, sources

    recipe = geometry_steps(ops)
    steps = [*recipe, ops.Normalize(MEAN, STD)] if normalize else recipe
    photos = sources.ImageFolder(root, steps, layout="CHW", cache_bytes=cache_bytes)
    return Loader(photos, BATCH_SIZE, shuffle=True, **options)


def feedline(root: Path, normalize: bool) -> Epoch:
    return _counting(feedline_loader(root, normalize))


def feedline_cached(root: Path, normalize: bool) -> Epoch:
    return _counting(feedline_loader(root, normalize, CACHE_BYTES))


def feedline_erasing(root: Path, normalize: bool) -> Epoch:
    from feedline import Loader, ops, sources

    steps = [*geometry_steps(ops), ops.RandAugment(), ops.Normalize(MEAN, STD), ops.RandomErasing()]
    return _counting(
        Loader(sources.ImageFolder(root, steps, layout="CHW"), BATCH_SIZE, shuffle=True)
    )


def torch_erasing(root: Path, normalize: bool) -> Epoch:
    from torchvision import transforms

    dataset = torchvision_dataset(root, normalize=True, augment=True)
    dataset.transform.transforms.append(transforms.RandomErasing())
    return _torch_epoch(dataset)


def view_steps(library: Any) -> list[Any]:
    """Those of `two-views` before it normalises, from torchvision or from feedline's ops."""
    return [
        *geometry_steps(library),
        library.RandomApply([library.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        library.RandomGrayscale(0.2),
        library.RandomApply([library.GaussianBlur(23)]),
    ]


def geometry_steps(library: Any) -> list[Any]:
    return [library.RandomResizedCrop(SIDE), library.RandomHorizontalFlip()]


def feedline_two_views(root: Path, normalize: bool) -> Epoch:
    from feedline import Loader, decode, ops, sources

    paths = sorted(root.glob("*/*"))
    view = decode.Image("path", [*view_steps(ops), ops.Normalize(MEAN, STD)], layout="CHW")
    table = sources.Table(
        {"path": paths, "label": [number % 10 for number in range(len(paths))]},
        {"one": view, "two": view, "label": decode.Int("label")},
    )
    loader = Loader(table, 32, shuffle=True)
    return lambda: (len(batch["label"]) for batch in loader)


def torchvision_dataset(root: Path, normalize: bool, augment: bool = False) -> Any:
    from torchvision import datasets, transforms

    steps = geometry_steps(transforms) + [transforms.RandAugment()] * augment
    if normalize:
        steps += [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    else:
        steps += [transforms.PILToTensor()]
    return datasets.ImageFolder(root, transforms.Compose(steps))


def torch_usual(root: Path, normalize: bool) -> Epoch:
    return _torch_epoch(torchvision_dataset(root, normalize))


def torch_augmented(root: Path, normalize: bool) -> Epoch:
    return _torch_epoch(torchvision_dataset(root, normalize, augment=True))


def torch_tuned(root: Path, normalize: bool) -> Epoch:
    import torch
    from torchvision import datasets, io
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIDE, antialias=True), v2.RandomHorizontalFlip()]
    if normalize:
        steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    return _torch_epoch(
        datasets.ImageFolder(
            root, v2.Compose(steps), loader=lambda path: io.decode_image(path, "RGB")
        )
    )


def dali(root: Path, normalize: bool) -> Epoch:
    from nvidia.dali import Pipeline, fn, types

    pipeline = Pipeline(batch_size=BATCH_SIZE, num_threads=CORES, device_id=None)
    with pipeline:
        files, labels = fn.readers.file(file_root=str(root), shuffle_after_epoch=True, name="files")
        images = fn.decoders.image_random_crop(
            files, device="cpu", random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        images = fn.resize(images, size=[SIDE, SIDE], antialias=True)
        if normalize:
            images = fn.crop_mirror_normalize(
                images,
                dtype=types.FLOAT,
                mean=[255 * value for value in MEAN],
                std=[255 * value for value in STD],
                mirror=fn.random.coin_flip(),
            )
        else:
            images = fn.flip(images, horizontal=fn.random.coin_flip())
        pipeline.set_outputs(images, labels)
    pipeline.build()
    batches = -(-pipeline.epoch_size("files") // BATCH_SIZE)
    return lambda: (len(pipeline.run()[1]) for _ in range(batches))


def tf_data(root: Path, normalize: bool) -> Epoch:
    return tf_epoch(root, tf_batches(root, normalize))


def tf_normalizer() -> Callable[[Any], Any]:
    import tensorflow as tf

    # Whole images of constants, which spares TensorFlow a broadcast over a last axis of 3.
    scale = tf.broadcast_to([1 / (255 * std) for std in STD], [SIDE, SIDE, 3])
    shift = tf.broadcast_to([255 * mean for mean in MEAN], [SIDE, SIDE, 3])
    return lambda image: (image - shift) * scale


def tf_batches(root: Path, normalize: bool) -> Any:
    """Endless, since ending a tf.data iterator can take a second."""
    import tensorflow as tf

    finish = tf_normalizer() if normalize else lambda image: tf.cast(image, tf.uint8)

    def load(path: Any, label: Any) -> Any:
        data = tf.io.read_file(path)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(data),
            tf.zeros([1, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=(3 / 4, 4 / 3),
            area_range=(0.08, 1.0),
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        image = tf.io.decode_and_crop_jpeg(data, tf.concat([corner[:2], size[:2]], 0), channels=3)
        image = tf.image.random_flip_left_right(tf.image.resize(image, [SIDE, SIDE]))
        return finish(image), label

    paths = sorted(root.glob("*/*"))
    classes = sorted({path.parent for path in paths})
    files = ([str(path) for path in paths], [classes.index(path.parent) for path in paths])
    dataset = tf.data.Dataset.from_tensor_slices(files).shuffle(len(paths))
    return dataset.map(load, num_parallel_calls=CORES).batch(BATCH_SIZE).repeat()


def tf_epoch(root: Path, batches: Any) -> Epoch:
    stream = iter(batches.prefetch(2))
    count = -(-len(list(root.glob("*/*"))) // BATCH_SIZE)
    return lambda: (len(next(stream)[1]) for _ in range(count))


def _torch_epoch(dataset: Any) -> Epoch:
    from torch.utils.data import DataLoader

    return _counting(
        DataLoader(
            dataset,
            BATCH_SIZE,
            shuffle=True,
            num_workers=CORES,
            persistent_workers=True,
            multiprocessing_context="fork",
        )
    )


def _counting(loader: Any) -> Epoch:
    return lambda: (len(labels) for _, labels in loader)


CONTESTANTS = {
    make.__name__: make
    for make in (feedline, feedline_cached, torch_usual, torch_tuned, dali, tf_data)
}
_EVERY = CONTESTANTS | {
    make.__name__: make
    for make in (torch_augmented, torch_erasing, feedline_erasing, feedline_two_views)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=_EVERY)
    parser.add_argument("root", type=Path)
    parser.add_argument("--normalize", action="store_true")
    arguments = parser.parse_args()

    epoch = _EVERY[arguments.name](arguments.root, arguments.normalize)
    turns.play(lambda: sum(epoch()), lambda: sum(epoch()))


if __name__ == "__main__":
    main()
