"""Which loader's metrics a process's remote traffic goes to."""

import os

import pytest

import feedline
from feedline import _traffic, sources
from pictures import picture
from store_web import open_web
from token_files import write_llmc

REQUESTS = "feedline_client_storage_requests_total"


@pytest.fixture
def web(tmp_path):
    picture(8, 8).save(tmp_path / "a.png")
    _traffic.take_claimed()
    with open_web(tmp_path) as web:
        yield web


def requests_of(dataset, **options):
    with feedline.Loader(dataset, 4, **options) as loader:
        assert list(loader)
        return loader.stats()[REQUESTS]


def test_a_loader_of_other_data_is_not_charged_for_opening_a_source(tmp_path, web):
    write_llmc(tmp_path / "a.bin", range(100))
    sources.Tokens(f"{web.endpoint}/a.bin", 4)
    assert web.requests
    assert requests_of(range(4), num_workers=0) == 0
    assert requests_of(sources.Tokens(tmp_path / "a.bin", 4), num_workers=0) == 0


@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_loader_counts_its_requests_and_no_others(web, num_workers):
    source = sources.ImageList([f"{web.endpoint}/a.png"] * 8, range(8))
    _traffic.take_counts()
    # An executor may have begun the next epoch.
    assert 8 <= requests_of(source, num_workers=num_workers) <= len(web.requests)


def test_a_fork_inherits_no_counts(web):
    sources.ImageList([f"{web.endpoint}/a.png"], [0])[0]
    if not (child := os.fork()):
        os._exit(any(_traffic.take_counts()))
    assert os.waitpid(child, 0)[1] == 0
    assert _traffic.take_claimed()
