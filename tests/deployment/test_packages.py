"""The wheel, the source archive and a git address, each installed far from the checkout."""

import os
import re
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from bare import needs_root, open_root, repository
from chart import ROOT, Refused, run
from image import STORE

pytestmark = pytest.mark.timeout(2400)

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
HAS_NVCC = shutil.which("nvcc") is not None

# A Python job with a stage, locally and on a pool, uses every program and both extensions.
# Its slice is a constant in the bytecode of newer Pythons.
TRAINER = """
import os, subprocess, sys
import numpy as np
import feedline

class Squares:
    def __len__(self): return 8
    def __getitem__(self, index): return np.arange(9)[:8][index] ** 2

def start(*words):
    return subprocess.Popen([sys.executable, "-m", "feedline", *words], stderr=subprocess.PIPE)

os.environ["FEEDLINE_KEY_FILE"] = "pool.key"
assert start("keygen", "pool.key").wait() == 0
broker = start("broker", "--listen", "tcp://127.0.0.1:0")
address = next(w for line in broker.stderr for w in line.decode().split() if w[:4] == "tcp:")
address = address.rstrip(",")
worker = start("worker", "--broker", address)
try:
    for pool in (None, address):
        stages = [feedline.on_workers(lambda batch: batch + 1)]
        with feedline.Loader(Squares(), 4, broker=pool, stages=stages) as loader:
            assert [batch.tolist() for batch in loader] == [[1, 2, 5, 10], [17, 26, 37, 50]]
finally:
    broker.kill(), worker.kill()
print("ok on %d.%d" % sys.version_info[:2])
"""

NEW_SYNTAX = """
import dataclasses, typing
import feedline

type Pair[T] = tuple[T, T]
type Json = int | list[Json]

@dataclasses.dataclass(slots=True, weakref_slot=True)
class Rows[T: (int, str), *Ts, **P]:
    row: Json | None

    def __len__(self): return 1
    def __getitem__[K: int](self, index: K) -> Pair[T]:
        forms = Rows[int, str, [int]], Pair[int], Json.__value__, Rows.__getitem__.__type_params__
        return repr((self, forms, typing.get_type_hints(Rows), Rows.__type_params__))

[seen] = feedline.Loader(Rows([1]), None)
assert seen == Rows([1])[0], seen
"""


@pytest.fixture(autouse=True)
def _not_this_build(monkeypatch):
    monkeypatch.delenv("PYTHONPATH")


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "dev", "wheel", folder)
    return folder


@pytest.fixture(scope="module")
def newest_python():
    prefix = STORE.parent / f"python{NEWEST}"
    if not prefix.exists():
        run("micromamba", "create", "-qy", "-c", "conda-forge", "-p", prefix, f"python={NEWEST}")
    return prefix


@pytest.fixture(scope="module")
def root(dist, newest_python):
    with open_root(dist, newest_python) as root:
        root.install("python3-venv")
        yield root


@needs_root
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_one_wheel_runs_with_no_compiler_library_or_cuda(root, dist, newest_python, version):
    (dist / "trainer.py").write_text(NEW_SYNTAX * (version == NEWEST) + TRAINER)
    printed = root.run(f"""
        if command -v cc g++ nvcc || ldconfig -p | grep -E 'zmq|jpeg|cuda'; then exit 1; fi
        PATH=$PATH:{newest_python}/bin python{version} -m venv /{version}
        cd /{version}
        bin/pip install --quiet {dist}/*.whl
        bin/feedline demo
        timeout 100 bin/python {dist}/trainer.py
    """)
    assert "The limit is" in printed
    assert printed.endswith(f"ok on {version}")


def test_the_wheel_has_each_bundled_librarys_licence(dist):
    names = zipfile.ZipFile(next(dist.glob("*-cp311-abi3-manylinux*.whl"))).namelist()
    assert any(name.startswith("feedline.libs/libzmq") for name in names)
    assert any(name.endswith("/licenses/libzmq5") for name in names)
    assert ("feedline/feedline-programs/feedline-cuda.so" in names) == HAS_NVCC


def install(folder, requirement, **variables):
    """Gives the new environment's programs. ccache has the objects, under these relative paths."""
    run(sys.executable, "-m", "venv", folder / "venv")
    quick = {
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CUDA_COMPILER_LAUNCHER": "ccache",
        "CCACHE_BASEDIR": str(folder),
        "SKBUILD_BUILD_DIR": "build/pip",
        "TMPDIR": str(folder),
    }
    environment = {**os.environ, **quick, **variables}
    run(folder / "venv/bin/pip", "install", requirement, cwd=folder, env=environment)
    return folder / "venv/bin"


def test_a_type_checker_sees_the_wheels_types(dist, tmp_path):
    programs = install(tmp_path, next(dist.glob("*.whl")))
    (tmp_path / "user.py").write_text("import feedline\nfeedline.Loader([1], shuffle='yes')\n")
    with pytest.raises(Refused, match=r'"shuffle" to "Loader" .* expected "bool"'):
        run("mypy", f"--python-executable={programs}/python", "user.py", cwd=tmp_path)


def without_nvcc():
    folders = os.environ["PATH"].split(":")
    return ":".join(folder for folder in folders if not Path(folder, "nvcc").exists())


@pytest.mark.parametrize(
    "has_cuda",
    [False, pytest.param(True, marks=pytest.mark.skipif(not HAS_NVCC, reason="needs nvcc"))],
    ids=["without CUDA", "with CUDA"],
)
@pytest.mark.parametrize("source", ["git", "archive"])
def test_pip_builds_it_from_source(dist, tmp_path, source, has_cuda):
    where = f"git+file://{repository(tmp_path)}" if source == "git" else next(dist.glob("*.tar.gz"))
    programs = install(tmp_path, where, PATH=os.environ["PATH"] if has_cuda else without_nvcc())
    assert "The limit is" in run(programs / "feedline", "demo", cwd=tmp_path)
    assert bool(list(programs.parent.rglob("feedline-cuda.so"))) == has_cuda


@needs_root
def test_each_missing_library_is_named_with_its_package(dist):
    with open_root(dist) as root:
        root.install("g++ python3-venv")
        attempt = f"python3 -m venv /venv; /venv/bin/pip install {dist}/*.tar.gz"
        with pytest.raises(Refused) as refusal:
            root.run(attempt)
    named = re.search(r"apt-get install (.*)", str(refusal.value))[1].split()
    only_for_tests_or_tools = {"ca-certificates", "ccache", "cmake", "g++", "ninja-build"}
    only_for_tests_or_tools |= {"libgmock-dev", "libgtest-dev", "python3-venv", "zlib1g-dev"}
    listed = (ROOT / "cmake/debian-packages.txt").read_text().split()
    assert set(named) == set(listed) - only_for_tests_or_tools
