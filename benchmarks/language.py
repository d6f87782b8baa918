"""One trial of token files, mixtures, packing or buckets, in this process."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch  # noqa: F401  A trainer has imported it before it makes a loader.

import feedline
import turns
from feedline import sources
from footprint import footprint
from workloads import TOKENS_PER_WINDOW, WORKLOADS, Dataset

PARTS = 10
_WORKLOAD = WORKLOADS["tokens"]
_RANKS = 1024
_EXAMPLES = 10_000_000
_BATCHES_BEFORE_WEIGHING = 2000


def _tokens(path: Path, **options: Any) -> sources.Tokens:
    return sources.Tokens(path, TOKENS_PER_WINDOW, dtype="uint16", **options)


def _mixture(paths: list[Path]) -> feedline.Mix:
    return feedline.Mix(list(map(_tokens, paths)), range(1, PARTS + 1))


def rate(kind: str, folder: Path) -> None:
    """On the file of the `tokens` workload, or on ten that it is cut into."""
    tokens = _WORKLOAD.make(1, folder).tokens
    dataset: Any
    if kind == "mixture":
        paths = [folder / f"part-{number}.bin" for number in range(PARTS)]
        for path, part in zip(paths, np.array_split(tokens, PARTS), strict=True):
            part.tofile(path)
        dataset = _mixture(paths)
    else:
        dataset = _tokens(Path(tokens.filename), style=kind, eos=0)
    options = {"shuffle": True, "num_workers": _WORKLOAD.workers, "framework": "torch"}
    loader = feedline.Loader(dataset, _WORKLOAD.batch_size, **options)  # type: ignore[arg-type]

    def epoch() -> int:
        return sum(len(batch["input_ids"]) for batch in loader)

    turns.play(epoch, epoch)


def first_batch(setting: str, folder: Path) -> dict[str, float]:
    """From making the sources on. `setting` is the tokens, the rank and the share that is done."""
    tokens, rank, done = map(float, setting.split())
    paths = [folder / f"sparse-{tokens:g}-{number}.bin" for number in range(PARTS)]
    for path in paths:
        with path.open("wb") as file:
            file.truncate(int(tokens) // PARTS * 2)
    start = time.perf_counter()
    mixture = _mixture(paths)
    loader = feedline.Loader(mixture, _WORKLOAD.batch_size, shuffle=True, shard=(int(rank), _RANKS))
    if done:
        state = loader.state_dict()
        for part in state["parts"]:
            part["samples"] = int(done * len(mixture) * part["weight"] / sum(mixture.weights))
        loader.load_state_dict({**state, "offset": sum(it["samples"] for it in state["parts"])})
    next(batches := iter(loader))
    seconds = time.perf_counter() - start
    for _ in zip(range(_BATCHES_BEFORE_WEIGHING), batches, strict=False):
        pass
    return {"first batch, s": seconds, "memory, MB": footprint()}


def _lengths(sigma: str, count: int) -> Any:
    """Their median is 245, and they are cut to a row."""
    drawn = np.random.default_rng(0).lognormal(5.5, float(sigma), count)
    return np.clip(drawn, 1, TOKENS_PER_WINDOW).astype(np.int64)


class Numbers(Dataset):
    def __getitem__(self, index: int) -> int:
        return index


def packing(sigma: str, folder: Path) -> dict[str, float]:
    lengths = _lengths(sigma, _EXAMPLES)
    start = time.perf_counter()
    rows = feedline.Pack(Numbers(_EXAMPLES), TOKENS_PER_WINDOW, lengths=lengths)
    seconds = time.perf_counter() - start
    return {"planning, s": seconds, "padding, %": 100 - 100 * rows.fill}


def buckets(sigma: str, folder: Path) -> dict[str, float]:
    """One of eight ranks, beside shuffled batches of as many samples on average."""
    lengths, most = _lengths(sigma, 1_000_000), 8 * TOKENS_PER_WINDOW
    options: Any = {"shuffle": True, "shard": (3, 8), "num_workers": 0}
    start = time.perf_counter()
    loader = feedline.Loader(Numbers(len(lengths)), lengths=lengths, max_padded=most, **options)
    batches = iter(loader)
    seconds = time.perf_counter() - start
    own = [lengths[batch] for batch in batches]
    tokens, size = sum(it.sum() for it in own), sum(map(len, own)) // len(own)
    plain = lengths[: len(lengths) // size * size].reshape(-1, size)
    return {
        "starting, s": seconds,
        "padding, %": 100 - 100 * tokens / sum(len(it) * it.max() for it in own),
        "of max_padded, %": 100 * tokens / most / len(own),
        "padding with no buckets, %": 100 - 100 * plain.mean() / plain.max(axis=1).mean(),
    }


_TRIALS: dict[str, Callable[[str, Path], dict[str, float]]] = {
    trial.__name__: trial for trial in (first_batch, packing, buckets)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["rate", *_TRIALS])
    parser.add_argument("setting")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.trial == "rate":
        rate(arguments.setting, arguments.folder)
    else:
        print(json.dumps(_TRIALS[arguments.trial](arguments.setting, arguments.folder)))


if __name__ == "__main__":
    main()
