"""What the situations share: their options, the device, and a watch on who holds it.

In a rehearsal the CPU stands for the GPU, and /dev/full for the driver's files, which a fork
inherits in the same way.
"""

import argparse
import contextlib
import os
from pathlib import Path
from typing import Any

import psutil

_parser = argparse.ArgumentParser()
_parser.add_argument("--rehearse", action="store_true", help="use the CPU in place of a GPU")
_parser.add_argument("--without-feedline", action="store_true", help="do it the usual way")
options = _parser.parse_args()

_DEVICE_FILES = "/dev/full" if options.rehearse else "/dev/nvidia"


def jax_device() -> Any:
    """JAX's default device, which is not the one that workers' arrays belong on."""
    import jax

    if not options.rehearse:
        return jax.devices("gpu")[0]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_default_device", jax.devices()[1])
    return jax.devices()[1]


def _device_files(pid: int) -> set[str]:
    """Those that a process has open or mapped. A CUDA context needs both."""
    names = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                names.append(os.readlink(link))
        names += Path(f"/proc/{pid}/maps").read_text().split()
    return {name for name in names if name.startswith(_DEVICE_FILES)}


class Watch:
    """Make it once the trainer has used the device, and call look() while workers are running."""

    def __init__(self) -> None:
        if options.rehearse:
            os.open(_DEVICE_FILES, os.O_RDWR)
        assert _device_files(os.getpid()), "the trainer itself does not seem to hold the GPU"
        self._seen: dict[tuple[int, str], set[str]] = {}
        print("The trainer has used the device, and its workers start now.", flush=True)

    def look(self) -> None:
        for child in psutil.Process().children(recursive=True):
            # Only root may look at a process that is ending.
            with contextlib.suppress(psutil.NoSuchProcess, PermissionError):
                files = _device_files(child.pid)
                self._seen.setdefault((child.pid, child.name()), set()).update(files)

    def conclude(self) -> None:
        """Call it last, so that the report tells wrong values from a held GPU."""
        print("The values are right.", flush=True)
        holders = {process: sorted(files) for process, files in self._seen.items() if files}
        assert not holders, f"{len(holders)} helper processes hold the device: {holders}"
        wanted = "" if options.without_feedline else "feedline-exec"
        assert any(name.startswith(wanted) for _, name in self._seen), "no worker was seen"
        print(f"None of {len(self._seen)} helper processes has {_DEVICE_FILES}* open or mapped.")
        print("ok")
