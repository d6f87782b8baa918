"""Stands in for torchvision's ImageFolder in the fetching of samples."""

import importlib
import operator
import os
import random
import sys
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image

from feedline import _native
from feedline._batch import images
from feedline._recognition import prefix, stock


def recognise(dataset: Any) -> "NativeFolder | None":
    """Executors ask again after worker_init_fn, which may have changed their copy."""
    subsets = []
    while type(dataset) is torch.utils.data.Subset:
        subsets.append(dataset)
        dataset = dataset.dataset
    if stock.name_of(dataset, "torchvision.datasets") not in ("ImageFolder", "ImageNet"):
        return None
    folder = sys.modules["torchvision.datasets.folder"]
    is_usual = dataset.loader in (folder.default_loader, folder.pil_loader)
    if not is_usual or any(hasattr(dataset, name) for name in ("__getitems__", "state_dict")):
        return None
    found = prefix.split(dataset.transform)
    return (
        NativeFolder(dataset, subsets, found)
        if found.names and stock.are_libraries_stock()
        else None
    )


class NativeFolder:
    def __init__(self, folder: Any, subsets: list[Any], found: prefix.Prefix) -> None:
        self._folder = folder
        self._subsets = subsets
        self.names = found.names
        self._rest = found.rest
        specs = [op._spec for op in found.native_ops()]
        self._loader = _native.ImageLoader(specs, found.kind != "pillow")
        self._wrap: Any = Image.fromarray if found.kind == "pillow" else torch.from_numpy
        if found.kind == "image":
            self._rest = [importlib.import_module("torchvision.tv_tensors").Image, *self._rest]

    def __getitem__(self, key: Any) -> Any:
        folder, index = self._folder, self._index(key)
        path, target = folder.samples[index]
        try:
            pixels = self._loader.load(0, os.fsencode(path), random.getrandbits(64))
        except TypeError:  # It is no path, but perhaps Pillow's loader can open it.
            return folder[index]
        images.count(self._loader.take_work())
        if isinstance(pixels, str):  # Pillow may read it, and otherwise has its own error.
            return folder[index]
        sample = self._wrap(pixels)
        for step in self._rest:
            sample = step(sample)
        return sample, target if folder.target_transform is None else folder.target_transform(
            target
        )

    def _feedline_expect(self, keys: Sequence[Any]) -> None:
        paths = (self._folder.samples[self._index(key)][0] for key in keys)
        self._loader.expect([(0, os.fsencode(path)) for path in paths])

    def _index(self, key: Any) -> int:
        for subset in self._subsets:
            key = subset.indices[key]
        return operator.index(key)
