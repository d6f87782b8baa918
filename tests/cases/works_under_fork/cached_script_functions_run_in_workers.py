"""Functions and methods in the script that use functools caches still cache in workers."""

import functools

from torch.utils.data import DataLoader, Dataset


@functools.cache
def tilings(length):
    return 1 if length < 2 else tilings(length - 1) + tilings(length - 2)


class Counts(Dataset):
    def __len__(self):
        return 4

    @functools.cache
    def lengths(self):
        return [80 + index for index in range(len(self))]

    def __getitem__(self, index):
        assert self.lengths() is self.lengths()
        return tilings(self.lengths()[index])


if __name__ == "__main__":
    values = list(DataLoader(Counts(), batch_size=None, num_workers=2))
    assert values == [tilings(length) for length in range(80, 84)], values
    print("ok")
