"""Workers start after an earlier working directory is gone, though PYTHONPATH has an empty
entry.
"""

import contextlib
import os
import subprocess
import sys
import tempfile

from torch.utils.data import DataLoader

if __name__ == "__main__" and sys.argv[1:]:
    loader = DataLoader(range(4), batch_size=None, num_workers=2)
    for split in ("train", "valid"):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            os.environ["DATA_SPLIT"] = split
            assert list(loader) == [0, 1, 2, 3]
    print("ok")
elif __name__ == "__main__":
    path = (
        os.environ.get("PYTHONPATH", "") + os.pathsep
    )  # As `export PYTHONPATH=...:$PYTHONPATH` often leaves it.
    subprocess.run(
        [sys.executable, __file__, "again"], env={**os.environ, "PYTHONPATH": path}, check=True
    )
