"""The drop-in against the real thing, for streams and for torchdata's StatefulDataLoader."""

from pathlib import Path

import pytest

from scripts import PLAIN, run


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("twins", "count"), [("stream_twins", 15), ("torchdata_twins", 14)])
def test_random_stories_go_as_on_forked_workers(twins, count):
    ran = run(*PLAIN, Path(__file__).with_name(f"{twins}.py"), 0, count)
    assert ran.output == f"{count} are equal\n", ran.errors
