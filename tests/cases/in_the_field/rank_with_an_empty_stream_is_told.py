"""A rank whose share of a stream is empty gets a warning, since the others will wait for it."""

import logging

import feedline


class OneShard:
    def __iter__(self):
        info = feedline.worker_info()
        for shard in [range(8)][info.rank :: info.world_size]:
            yield from shard


if __name__ == "__main__":
    warnings = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = warnings.append
    logging.getLogger("feedline").addHandler(handler)
    with feedline.Loader(OneShard(), 2, shard=(1, 2)) as loader:
        assert list(loader) == []
    assert warnings, "rank 1 of 2 got no batch, and nothing said so"
    print("ok")
