"""What `helm test` runs: loads an epoch through the pool, and checks each value."""

import socket
import sys

import numpy as np

import feedline

SAMPLES = 4096


class Squares:
    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, index: int) -> tuple[object, int, str]:
        return np.full(1024, index**2), index, socket.gethostname()


seen, hosts = [], set()
for squares, indices, makers in feedline.Loader(Squares(), 32, shuffle=True):
    if (squares != indices[:, None] ** 2).any():
        sys.exit("a batch has the wrong values")
    seen += indices.tolist()
    hosts.update(makers)
if sorted(seen) != list(range(SAMPLES)):
    sys.exit("the epoch did not have each sample once")
print(f"Loaded {len(seen)} samples, made on {', '.join(sorted(hosts))}.")
