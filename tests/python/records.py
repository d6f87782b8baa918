"""Numbered records in each format, and ways to run an epoch of them on several ranks."""

import functools
import io
import itertools
import json

import feedline
from feedline import decode, ops, sources
from pictures import picture
from shards import write_lines, write_parquet, write_tar

CROP = (ops.RandomResizedCrop(24), ops.RandomHorizontalFlip())
FIELDS = {"image": decode.Image("jpg", CROP), "id": decode.Int("id")}
IDS = {"id": decode.Int("id")}
_PLAIN = {"use_dictionary": False, "write_statistics": False}
KINDS = ("tar", "gzip", "counted", "parquet", "lines")


@functools.cache
def jpeg(number):
    file = io.BytesIO()
    picture(90 + number % 7, 70 + number % 5, number).save(file, "JPEG")
    return file.getvalue()


def write_records(folder, kind, counts):
    """A file for each count. Each record has its `id`, and a `jpg` or, in lines, padding."""
    starts = [0, *itertools.accumulate(counts)]
    for number, span in enumerate(itertools.pairwise(starts)):
        rows = [{"id": it, "jpg": jpeg(it % 23)} for it in range(*span)]
        if kind == "parquet":
            write_parquet(folder / f"{number:03}.parquet", rows, 7, **_PLAIN)
        elif kind == "lines":
            rows = [{"id": it["id"], "text": "x" * 3000} for it in rows]
            write_lines(folder / f"{number:03}.jsonl", rows)
        else:
            write_tar(folder / f"{number:03}.tar", rows, "gzip" if kind == "gzip" else None)
    if kind == "counted":
        write_counts(folder, counts)
    return folder


def write_counts(folder, counts):
    names = [f"{number:03}.tar" for number in range(len(counts))]
    split = {"filenames": names, "shard_lengths": list(counts), "num_samples": sum(counts)}
    (folder / "_info.json").write_text(json.dumps({"splits": {"train": split}}))


def open_records(place, kind, **options):
    source = {"parquet": sources.Parquet, "lines": sources.JsonLines}.get(kind, sources.Tar)
    return source(place, IDS if kind == "lines" else FIELDS, **options)


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("[0-9]*"))


def samples_of(batches):
    """Each one's id and a hash of its pixels."""
    return [
        (number, hash(batch["image"][row].tobytes()) if "image" in batch else 0)
        for batch in batches
        for row, number in enumerate(batch["id"].tolist())
    ]


def run_ranks(source, ranks, batch_size, state=None, steps=None, **options):
    """Each rank's batches, and rank 0's state after them as it would come from a file."""
    options = {"shuffle": True, "seed": 5, "num_workers": 0, "uneven": "exact", **options}
    batches, states = [], []
    for rank in range(ranks):
        with feedline.Loader(source, batch_size, shard=(rank, ranks), **options) as loader:
            if state is not None:
                loader.load_state_dict(state)
            batches.append(list(itertools.islice(loader, steps)))
            states.append(loader.state_dict())
    return batches, json.loads(json.dumps(states[0]))


def all_samples(batches_by_rank):
    return [sample for batches in batches_by_rank for sample in samples_of(batches)]
