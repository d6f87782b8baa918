"""trainer.py KIND PHOTOS [BROKER]: reads epochs, and fails at the first batch that is wrong.

It prints the number of batches that it has checked, after each epoch, and runs until it is ended
or its standard input closes.
"""

import os
import random
import sys
import threading
import time
from pathlib import Path

import numpy as np
import xxhash

import feedline
from feedline import ops
from pictures import numbered
from toys import Calls, Stream, own_share

EPOCHS = 6  # Those that it goes round.
SAMPLES = 400
STEP_SECONDS = 0.02


def static(index):
    return np.random.randint(0, 256, 20_000, np.uint8), index


def jitter(batch):
    return batch[0] ^ np.uint8(random.randrange(256)), batch[1]


def make(kind, photos, broker):
    recipe = [ops.RandomResizedCrop(64), ops.Normalize(0.4, (0.2, 0.3, 0.4))]
    stages = [feedline.on_workers(jitter)]
    dataset, options = {
        "native": (numbered(photos, recipe, SAMPLES), {"shuffle": True}),
        "map": (Calls(static, SAMPLES), {"shuffle": True}),
        "staged": (Calls(static, SAMPLES), {"shuffle": True, "stages": stages}),
        "stream": (Stream(lambda: map(static, own_share(SAMPLES))), {}),
    }[kind]
    return feedline.Loader(dataset, 8, num_workers=2, broker=broker, **options)


def fingerprint(batch):
    return xxhash.xxh3_128_digest(batch[0].tobytes()), batch[1].tolist()


def undisturbed(kind, photos):
    with make(kind, photos, None) as loader:
        epochs = [list(map(fingerprint, loader)) for _ in range(EPOCHS)]
    for epoch in epochs:
        assert sorted(index for _, indices in epoch for index in indices) == list(range(SAMPLES))
    return epochs


def main(kind, photos, broker=None):
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(1)), daemon=True).start()
    expected = undisturbed(kind, Path(photos))
    checked = 0
    print(checked, flush=True)
    while True:
        with make(kind, Path(photos), broker) as loader:
            for _ in range(20):
                epoch = random.randrange(EPOCHS)
                loader.set_epoch(epoch)
                leaves_at = random.randrange(5 * len(expected[epoch]))
                kept = []  # Checked at the end too, since a batch must not change once delivered.
                for batch, wanted in zip(loader, expected[epoch], strict=True):
                    assert fingerprint(batch) == wanted, (epoch, len(kept))
                    kept.append(batch)
                    time.sleep(STEP_SECONDS)
                    if len(kept) == leaves_at:
                        break
                assert list(map(fingerprint, kept)) == expected[epoch][: len(kept)], epoch
                checked += len(kept)
                print(checked, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
