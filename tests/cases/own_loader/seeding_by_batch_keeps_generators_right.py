"""Under Loader's own seeding, equal generators stay equal, and a seed or a split that the
user fixed stays fixed.
"""

import functools

import numpy as np

import feedline


class Twins:
    def __init__(self):
        self.for_image, self.for_mask = np.random.default_rng(7), np.random.default_rng(7)

    def __len__(self):
        return 32

    def __getitem__(self, index):
        return self.for_image.random(), self.for_mask.random()


class Noise:
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return np.random.rand()


class Split:
    def __init__(self, part):
        self.part, self.rng = part, np.random.default_rng(0)

    @functools.cached_property
    def rows(self):
        return self.rng.permutation(200)[self.part]

    def __len__(self):
        return self.part.stop - self.part.start

    def __getitem__(self, index):
        return self.rows[index]


faults = []

images, masks = np.concatenate([*feedline.Loader(Twins(), 4, num_workers=2)], axis=1)
if (images != masks).any() or len(set(images)) != 32:
    faults.append("twins")

validation = feedline.Loader(Noise(), 4, num_workers=2, worker_init_fn=np.random.seed)
if (np.concatenate([*validation]) != np.concatenate([*validation])).any():
    faults.append("a fixed seed")

try:
    parts = [
        feedline.Loader(Split(part), 10, num_workers=2) for part in (slice(0, 160), slice(160, 200))
    ]
    if sorted(np.concatenate([*parts[0], *parts[1]])) != list(range(200)):
        faults.append("a split")
except feedline.Error as refusal:
    assert "rng" in str(refusal), refusal

assert not faults, faults
print("ok")
