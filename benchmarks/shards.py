"""The suites on shards in a store. main.py runs each with no network but loopback."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import shard_files
from recipes import BATCH_SIZE
from results import Figures, compare, run_once, tabulate
from shard_loaders import CONTESTANTS, stored_bytes
from shard_server import SERVERS, serving
from shard_trials import POOL_WORKERS, RANKS, classes_a_batch
from turns import Command

LATENCY_SECONDS = 0.03

_HERE = Path(__file__).parent
_TINY_RECORD_BYTES = 1024  # A header and one block.
_TABLES = {
    "tar, kept between epochs": ("feedline_tar", "feedline_local", "litdata"),
    "tar, fetched in each epoch": (
        "feedline_tar_again",
        "feedline_local",
        "webdataset",
        "litdata_again",
        "feedline_remote_folder",
    ),
    "Parquet, kept between epochs": ("feedline_parquet", "feedline_local", "hugging_face"),
    "Parquet, fetched in each epoch": ("feedline_parquet_again", "feedline_local", "hugging_face"),
}


def _trial(name: str, *arguments: object) -> Command:
    return [sys.executable, _HERE / "shard_trials.py", name, json.dumps(arguments)]


def _run(name: str, *arguments: object) -> Figures:
    return run_once({name: _trial(name, *arguments)})[name]


def _write_photos(served: Path, options: argparse.Namespace, kinds: set[str]) -> None:
    photos = shard_files.shuffled_photos(options.folder)
    for kind in sorted(kinds):
        shard_files.WRITERS[kind](photos, served / kind)


def shards(served: Path, options: argparse.Namespace) -> None:
    names = [name for name in CONTESTANTS if name not in options.without]
    _write_photos(served, options, {"images", *(CONTESTANTS[name].kind for name in names)})
    logs = {name: served.with_name(f"{name}.log") for name in names}
    commands: dict[str, Command] = {
        name: [sys.executable, _HERE / "shard_loaders.py", name, served, logs[name]]
        for name in names
    }
    with serving(served, options.server, LATENCY_SECONDS):
        results = compare(commands, options.rounds)
    for name, log in logs.items():
        turns = [json.loads(line) for line in log.read_text().splitlines()]
        results[name] |= {figure: [turn[figure] for turn in turns] for figure in turns[0]}
    for title, rows in _TABLES.items():
        if table := {CONTESTANTS[name].title: results[name] for name in rows if name in results}:
            tabulate(f"photos from {options.server}: {title}", table, compared=["rate"])


def shard_bytes(served: Path, options: argparse.Namespace) -> None:
    """Each rank has a process of its own, and they run in turn, so that they share nothing."""
    _write_photos(served, options, {"tar", "parquet"})
    readers = {f"{RANKS} ranks": range(RANKS), f"a pool of {POOL_WORKERS}": [None]}
    results = {}
    with serving(served, options.server, 0):
        _run("index", "tar")
        for kind in ("tar", "parquet"):
            size = stored_bytes(served / kind)
            for title, ranks in readers.items():
                for window in (2**29, 2**25):
                    runs = [_run("fetched", kind, window, rank) for rank in ranks]
                    results[f"{kind}, {title}, shuffle_bytes of {window >> 20} MiB"] = {
                        epoch: [round(sum(run[epoch][0] for run in runs) / size, 2)]
                        for epoch in runs[0]
                    }
    tabulate(f"bytes fetched, over the data's {size / 1e6:.0f} MB", results, compared=[])


def shard_start(served: Path, options: argparse.Namespace) -> None:
    """Always from the sendfile server, to which the shards can be links to one file."""
    photos = shard_files.shuffled_photos(options.folder)[: shard_files.PHOTOS_A_FILE]
    shard_files.tar(photos, served / "tar")
    shard_files.write_timm_info(shard_files.link_shards(served / "tar/0000.tar", 1024), len(photos))
    names = [name for name, it in CONTESTANTS.items() if it.kind == "tar" and it.repeats == 1]
    results: dict[str, Figures] = {}
    with serving(served, "sendfile", LATENCY_SECONDS):
        for _ in range(min(options.rounds, 3)):
            for name in (name for name in names if name not in options.without):
                os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=served.parent)
                own = results.setdefault(CONTESTANTS[name].title, {})
                for figure, runs in _run("first_batch", name, str(served)).items():
                    own.setdefault(figure, []).extend(runs)
    size = stored_bytes(served / "tar")
    tabulate(f"1,024 shards with counts, of {size / 1e6:,.0f} MB", results, compared=[])


def shard_memory(served: Path, options: argparse.Namespace) -> None:
    records_each = round(20_000 * options.scale)
    for count in (5, 50):
        first = served / str(count) / "0000.tar"
        shard_files.write_tar(first, ({"cls": b"%d" % n} for n in range(records_each)))
        shard_files.link_shards(first, count)
    results = {}
    with serving(served, "sendfile", 0):
        for count in (5, 50):
            _run("index", str(count))
            results[f"{count} shards"] = _run("memory", str(count), round(2**24 * options.scale))
    tabulate("memory, by the number of records", results, compared=[])
    small, large = results.values()
    more = {figure: large[figure][0] - small[figure][0] for figure in small}
    print(f"\nEach further record takes {1e6 * more['memory, MB'] / more['records']:.1f} bytes.")


def shard_mixing(served: Path, options: argparse.Namespace) -> None:
    labels = np.repeat(np.arange(100), round(500 * options.scale))
    window_records = round(8192 * options.scale)
    for suffix in ("tar", "tar.gz"):
        for number, own in enumerate(np.split(labels, 50)):
            records = ({"cls": b"%d" % label} for label in own)
            shard_files.write_tar(served / suffix / f"{number:04}.{suffix}", records)
    window_bytes = window_records * _TINY_RECORD_BYTES
    commands = {
        "Tar": _trial("feedline_mixing", str(served / "tar"), window_bytes),
        "Tar, gzip": _trial("feedline_mixing", str(served / "tar.gz"), window_bytes),
    }
    if "webdataset" not in options.without:
        commands["WebDataset"] = _trial("webdataset_mixing", str(served / "tar"), window_records)
    results = run_once(commands)

    draws = np.random.default_rng(0)
    for title, block in {"64 random blocks": window_records // 64, "a full shuffle": 1}.items():
        blocks = labels[: len(labels) // block * block].reshape(-1, block)
        windows = (draws.choice(blocks, window_records // block, replace=False) for _ in range(200))
        batches = (draws.choice(window.ravel(), BATCH_SIZE, replace=False) for window in windows)
        results[f"{title}, simulated"] = {"classes": [classes_a_batch(batches)["classes"]]}
    times = len(labels) / window_records
    title = f"a batch of {BATCH_SIZE}, from 100 classes in turn and {times:.1f} windows"
    tabulate(title, results, compared=[])


SUITES = {
    suite.__name__: suite
    for suite in (shards, shard_bytes, shard_start, shard_memory, shard_mixing)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--server", choices=SERVERS, required=True)
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("--scale", type=float, required=True)
    parser.add_argument("--without", nargs="*", default=[])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="feedline-bench-") as scratch:
        os.environ.update(
            XDG_CACHE_HOME=f"{scratch}/cache",
            HF_HOME=f"{scratch}/hugging-face",
            HF_ENDPOINT="http://127.0.0.1:9",
            HF_HUB_DISABLE_TELEMETRY="1",
            HF_UPDATE_DOWNLOAD_COUNTS="0",
            LITDATA_DISABLE_VERSION_CHECK="1",
            AWS_EC2_METADATA_DISABLED="true",
        )
        (served := Path(scratch, "served")).mkdir()
        SUITES[options.suite](served, options)


if __name__ == "__main__":
    main()
