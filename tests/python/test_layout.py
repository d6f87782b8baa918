"""Dependencies point one way."""

import re
import subprocess
from pathlib import Path

import pytest

import feedline

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(feedline.__file__).parent / "feedline-programs"

# What each folder's files may include, beside the folder itself. The longest match applies.
ALLOWED = {
    "actors/protocol": [],
    "actors/system": ["actors/protocol"],
    "actors/runtime": ["actors"],
    "pipeline/plan": ["actors/protocol"],
    "pipeline/ops": ["actors/protocol", "pipeline/plan"],
    "pipeline/pillow": ["pipeline/plan", "pipeline/render"],
    "pipeline/sources": [],
    "pipeline/render": ["actors/protocol", "actors/system", "pipeline"],
    "broker/core": ["actors/protocol"],
    "broker": ["actors"],
    "worker/core": ["actors/protocol"],
    "worker/executor": ["actors/protocol", "actors/system", "pipeline"],
    "worker": ["actors"],
    "commands": ["actors"],
    "trainer_client/core": ["actors/protocol"],
    "trainer_client/include": ["feedline"],
    "trainer_client/pool": ["actors", "feedline", "trainer_client/core"],
    "trainer_client/staging": [
        "actors/protocol",
        "actors/system",
        "feedline",
        "pipeline",
        "trainer_client/core",
    ],
    "trainer_client": ["actors", "feedline", "pipeline"],
}
SOURCES = [
    path
    for top in ("actors", "pipeline", "broker", "worker", "commands", "trainer_client")
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".cpp", ".hpp", ".cu")
]


def test_each_layer_includes_only_the_layers_below_it():
    assert SOURCES
    for path in SOURCES:
        name = path.relative_to(ROOT)
        layer = max((folder for folder in ALLOWED if name.is_relative_to(folder)), key=len)
        for header in re.findall(r'#include "(.*)"', path.read_text()):
            assert any(Path(header).is_relative_to(f) for f in [layer, *ALLOWED[layer]]), (
                name,
                header,
            )


@pytest.mark.parametrize("folder", ["broker/core", "worker/core", "trainer_client/core"])
def test_cores_have_no_socket_clock_randomness_or_thread(folder):
    for path in (ROOT / folder).iterdir():
        assert not re.search(
            r"#include <(.*[./].*|thread|mutex|random|ctime|.*stream)>|::now\(", path.read_text()
        ), path


def test_public_headers_need_only_the_standard_library():
    for path in (ROOT / "trainer_client/include/feedline").iterdir():
        assert not re.search(r"#include <.*[./].*>", path.read_text()), path


@pytest.mark.parametrize(
    ("program", "needed", "unwanted"),
    [
        ("executor", "libjpeg", "zmq|cuda|python"),
        ("broker", "libzmq", "jpeg|cuda"),
        ("worker", "libzmq", "jpeg|cuda"),
    ],
)
def test_programs_link_only_what_they_use(program, needed, unwanted):
    libraries = subprocess.check_output(["ldd", PROGRAMS / f"feedline-{program}"], text=True)
    assert needed in libraries
    assert not re.search(unwanted, libraries)


def test_only_the_documented_names_are_public():
    reference = (ROOT / "docs/reference.md").read_text()
    for holder in (
        feedline,
        feedline.ops,
        feedline.sources,
        feedline.Loader,
        feedline.sources.ImageFolder,
    ):
        for name in dir(holder):
            assert name.startswith("_") or re.search(rf"`[\w.]*\b{name}\b", reference), name


@pytest.mark.parametrize(
    ("package", "unwanted"),
    [
        ("_trainer", "_executor|_task_loop"),
        ("_executor", "_trainer|_native"),
        ("_patch", "_native|_executor|_task_loop|_batch|_snapshot"),
        ("_batch", "_trainer|_native|_executor|_task_loop"),
        ("_snapshot", "_trainer|_native|_executor|_task_loop|_batch"),
    ],
)
def test_python_packages_import_only_those_below_them(package, unwanted):
    paths = list((ROOT / "python/feedline" / package).rglob("*.py"))
    assert paths
    for path in paths:
        statement = rf"^ *(from|import) feedline.*\b({unwanted})\b"
        assert not re.search(statement, path.read_text(), re.MULTILINE), path


def test_the_executors_extension_links_neither_zeromq_nor_cuda():
    (extension,) = PROGRAMS.parent.glob("_task_loop*.so")
    libraries = subprocess.check_output(["ldd", extension], text=True)
    assert "libc.so" in libraries
    assert not re.search("zmq|cuda", libraries)
