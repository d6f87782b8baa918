"""Runs one loader on the photos in a store, in this process, for turns.py to time."""

import argparse
import functools
import itertools
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import turns
from recipes import BATCH_SIZE, CORES, MEAN, STD, Epoch, geometry_steps
from shard_server import http_url, s3_url, usage

SMALL_BYTES = 64 << 20
# So that all of a peer's workers hold about SMALL_BYTES, of photos of 110 KB.
_BUFFER_RECORDS = SMALL_BYTES // 110_000 // CORES
# With the files listed so many times, and this window, little stays in memory between epochs.
_REPEATS, _REPEATED_WINDOW_BYTES = 10, 256 << 20
_WORKERS: dict[str, Any] = {"num_workers": CORES, "persistent_workers": True}


def _ops() -> list[Any]:
    from feedline import ops

    return [*geometry_steps(ops), ops.Normalize(MEAN, STD)]


def photo_records(
    kind: str, steps: list[Any] | None = None, repeats: int = 1, **options: Any
) -> Any:
    from feedline import decode, sources

    make, image, label = {
        "tar": (sources.Tar, "jpg", "cls"),
        "parquet": (sources.Parquet, "image", "label"),
    }[kind]
    fields = {
        "image": decode.Image(image, steps or _ops(), layout="CHW"),
        "label": decode.Int(label),
    }
    return make([s3_url(kind)] * repeats, fields, **options)


def _feedline(source: Any, label: str | int) -> Epoch:
    from feedline import Loader

    loader = Loader(source, BATCH_SIZE, shuffle=True)
    return lambda: (len(batch[label]) for batch in loader)


def feedline_records(kind: str, served: Path, **options: Any) -> Epoch:
    return _feedline(photo_records(kind, **options), "label")


def feedline_folder(served: Path, is_remote: bool) -> Epoch:
    from feedline import sources

    root = s3_url("images") if is_remote else served / "images"
    return _feedline(sources.ImageFolder(root, _ops(), layout="CHW"), 1)


def _urls(served: Path, kind: str) -> list[str]:
    return [http_url(f"{kind}/{path.name}") for path in sorted((served / kind).glob(f"*.{kind}"))]


def _pillow_recipe() -> Any:
    from torchvision import transforms

    values = transforms.ToTensor(), transforms.Normalize(MEAN, STD)
    return transforms.Compose([*geometry_steps(transforms), *values])


def webdataset(served: Path) -> Epoch:
    import webdataset as wds

    urls = _urls(served, "tar")
    samples = wds.WebDataset(urls, shardshuffle=len(urls)).shuffle(_BUFFER_RECORDS).decode("pil")
    pairs = samples.to_tuple("jpg", "cls").map_tuple(_pillow_recipe(), int)
    loader = wds.WebLoader(pairs.batched(BATCH_SIZE), batch_size=None, **_WORKERS)
    return lambda: (len(labels) for _, labels in loader)


def litdata(served: Path, is_emptied: bool = False) -> Epoch:
    """Its cache is emptied and not limited: with room for only three chunks, a worker hangs."""
    import litdata
    import torch
    from torchvision.transforms import v2

    # It has no setting for an endpoint without TLS, and its client's own is off.
    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    values = v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)
    recipe = v2.Compose([v2.RGB(), *geometry_steps(v2), *values])
    cache = Path(tempfile.mkdtemp(dir=served.parent))
    dataset = litdata.StreamingDataset(
        s3_url("litdata"),
        cache_dir=str(cache),
        shuffle=True,
        transform=lambda sample: (recipe(sample["image"]), sample["label"]),
    )
    loader = litdata.StreamingDataLoader(dataset, batch_size=BATCH_SIZE, **_WORKERS)

    def epoch() -> Iterator[int]:
        if is_emptied:
            for chunk in cache.rglob("*.bin"):
                chunk.unlink()
        return (len(labels) for _, labels in loader)

    return epoch


def hugging_face(served: Path) -> Epoch:
    import datasets
    from torch.utils.data import DataLoader

    def augment(row: dict[str, Any]) -> dict[str, Any]:
        return {"pixel_values": recipe(row["image"].convert("RGB"))}

    def epoch() -> Iterator[int]:
        rows.set_epoch(next(numbers))
        return (len(batch["label"]) for batch in loader)

    # Or it may sleep for 5 s as an epoch ends, which is nothing in a real epoch and much in these.
    datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0
    recipe, numbers, files = _pillow_recipe(), itertools.count(), _urls(served, "parquet")
    rows = datasets.load_dataset("parquet", data_files=files, split="train", streaming=True)
    rows = rows.shuffle(0, buffer_size=_BUFFER_RECORDS).map(augment, remove_columns="image")
    loader = DataLoader(rows, BATCH_SIZE, **_WORKERS)
    return epoch


class Contestant(NamedTuple):
    title: str
    kind: str  # The files that it reads.
    make: Callable[[Path], Epoch]
    repeats: int = 1


def _records(title: str, kind: str, repeats: int = 1, **options: Any) -> Contestant:
    make = functools.partial(feedline_records, kind, repeats=repeats, **options)
    return Contestant(title, kind, make, repeats)


def _records_again(title: str, kind: str) -> Contestant:
    return _records(title, kind, _REPEATS, shuffle_bytes=_REPEATED_WINDOW_BYTES)


CONTESTANTS = {
    "feedline_local": Contestant(
        "ImageFolder, local", "images", functools.partial(feedline_folder, is_remote=False)
    ),
    "feedline_tar": _records("Tar, by default", "tar"),
    "feedline_tar_again": _records_again("Tar, larger than its memory", "tar"),
    "webdataset": Contestant("WebDataset", "tar", webdataset),
    "litdata": Contestant("LitData, by default", "litdata", litdata),
    "litdata_again": Contestant(
        "LitData, its cache emptied",
        "litdata",
        functools.partial(litdata, is_emptied=True),
    ),
    "feedline_parquet": _records("Parquet, by default", "parquet"),
    "feedline_parquet_again": _records_again("Parquet, larger than its memory", "parquet"),
    "hugging_face": Contestant("Hugging Face's streaming", "parquet", hugging_face),
    "feedline_remote_folder": Contestant(
        "ImageFolder, remote", "images", functools.partial(feedline_folder, is_remote=True)
    ),
}


def stored_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=CONTESTANTS)
    parser.add_argument("served", type=Path)
    parser.add_argument("log", type=Path, help="gets the server's figures for each turn")
    arguments = parser.parse_args()

    contestant = CONTESTANTS[arguments.name]
    batches = contestant.make(arguments.served)
    size = contestant.repeats * stored_bytes(arguments.served / contestant.kind)
    photos = contestant.repeats * len(list(arguments.served.glob("images/*/*")))
    epochs, start, before = 0, 0.0, usage()

    def epoch() -> int:
        nonlocal epochs
        epochs += 1
        if (samples := sum(batches())) != photos:
            raise SystemExit(f"{arguments.name} gave {samples} samples of {photos}")
        return samples

    def drain() -> None:
        nonlocal epochs, start, before
        # The others make nothing ahead of an epoch.
        if arguments.name in ("feedline_local", "feedline_tar", "feedline_parquet"):
            epoch()
        epochs, before, start = 0, usage(), time.perf_counter()

    def record() -> None:
        seconds, after = time.perf_counter() - start, usage()
        figures = {
            "times fetched": round((after.sent_bytes - before.sent_bytes) / size / epochs, 2),
            "server's CPU, %": 100 * (after.cpu_seconds - before.cpu_seconds) / seconds / CORES,
        }
        with arguments.log.open("a") as log:
            print(json.dumps(figures), file=log)

    turns.play(epoch, drain, record)


if __name__ == "__main__":
    main()
