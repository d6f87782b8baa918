"""A generator kept in one of the project's modules gives fresh draws in each worker and epoch."""

import sys
import tempfile
from pathlib import Path

from torch.utils.data import DataLoader

SOURCE = """
import numpy as np

_rng = np.random.default_rng()

def jitter(indices):
    return [_rng.random() for _ in indices]
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "augment.py").write_text(SOURCE)
        sys.path.insert(0, folder)
        from augment import jitter

        loader = DataLoader(range(16), batch_size=2, num_workers=2, collate_fn=jitter)
        draws = [draw for _ in range(2) for batch in loader for draw in batch]
    assert len(set(draws)) == 32, f"only {len(set(draws))} of 32 draws are distinct"
    print("ok")
