"""The device of the GPU benchmarks, which a rehearsal replaces with the CPU and less work."""

import argparse
import dataclasses
import sys
from typing import Any

import torch


@dataclasses.dataclass(frozen=True)
class Choice:
    is_rehearsal: bool

    @property
    def device(self) -> torch.device:
        return torch.device("cpu" if self.is_rehearsal else "cuda")

    @property
    def name(self) -> str:
        return "the CPU, which is not a GPU" if self.is_rehearsal else torch.cuda.get_device_name()

    @property
    def torch_options(self) -> dict[str, Any]:
        """For torch's own loader at its best."""
        return {"pin_memory": not self.is_rehearsal, "multiprocessing_context": "fork"}

    def synchronize(self) -> None:
        torch.get_device_module(self.device).synchronize()


def parse(parser: argparse.ArgumentParser) -> tuple[Choice, argparse.Namespace]:
    parser.add_argument("--rehearse", action="store_true", help="only try it out, on the CPU")
    arguments = parser.parse_args()
    if not (arguments.rehearse or torch.cuda.is_available()):
        sys.exit("torch finds no GPU; --rehearse tries this out on the CPU")
    return Choice(arguments.rehearse), arguments
