"""Parsed absl flags, a registered collation, safe classes and small settings apply in workers."""

import csv
import io
import socket
import sys
import tempfile
from pathlib import Path

import torch
from absl import flags
from torch.utils.data import DataLoader, Dataset
from torch.utils.data._utils.collate import default_collate_fn_map

SCALE = flags.DEFINE_integer("scale", 1, "")
MODULE = """
from absl import flags
flags.DEFINE_integer("shift", 0, "")
def shift():
    return flags.FLAGS.shift
"""


class Box:
    def __init__(self, value):
        self.value = value


class Boxes(Dataset):
    def __init__(self, shift):
        self.shift, self.saved = shift, io.BytesIO()
        self.weight = torch.ones((), requires_grad=True)
        torch.save(Box(7), self.saved)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        assert (csv.field_size_limit(), socket.getdefaulttimeout()) == (10**9, 77)
        assert not (2 * self.weight).requires_grad
        loaded = torch.load(io.BytesIO(self.saved.getvalue()), weights_only=True)
        return Box(loaded.value + SCALE.value * index + self.shift())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        Path(folder, "flagged.py").write_text(MODULE)
        sys.path.insert(0, folder)
        import flagged

        flags.FLAGS(["train", "--scale=10", "--shift=100"])
        csv.field_size_limit(10**9)
        socket.setdefaulttimeout(77)
        torch.serialization.add_safe_globals([Box])
        default_collate_fn_map[Box] = lambda boxes, **_: [box.value for box in boxes]
        batches = list(DataLoader(Boxes(flagged.shift), batch_size=2, num_workers=2))
    assert batches == [[107, 117]], batches
    print("ok")
