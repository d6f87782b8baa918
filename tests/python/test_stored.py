"""What users stored with any release opens in this one.

Each folder of tests/stored was written by a release, and is never changed.
"""

import json
import random
import shutil
from pathlib import Path

import pytest

import feedline
from pictures import numbered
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
