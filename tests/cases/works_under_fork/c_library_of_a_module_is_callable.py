"""A module of the project loads a C library with ctypes, and the dataset calls it."""

import sys
import tempfile
from pathlib import Path

from torch.utils.data import DataLoader

SOURCE = """
import ctypes
library = ctypes.CDLL("libm.so.6")
library.cbrt.argtypes, library.cbrt.restype = [ctypes.c_double], ctypes.c_double

def roots(numbers):
    return [round(library.cbrt(number)) for number in numbers]
"""

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "wrapper.py").write_text(SOURCE)
    sys.path.append(folder)
    from wrapper import roots

    assert list(DataLoader([8, 27], 2, num_workers=1, collate_fn=roots)) == [[2, 3]]
print("ok")
