"""A variable that the script sets and the dataset reads has that value on a pool, or its
use is an error.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile

import feedline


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


class Rows:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return os.environ.get("DATA_SPLIT", "train")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, pool(folder) as address:
        os.environ["DATA_SPLIT"] = "test"
        with (
            contextlib.suppress(feedline.Error),
            feedline.Loader(Rows(), None, broker=address) as loader,
        ):
            assert (seen := list(loader)) == ["test"], seen
    print("ok")
