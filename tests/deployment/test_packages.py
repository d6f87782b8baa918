"""The wheel, the source archive and a git address, each installed far from the checkout."""

import os
import re
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import feedline
from bare import needs_root, open_root, repository
from chart import ROOT, Refused, run
from old_host import conda_prefix, open_old_host, toolchain
from pictures import write_folder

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

# It names the C and C++ runtimes that it has loaded, once an executor has hashed as it does.
RUNTIMES = """
import os, re
import feedline

class Hashes:
    def __len__(self): return 1
    def __getitem__(self, index): return hash("feedline")

assert list(feedline.Loader(Hashes(), None)) == [hash("feedline")]
loaded = set(re.findall(r"/\\S*/lib(?:stdc..|gcc_s)\\S*", open("/proc/self/maps").read()))
print(os.confstr("CS_GNU_LIBC_VERSION"), *sorted(loaded))
"""

# The error is thrown in the CUDA module, and passes through _native and nanobind's backend.
NO_GPU = """
import os
os.environ["CUDA_VISIBLE_DEVICES"] = ""
from feedline import Error, _native
try:
    _native.Copier(0)
except Error as error:
    print(error)
"""

# Every format, resampled and normalised.
PIXELS = """
import hashlib, pathlib, sys
import feedline
from feedline import ops, sources

recipe = [ops.RandomResizedCrop(96), ops.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))]
source = sources.ImageFolder(sys.argv[1], recipe, layout="CHW")
for images, _ in feedline.Loader(source, 8, seed=1):
    print(hashlib.sha256(images.tobytes()).hexdigest())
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
def wheel(dist):
    (path,) = dist.glob("*-cp311-abi3-manylinux_2_28_x86_64.whl")
    return path


@pytest.fixture(scope="module")
def unpacked(wheel, tmp_path_factory):
    """The wheel alone, for a Python that has the frameworks."""
    folder = tmp_path_factory.mktemp("unpacked")
    run(sys.executable, "-m", "pip", "install", "--no-deps", f"--target={folder}", wheel)
    return folder


@pytest.fixture(scope="module")
def old_host(wheel):
    with open_old_host(OLDEST, wheel.parent) as root:
        root.execute("python", "-m", "pip", "install", "--only-binary=:all:", wheel)
        yield root


@pytest.fixture(scope="module")
def newest_python():
    return conda_prefix(f"python{NEWEST}", f"python={NEWEST}")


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


@needs_root
def test_the_wheel_runs_with_the_runtimes_of_rhel_8(old_host):
    runtimes = old_host.execute("python", "-Werror", "-c", RUNTIMES)
    assert runtimes == "glibc 2.28 /lib64/libgcc_s.so.1 /lib64/libstdc++.so.6.0.25"
    assert "The limit is" in old_host.execute("feedline", "demo")
    assert old_host.execute("python", "-c", TRAINER) == f"ok on {OLDEST}"
    assert "runtime: CUDA 12." in old_host.execute("python", "-c", NO_GPU)


@needs_root
def test_the_wheel_gives_the_pixels_that_this_build_does(old_host, dist):
    (dist / "images").mkdir()
    arguments = "-c", PIXELS, write_folder(dist / "images", 48)
    here = run(sys.executable, *arguments, cwd=Path(feedline.__file__).parents[1]).split()
    assert len(set(here)) == 6
    assert old_host.execute("python", *arguments).split() == here


def test_the_wheel_passes_the_tests_of_formats(unpacked):
    """Some of its decoders are of other versions than this build's."""
    tests = ROOT / "tests/python/test_formats.py"
    run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", tests, cwd=unpacked)


def test_the_wheel_shares_the_cpp_runtime_with_torch_and_jax(unpacked):
    script = "import jax, torch\n" + NO_GPU + RUNTIMES + "print(feedline.__file__)"
    printed = run(sys.executable, "-c", script, cwd=unpacked)
    assert f"{unpacked}/feedline/" in printed
    assert "runtime: CUDA 12." in printed
    assert printed.count("libstdc++") == 1

    # A binary that had the heart of libstdc++ linked in would have its own exceptions and locales.
    binaries = [*unpacked.glob("feedline/*.so"), *unpacked.glob("feedline/feedline-programs/*")]
    for binary in binaries:
        assert "U __gxx_personality_v0" in run("nm", "--dynamic", binary), binary
        assert binary.read_bytes().count(b"locale::_Impl::_M_replace_facet") == 0, binary


def test_the_wheels_cuda_module_needs_no_compiling_by_an_old_driver(unpacked):
    module = unpacked / "feedline/feedline-programs/feedline-cuda.so"
    images = run(
        toolchain() / "conda/bin/cuobjdump", "--dump-resource-usage", "--all-fatbin", module
    )
    machine_code = re.findall(r"Fatbin elf code:\n=+\narch = sm_(\d+)", images)
    assert machine_code == ["70", "75", "80", "90", "100", "120"]
    assert re.findall(r"Fatbin ptx code:\n=+\narch = sm_(\d+)", images) == ["120"]
    assert "compressed" not in images
    assert "libcuda" not in run("readelf", "--dynamic", module)


def test_the_wheel_has_each_bundled_librarys_licence(wheel):
    names = "\n".join(zipfile.ZipFile(wheel).namelist())
    owners = {
        "libfmt": "fmt",
        "libhwy": "libhwy1",
        "libjpeg": "libjpeg62-turbo",
        "libpng16": "libpng",
        "libprometheus-cpp-core": "prometheus-cpp",
        "libsharpyuv": "libwebp-base",
        "libsodium": "libsodium",
        "libwebp": "libwebp-base",
        "libwebpdemux": "libwebp-base",
        "libzmq": "zeromq",
    }
    assert set(re.findall(r"feedline.libs/(.+)-[0-9a-f]{8}", names)) == owners.keys()
    assert {*owners.values(), "cuda-cudart"} <= set(re.findall(r"/licenses/(.+)/.", names))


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


@pytest.mark.parametrize(("source", "has_cuda"), [("git", False), ("archive", HAS_NVCC)])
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
