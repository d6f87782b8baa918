"""Workers that are not persistent see in each epoch what a new fork would, however they start."""

import gc
import os
import pathlib
import random
import select
import sqlite3
import tracemalloc
import weakref

import pytest

import feedline
from feedline._snapshot import descriptors
from feedline.torch import DataLoader
from processes import eventually, helpers
from toys import Calls

pytestmark = pytest.mark.shares_libraries

LONG = 40_000


@pytest.fixture(autouse=True)
def _without_pytests_files(monkeypatch):
    """A job that borrows a file, such as that of the captured output, is loaded for each epoch."""
    listed = descriptors.open_numbers
    pytests = listed()
    monkeypatch.setattr(descriptors, "open_numbers", lambda: listed() - pytests)


def loader_of(dataset, **options):
    return DataLoader(dataset, None, num_workers=1, collate_fn=lambda it: it, **options)


def templates():
    return {process.pid for process in helpers("job")}


def test_an_unchanged_dataset_is_loaded_once_and_each_epoch_has_new_workers_and_draws():
    seen = []
    loader = loader_of(
        Calls(lambda key: (seen.append(key), len(seen), os.getpid(), random.random())[1:], 1)
    )
    epochs = [(*next(iter(loader)), *templates()) for _ in range(3)]
    counts, workers, draws, jobs = map(set, zip(*epochs, strict=True))
    assert (counts, len(workers), len(draws), len(jobs)) == ({1}, 3, 3, 1)


@pytest.mark.parametrize(
    "form", [str, int, lambda n: (f"a/{n}", n), lambda n: pathlib.Path(f"a/{n}")]
)
def test_each_change_to_a_long_list_reaches_the_next_epoch(form):
    items = list(map(form, range(LONG)))
    loader = loader_of(Calls(lambda _: (len(items), items[20_000], items[-1]), 1))
    for change in (
        lambda: None,
        lambda: items.__setitem__(20_000, form(-1)),
        lambda: items.append(form(-2)),
        items.reverse,
        items.pop,
        lambda: items.__setitem__(-1, ["no plain item"]),
        lambda: items[-1].append(1),
    ):
        change()
        assert list(loader) == [loader.dataset[0]]


def test_no_second_copy_of_a_long_list_of_large_items_is_kept():
    blobs = [os.urandom(1000) for _ in range(LONG)]
    list(feedline.Loader(range(1), num_workers=1))
    tracemalloc.start()
    try:
        with feedline.Loader(Calls(lambda key: len(blobs[key]), 1), num_workers=1) as loader:
            list(loader)
            gc.collect()
            kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 1000 * LONG / 2


def test_a_hook_that_reads_a_file_runs_for_each_epoch(tmp_path):
    class Labels:
        def __getstate__(self):
            return "nothing"

        def __setstate__(self, _):
            self.label, self.rows = (tmp_path / "label").read_text(), (row for row in ())

        def __len__(self):
            return 1

        def __getitem__(self, key):
            return self.label

    loader = loader_of(dataset := Labels())
    for label in "abc":
        (tmp_path / "label").write_text(label)
        dataset.__setstate__(None)
        assert list(loader) == [label]


def test_a_file_that_the_trainer_closes_between_epochs_is_closed():
    reading, writing = os.pipe()
    loader = loader_of(Calls(lambda _: os.write(writing, b"once"), 1))
    assert list(loader) == [4]
    os.close(writing)
    assert os.read(reading, 9) == b"once"
    eventually(lambda: select.select([reading], [], [], 0)[0])
    assert os.read(reading, 9) == b""
    os.close(reading)


def test_a_database_is_opened_again_for_each_epoch(tmp_path):
    database = sqlite3.connect(tmp_path / "rows.db", isolation_level=None)
    database.execute("create table rows (value)")
    count = "select count(*) from rows"
    loader = loader_of(Calls(lambda _: database.execute(count).fetchone()[0], 1))
    for rows in range(3):
        assert list(loader) == [rows]
        database.execute("insert into rows values (1)")
    database.close()


def test_a_loader_that_its_own_functions_lead_back_to_is_freed_with_its_job():
    class Owner:
        def __init__(self):
            self.factor = 2
            self.loader = DataLoader(range(4), 4, num_workers=1, collate_fn=lambda _: self.factor)

    owner = Owner()
    assert list(owner.loader) == list(owner.loader) == [2]
    assert templates()
    owner = weakref.ref(owner)
    gc.collect()
    assert owner() is None
    eventually(lambda: not templates())
