"""Settings that the script gave to decimal, NumPy, YAML, torchvision and Pillow hold in
workers too.
"""

import decimal
import functools
import re

import numpy as np
import torch
import yaml
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors


class Rows(Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        mask = Image.fromarray(np.array([[0, 200]], np.uint8)).resize((8, 1))
        return {
            "rounded": int(decimal.Decimal("2.5").quantize(1)),
            "prompt": str(np.array([1 / 3])),
            "rate": yaml.safe_load("1e-3"),
            "kind": type(tv_tensors.Mask(torch.ones(2, 2)) + 1).__name__,
            "classes": np.unique(mask).tolist(),
        }


if __name__ == "__main__":
    decimal.getcontext().rounding = decimal.ROUND_HALF_UP
    np.set_printoptions(precision=2)
    yaml.SafeLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"\d+e-\d+$"), "1")
    tv_tensors.set_return_type("TVTensor")
    Image.Image.resize = functools.partialmethod(Image.Image.resize, resample=Image.NEAREST)
    [seen], wanted = DataLoader(Rows(), batch_size=None, num_workers=1), Rows()[0]
    assert seen == wanted, {
        name: (seen[name], it) for name, it in wanted.items() if seen[name] != it
    }
    print("ok")
