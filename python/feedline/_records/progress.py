"""The progress bar of long work in the trainer."""

import threading
from typing import Any


def progress_bar(work: str, **options: Any) -> Any:
    """`options` are tqdm's, whose defaults would leave a thread and a semaphore behind."""
    from tqdm import tqdm

    bar: Any = type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})
    return bar(desc=f"feedline: {work}", miniters=1, **options)
