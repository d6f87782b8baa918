"""A token that the dataset's code never uses stays on the trainer's host, though its
module has read it.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import feedline

MODULE = """
import os
TRACKER_TOKEN = os.environ.get("MADE_UP_TOKEN")
SAVED_ENVIRONMENT = os.environ.copy()

class Rows:
    def __len__(self):
        return 1
    def __getitem__(self, index):
        return "row"
"""


@contextlib.contextmanager
def pool(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "feedline"]
    os.environ["FEEDLINE_KEY_FILE"] = key = f"{folder}/pool.key"
    subprocess.run([*command, "keygen", key], check=True, capture_output=True)
    programs = [
        subprocess.Popen([*command, *words], stderr=subprocess.DEVNULL)
        for words in (["broker", "--listen", address], ["worker", "--broker", address])
    ]
    try:
        yield address
    finally:
        for program in reversed(programs):
            program.terminate()
            program.wait()


def what_the_worker_has(sample):
    held = repr(vars(sys.modules["training"]))
    return [word for word in ("token", "password") if f"made-up-{word}" in held]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, pool(folder) as address:
        os.environ.update(MADE_UP_TOKEN="made-up-token", MADE_UP_PASSWORD="made-up-password")
        Path(folder, "training.py").write_text(MODULE)
        sys.path.insert(0, folder)
        import training

        with feedline.Loader(
            training.Rows(), None, collate_fn=what_the_worker_has, broker=address
        ) as loader:
            [sent] = loader
    assert not sent, f"the worker was sent: {sent}"
    print("ok")
