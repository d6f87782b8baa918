"""What users stored with any release opens in this one.

Each folder of tests/stored was written by a release, and is never changed.
"""

import base64
import json
import pickle
import random
import shutil
from pathlib import Path

import pytest
from torchvision import datasets

import feedline
from feedline import sources
from pictures import AUGMENT, as_bytes, numbered, picture
from toys import Calls, Stream, own_share

RELEASES = sorted((Path(__file__).parents[1] / "stored").iterdir())


def drawn(index):
    return 1000 * index + random.randrange(1000)


class Counting:
    """A stream with a state of its own."""

    taken = 0

    def __iter__(self):
        for index in own_share(24)[self.taken :]:
            self.taken += 1
            yield drawn(index)

    def state_dict(self):
        return {"taken": self.taken}

    def load_state_dict(self, state):
        self.taken = state["taken"]


def make(kind, photos):
    dataset, options = {
        "native": (numbered(photos, count=24), {"shuffle": True}),
        "map-style": (Calls(drawn), {"shuffle": True}),
        "sampler": (Calls(drawn), {"sampler": range(23, -1, -1)}),
        "stream": (Stream(lambda: map(drawn, own_share(24))), {}),
        "stream with state": (Counting(), {}),
    }[kind]
    return feedline.Loader(dataset, 4, seed=11, num_workers=2, **options)


def values(batches):
    return [(batch[1] if isinstance(batch, tuple) else batch).tolist() for batch in batches]


@pytest.mark.parametrize("kind", ["native", "map-style", "sampler", "stream", "stream with state"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_saved_state_resumes_where_it_did(release, kind, photos):
    saved = json.loads((release / f"{kind.replace(' ', '-')}.json").read_text())
    with make(kind, photos) as loader:
        loader.load_state_dict(saved["state"])
        assert [values(loader), values(loader)] == [saved["rest"], saved["next epoch"]]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_key_file_opens_a_pool(release, bare_pool):
    shutil.copy(release / "pool.key", bare_pool.key_file)
    bare_pool.start_broker()
    bare_pool.add_worker()
    assert values(bare_pool.loader(range(4))) == [[0, 1, 2, 3]]


@pytest.mark.parametrize("options", [{}, {"collate_fn": list}])
def test_a_state_that_counted_the_files_that_macos_leaves_goes_on_with_them(
    tmp_path, caplog, options
):
    for number in range(12):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        picture(20, 20, number).save(folder / f"{number}.png")
        (folder / f"._{number}.png").write_bytes(b"\0\5\26\7")
    counted = sources.ImageList(*zip(*datasets.ImageFolder(tmp_path).samples, strict=True), AUGMENT)
    source = sources.ImageFolder(tmp_path, AUGMENT)

    def go_on(dataset):
        with feedline.Loader(dataset, 4, shuffle=True, on_error="skip", **options) as loader:
            state = {"version": 1, "epoch": 1, "offset": 8, "size": 24, "shuffle": True, "seed": 0}
            loader.load_state_dict(state)
            batches = [*loader, *loader]
            rows = [row for batch in batches for row in batch] if options else batches
            return as_bytes(rows), loader.state_dict()

    assert go_on(source) == go_on(counted)
    assert len(source) == 12
    assert caplog.text.count("goes on with those samples") == 1


# ImageList(["/proc/self/cwd/a.png"], [7], [ops.CenterCrop(2)], layout="CHW")
PICKLE_OF_VERSION_1 = base64.b64decode(
    "gASV1QAAAAAAAACMEGZlZWRsaW5lLnNvdXJjZXOUjAlJbWFnZUxpc3SUk5QpgZR9lCiMCl9jYWxsYWJsZXOUXZSM"
    "B19zb3VyY2WUjBBmZWVkbGluZS5fbmF0aXZllIwGU291cmNllJOUKYGUQx+YkZOqQ2VudGVyQ3JvcIGkc2l6ZZEC"
    "gAGhLwDCAKDClEMsAQAAAAAAAAAHAAAAAAAAABQAAAAAAAAAL3Byb2Mvc2VsZi9jd2QvYS5wbmeUhpRijAhfbG9h"
    "ZGVyc5RoAIwIX0xvYWRlcnOUk5QpUpR1Yi4="
)


def test_a_pickled_source_of_version_1_loads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture(6, 6).save("a.png")
    image, label = pickle.loads(PICKLE_OF_VERSION_1)[0]
    assert (image.shape, label) == ((3, 2, 2), 7)
