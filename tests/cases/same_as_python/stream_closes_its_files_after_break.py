"""After a break, a stream's `with` blocks end, so its file is flushed and its scratch
folder removed.
"""

import os
import tempfile
from pathlib import Path

from torch.utils.data import DataLoader, IterableDataset


class Recorded(IterableDataset):
    def __init__(self, folder):
        self.folder = folder

    def __iter__(self):
        with (
            tempfile.TemporaryDirectory(dir=self.folder),
            open(self.folder / "seen.txt", "w") as seen,
        ):
            for number in range(1000):
                seen.write(f"{number}\n")
                yield number


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for number in DataLoader(Recorded(Path(name)), batch_size=None, num_workers=1):
            if number == 20:
                break
        lines, left = Path(name, "seen.txt").read_text().split(), os.listdir(name)
    assert len(lines) > 20 and left == ["seen.txt"], f"{len(lines)} lines were saved; left: {left}"
    print("ok")
