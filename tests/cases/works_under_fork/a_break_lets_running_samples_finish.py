"""Leaving an epoch early does not cut off a worker in the middle of writing its cache."""

import tempfile
import time
from pathlib import Path

from torch.utils.data import DataLoader, Dataset


class Caching(Dataset):
    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return 100

    def __getitem__(self, index):
        with open(self.folder / str(index), "w") as file:
            time.sleep(0.3 if index else 0.1)
            file.write("whole")
        return index


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for _ in DataLoader(Caching(Path(folder)), num_workers=2):
            break
        texts = [file.read_text() for file in Path(folder).iterdir()]
    assert 1 < len(texts) < 20 and set(texts) == {"whole"}, texts
    print("ok")
