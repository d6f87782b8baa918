"""Writes the same records as tar shards, as Parquet and in LitData's format."""

import io
import json
import random
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from PIL import Image

PHOTOS_A_FILE = 200
ROWS_A_GROUP = 100

Photo = tuple[Path, int]


def shuffled_photos(folder: Path) -> list[Photo]:
    classes = sorted(path for path in folder.iterdir() if path.is_dir())
    photos = [(path, label) for label, own in enumerate(classes) for path in sorted(own.iterdir())]
    random.Random(0).shuffle(photos)
    return photos


def _files(photos: Sequence[Photo]) -> list[Sequence[Photo]]:
    return [photos[start : start + PHOTOS_A_FILE] for start in range(0, len(photos), PHOTOS_A_FILE)]


def write_tar(path: Path, records: Iterable[Mapping[str, bytes]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as shard:
        for number, record in enumerate(records):
            for extension, content in record.items():
                member = tarfile.TarInfo(f"{number:06}.{extension}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))


def link_shards(first: Path, count: int) -> list[Path]:
    """Many shards that take the disk of one."""
    others = [first.with_name(f"{number:04}.tar") for number in range(1, count)]
    for other in others:
        other.hardlink_to(first)
    return [first, *others]


def write_timm_info(shards: Sequence[Path], records_each: int) -> None:
    split = {
        "name": "train",
        "num_samples": records_each * len(shards),
        "filenames": [shard.name for shard in shards],
        "shard_lengths": [records_each] * len(shards),
    }
    shards[0].with_name("_info.json").write_text(json.dumps({"splits": {"train": split}}))


def tar(photos: Sequence[Photo], folder: Path) -> None:
    for number, own in enumerate(_files(photos)):
        records = ({"jpg": path.read_bytes(), "cls": b"%d" % label} for path, label in own)
        write_tar(folder / f"{number:04}.tar", records)


def parquet(photos: Sequence[Photo], folder: Path) -> None:
    import datasets
    import pyarrow as pa
    import pyarrow.parquet as pq

    features = datasets.Features(image=datasets.Image(), label=datasets.Value("int64"))
    folder.mkdir()
    for number, own in enumerate(_files(photos)):
        rows = [
            {"image": {"bytes": path.read_bytes(), "path": path.name}, "label": label}
            for path, label in own
        ]
        # A dictionary would store the copies of a photo once.
        table = pa.Table.from_pylist(rows, features.arrow_schema)
        pq.write_table(table, folder / f"{number:04}.parquet", ROWS_A_GROUP, use_dictionary=False)


def litdata(photos: Sequence[Photo], folder: Path) -> None:
    """With the writer that optimize() uses. It keeps each JPEG's bytes."""
    from litdata.streaming import Cache

    folder.mkdir()
    chunks = Cache(str(folder), chunk_size=PHOTOS_A_FILE)
    for number, (path, label) in enumerate(photos):
        with Image.open(path) as image:
            chunks[number] = {"image": image, "label": label}
    chunks.done()
    chunks.merge()


def images(photos: Sequence[Photo], folder: Path) -> None:
    for path, _ in photos:
        (own := folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        (own / path.name).symlink_to(path.resolve())


WRITERS = {write.__name__: write for write in (tar, parquet, litdata, images)}
