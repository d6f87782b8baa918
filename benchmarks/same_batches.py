"""Checks that two epochs of each photo workload are those of plain Python, bit for bit.

It runs itself as a script that knows nothing of feedline, plainly and under `feedline run`.
"""

import argparse
import hashlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from workloads import PHOTO_WORKLOADS, WORKLOADS

Digests = dict[str, list[str]]  # Of each batch, by trial.


def _feed(hasher: Any, value: Any) -> None:
    if isinstance(value, dict | list):
        for item in value.items() if isinstance(value, dict) else enumerate(value):
            hasher.update(repr(item[0]).encode())
            _feed(hasher, item[1])
    else:
        hasher.update(repr((type(value), value.dtype, value.shape, value.stride())).encode())
        hasher.update(value.numpy().tobytes())


def two_epochs(dataset: Any, batch_size: int, is_persistent: bool, kills: bool) -> list[str]:
    import torch

    torch.manual_seed(0)
    loader = torch.utils.data.DataLoader(
        dataset, batch_size, shuffle=True, num_workers=2, persistent_workers=is_persistent
    )
    digests = []
    for epoch in range(2):
        batches: Any = iter(loader)
        for step, batch in enumerate(batches):
            _feed(hasher := hashlib.sha256(), batch)
            digests.append(hasher.hexdigest())
            if kills and (epoch, step) == (1, 0):
                os.kill(batches._workers[0].pid, signal.SIGKILL)
    return digests


def trials(folder: Path, names: list[str], batch_size: int, is_routed: bool) -> Digests:
    found: Digests = {}
    for name in names:
        dataset = WORKLOADS[name].make(1, folder)
        if len(dataset) <= 4 * batch_size:
            sys.exit(f"{name} needs five batches, for one to follow the kill; lower --batch-size")
        for is_persistent in (False, True):
            trial = f"{name}, {'persistent' if is_persistent else 'new'} workers"
            found[trial] = two_epochs(dataset, batch_size, is_persistent, kills=False)
            found[f"{trial}, one killed"] = (
                two_epochs(dataset, batch_size, is_persistent, kills=True)
                if is_routed
                else found[trial]
            )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder of images for each class")
    parser.add_argument("--workloads", nargs="+", default=PHOTO_WORKLOADS, choices=PHOTO_WORKLOADS)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--side", choices=("plain", "routed"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        is_routed = options.side == "routed"
        print(json.dumps(trials(options.folder, options.workloads, options.batch_size, is_routed)))
        return

    def run(side: str, *way: str) -> Digests:
        command = [sys.executable, *way, *sys.argv, "--side", side]
        digests: Digests = json.loads(subprocess.check_output(command))
        return digests

    expected, found = run("plain"), run("routed", "-m", "feedline", "run")
    for trial, digests in expected.items():
        print(f"{trial}: {len(digests)} batches", "equal" if found[trial] == digests else "DIFFER")
    sys.exit(found != expected)


if __name__ == "__main__":
    main()
