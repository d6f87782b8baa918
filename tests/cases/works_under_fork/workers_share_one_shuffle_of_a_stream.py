"""Workers that shuffle with one stored generator and take their share cover every item once."""

import numpy as np
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class Shards(IterableDataset):
    def __init__(self):
        self.rng = np.random.default_rng(3)

    def __iter__(self):
        info = get_worker_info()
        return iter(self.rng.permutation(1000)[info.id :: info.num_workers].tolist())


if __name__ == "__main__":
    seen = [item for batch in DataLoader(Shards(), 10, num_workers=4) for item in batch.tolist()]
    assert sorted(seen) == list(range(1000)), f"{len(set(seen))} of 1000 items arrived"
    print("ok")
