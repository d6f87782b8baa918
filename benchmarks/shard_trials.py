"""One trial of a loader on shards in a store, in this process. It prints its figures as JSON."""

import contextlib
import importlib
import json
import statistics
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from feedline import Loader, decode, ops, sources
from footprint import footprint
from loopback_pool import Pool
from recipes import BATCH_SIZE
from shard_loaders import CONTESTANTS, photo_records
from shard_server import s3_url, usage

RANKS = POOL_WORKERS = 4
_LABEL = {"label": decode.Int("cls")}


def index(folder: str) -> dict[str, float]:
    return {"records": len(sources.Tar(s3_url(folder)))}


def _settled_bytes() -> int:
    """Once reading ahead has stopped, so that the count does not depend on a race with it."""
    earlier, latest = -1, usage().sent_bytes
    while latest != earlier:
        time.sleep(0.25)
        earlier, latest = latest, usage().sent_bytes
    return latest


def fetched(kind: str, shuffle_bytes: int, rank: int | None) -> dict[str, float]:
    """By one rank, or else by a pool. An epoch's bytes include what was read ahead for the next."""
    figures, before = {}, usage().sent_bytes
    source = photo_records(kind, [ops.CenterCrop(32)], shuffle_bytes=shuffle_bytes)
    with contextlib.ExitStack() as stack:
        if rank is None:
            pool = stack.enter_context(Pool(POOL_WORKERS, are_apart=True))
            options: dict[str, Any] = {"broker": pool.address}
        else:
            options = {"shard": (rank, RANKS)}
        loader = stack.enter_context(Loader(source, BATCH_SIZE, shuffle=True, **options))
        for name in ("first epoch", "second epoch"):
            for _ in loader:
                pass
            after = _settled_bytes()
            figures[name], before = float(after - before), after
    return figures


def first_batch(name: str, served: str) -> dict[str, float]:
    if name == "webdataset":
        for library in ("torchvision", "webdataset"):
            importlib.import_module(library)
    before, start = usage().sent_bytes, time.perf_counter()
    batches = CONTESTANTS[name].make(Path(served))()
    next(batches)
    seconds = time.perf_counter() - start
    return {"first batch, s": seconds, "fetched, MB": (usage().sent_bytes - before) / 1e6}


def memory(folder: str, shuffle_bytes: int) -> dict[str, float]:
    """Late in an epoch, when nearly all of an index has been used and windows are still held."""
    source = sources.Tar(s3_url(folder), _LABEL, shuffle_bytes=shuffle_bytes)
    with Loader(source, 1000, shuffle=True) as loader:
        late = {len(loader) * percent // 100 for percent in range(80, 95, 2)}
        weights = [footprint() for step, _ in enumerate(loader) if step in late]
    return {"records": len(source), "memory, MB": statistics.median(weights)}


def classes_a_batch(labels: Iterable[Any]) -> dict[str, float]:
    counts = [len(np.unique(batch)) for batch in labels if len(batch) == BATCH_SIZE]
    return {"classes": statistics.mean(counts)}


def feedline_mixing(folder: str, shuffle_bytes: int) -> dict[str, float]:
    source = sources.Tar(folder, _LABEL, shuffle_bytes=shuffle_bytes)
    with Loader(source, BATCH_SIZE, shuffle=True) as loader:
        return classes_a_batch(batch["label"] for batch in loader)


def webdataset_mixing(folder: str, buffer_records: int) -> dict[str, float]:
    """At its best: one buffer, which is full from the start, and not a part for each worker."""
    import webdataset as wds

    files = sorted(map(str, Path(folder).iterdir()))
    samples = wds.WebDataset(files, shardshuffle=len(files), seed=0)
    labels = samples.shuffle(buffer_records, initial=buffer_records, seed=0).to_tuple("cls")
    return classes_a_batch(batch for (batch,) in labels.map_tuple(int).batched(BATCH_SIZE))


if __name__ == "__main__":
    trials: tuple[Any, ...] = (
        index,
        fetched,
        first_batch,
        memory,
        feedline_mixing,
        webdataset_mixing,
    )
    trial = {each.__name__: each for each in trials}[sys.argv[1]]
    print(json.dumps(trial(*json.loads(sys.argv[2]))))
