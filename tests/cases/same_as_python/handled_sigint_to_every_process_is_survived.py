"""A trainer that handles SIGINT finishes its epoch when the signal goes to each process of
the job.
"""

import contextlib
import signal
import time

import psutil
from torch.utils.data import DataLoader, Dataset


class Slow(Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        time.sleep(0.03)
        return index


if __name__ == "__main__":
    signal.signal(signal.SIGINT, lambda *_: print("checkpoint saved"))
    seen = []
    try:
        for batch in DataLoader(Slow(), batch_size=4, num_workers=2):
            seen += batch.tolist()
            if len(seen) == 16:
                for process in [*psutil.Process().children(recursive=True)[::-1], psutil.Process()]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.send_signal(signal.SIGINT)
                    time.sleep(0.02)
    except KeyboardInterrupt:
        pass
    assert seen == list(range(200)), (
        f"KeyboardInterrupt came from the loader after {len(seen)} samples"
    )
    print("ok")
