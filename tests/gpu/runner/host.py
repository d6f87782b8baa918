"""Describes the host, and gives the checks their environment on it."""

import importlib.metadata
import importlib.util
import os
import platform
import resource
import shutil
import sys
import sysconfig
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

from runner.supervisor import Task

_PACKAGES = "torch torchvision jax jaxlib keras lightning numpy pillow pytest nanobind-backend"
_SETTINGS = "CUDA_", "JAX_", "XLA_", "PYTORCH_", "OMP_", "LD_PRELOAD"
_PROBES = {
    "The driver's CUDA": """
import ctypes
version = ctypes.c_int()
ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
print(f"{version.value // 1000}.{version.value % 1000 // 10}")
""",
    "torch": """
import torch
names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
print(f"built for CUDA {torch.version.cuda}, and sees {names or 'no GPU'}")
""",
    "JAX": "import jax; print('sees', [device.device_kind for device in jax.devices()])",
}


def prepare(bundle: Path, scratch: Path, is_rehearsal: bool) -> None:
    """Changes this process's environment and folder, which the checks inherit."""
    for name in list(os.environ):
        if name.startswith(
            ("FEEDLINE_", "_FEEDLINE_", "JAX_PLATFORM", "PYTHONDONTWRITE", "GTEST_")
        ):
            del os.environ[name]
    _prepend("LD_LIBRARY_PATH", bundle / "out", bundle / "lib")
    _prepend("PYTHONPATH", bundle / "python", scratch / "packages")
    os.environ.update(
        KERAS_HOME=str(scratch / "keras"),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        PYTHONFAULTHANDLER="1",
        PYTHONUNBUFFERED="1",
        TMPDIR=str(scratch),
        XLA_PYTHON_CLIENT_PREALLOCATE="false",  # Several checks share the GPU.
    )
    if is_rehearsal:
        os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    if _compiles_at_each_import("torch"):
        os.environ["PYTHONPYCACHEPREFIX"] = str(scratch / "bytecode")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.chdir(scratch)


def _compiles_at_each_import(package: str) -> bool:
    """As in a read-only image with no bytecode, where that would be most of a check's time."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.cached is None or os.path.exists(spec.cached):
        return False
    return not os.access(Path(spec.cached).parents[1], os.W_OK)


def _prepend(variable: str, *folders: Path) -> None:
    os.environ[variable] = os.pathsep.join(filter(None, [*map(str, folders), os.getenv(variable)]))


def supply_packages(bundle: Path, scratch: Path) -> dict[str, str]:
    """Unpacks the bundle's wheels of packages that the host lacks, and gives their versions."""
    supplied = {}
    for folder in ("any", sysconfig.get_python_version()):
        for wheel in sorted(bundle.glob(f"wheels/{folder}/*.whl")):
            name, version, *_ = wheel.name.split("-")
            if _version(name) is None:
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(scratch / "packages")
                supplied[name.replace("_", "-")] = version
    return supplied


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def describe(bundle: Path, supplied: dict[str, str]) -> Iterator[str]:
    """What can be told with no call to the driver, which might hang."""
    driver = Path("/proc/driver/nvidia/version")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    shared = shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else 0
    locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    yield f"Date: {time.strftime('%F %T %Z')}"
    yield f"Kernel: {platform.release()} {platform.machine()}, {' '.join(platform.libc_ver())}"
    if os.access(driver, os.R_OK):
        yield f"Driver: {' '.join(driver.read_text().partition('GCC')[0].split())}"
    yield (
        f"Host: {len(os.sched_getaffinity(0))} cores, {memory / 2**30:.0f} GiB, "
        f"{shared / 2**30:.1f} GiB in /dev/shm, "
        f"ulimit -l {locked >> 10 if locked >= 0 else 'unlimited'}"
    )
    yield f"Python: {platform.python_version()} at {sys.executable}"
    installed = (f"{name} {_version(name)}" for name in _PACKAGES.split() if _version(name))
    yield f"The host's packages: {', '.join(installed)}"
    carried = (f"{name} {version}" for name, version in supplied.items())
    yield f"From the bundle: {', '.join(carried) or 'none'}"
    if missing := [name for name in _PACKAGES.split() if not (_version(name) or name in supplied)]:
        yield f"MISSING: {', '.join(missing)}; set PYTHON to an interpreter that has them"
    settings = (f"{key}={value}" for key, value in os.environ.items() if key.startswith(_SETTINGS))
    yield f"Variables: {' '.join(sorted(settings))}"
    yield (bundle / "built.txt").read_text().strip()


def probes(limit_seconds: float) -> list[Task]:
    """Each prints a line about the driver or the devices."""
    query = "--query-gpu=name,driver_version,memory.total,compute_mode", "--format=csv,noheader"
    return [
        Task("GPU, driver, memory, mode", ["nvidia-smi", *query], limit_seconds),
        *(
            Task(name, [sys.executable, "-c", code], limit_seconds)
            for name, code in _PROBES.items()
        ),
    ]
