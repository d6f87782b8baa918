"""A dataset calls an operator that the script has given to torch's dispatcher."""

import torch
from torch.utils.data import DataLoader

torch.library.define("lab::shift", "(Tensor x) -> Tensor")


@torch.library.impl("lab::shift", "cpu")
def shift(x):
    return x + 1


def collate(rows):
    return torch.ops.lab.shift(torch.tensor(rows)).tolist()


if __name__ == "__main__":
    assert list(DataLoader(range(4), 2, num_workers=2, collate_fn=collate)) == [[1, 2], [3, 4]]
    print("ok")
