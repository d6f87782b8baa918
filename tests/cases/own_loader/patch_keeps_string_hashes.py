"""Under plain Python with feedline.patch(), workers hash a string to the trainer's bucket."""

import os
import subprocess
import sys

SCRIPT = """
import feedline
feedline.patch()
from torch.utils.data import DataLoader
words = ["cat", "dog", "bird"]
def hashed(word):
    return hash(word) % 1000


seen = list(DataLoader(words, batch_size=None, num_workers=1, collate_fn=hashed))
assert seen == [hash(word) % 1000 for word in words], (seen, [hash(word) % 1000 for word in words])
"""

if __name__ == "__main__":
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT], env=variables, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr.splitlines()[-1]
    print("ok")
