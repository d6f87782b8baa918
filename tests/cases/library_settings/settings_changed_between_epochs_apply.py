"""A collate_fn sees each epoch's settings, and the defaults again once their contexts end."""

import csv
import decimal
import mimetypes

import humanize
import numpy as np
import torch
from PIL import ImageFile
from torch.utils.data import DataLoader


def collate(batch):
    return {
        "decimal": str(decimal.Decimal(1) / 3),
        "numpy": str(np.array([1 / 3])),
        "torch": str(torch.ones(1).dtype),
        "inference": torch.ones(1).is_inference(),
        "dialects": sorted(csv.list_dialects()),
        "mime": mimetypes.guess_type("a.shard")[0],
        "truncated": ImageFile.LOAD_TRUNCATED_IMAGES,
        "humanized": humanize.naturaldelta(120),
    }


def check(loader):
    wanted = collate([])
    for row in loader:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}


if __name__ == "__main__":
    loader = DataLoader(range(2), num_workers=2, collate_fn=collate)
    check(loader)
    csv.register_dialect("pipes", delimiter="|")
    mimetypes.add_type("application/x-shard", ".shard")
    torch.set_default_dtype(torch.float64)
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    humanize.i18n.activate("de_DE")
    with decimal.localcontext(prec=3), np.printoptions(precision=1), torch.inference_mode():
        check(loader)
    csv.unregister_dialect("pipes")
    torch.set_default_dtype(torch.float32)
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    humanize.i18n.deactivate()
    check(loader)
    print("ok")
