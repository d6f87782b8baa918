"""Makes an executor look to torch like one of its own workers. Importing this imports torch."""

import sys
from typing import NoReturn

import torch

from feedline import _worker_info
from feedline._batch import torch_collate
from feedline._errors import NoDeviceError

_worker = sys.modules["torch.utils.data._utils.worker"]


def adopt() -> None:
    """torch has just been imported, perhaps in the middle of a batch."""
    torch_collate.replace_torchs_own()
    vars(torch.cuda)["_lazy_init"] = _refuse_device
    if (info := _worker_info.worker_info()) is not None:
        torch.default_generator.manual_seed(info.seed)
        mirror_worker_info()


def _refuse_device() -> NoReturn:
    raise NoDeviceError(
        "the dataset's code asked for a GPU, as .cuda() and .pin_memory() do, but executors have "
        "none. Return CPU tensors, and make that step a device stage: give the loader "
        'device="cuda" and stages=[feedline.on_device(fn)], or do it in the training loop'
    )


def mirror_worker_info() -> None:
    if _worker_info.current is not None:
        number, num_workers, seed, *_, dataset = _worker_info.current
        vars(_worker)["_worker_info"] = _worker.WorkerInfo(
            id=number, num_workers=num_workers, seed=seed, dataset=dataset
        )
