"""Dependencies point one way."""

import ast
import collections
import functools
import graphlib
import re
import subprocess
from pathlib import Path

import pytest

import feedline

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(feedline.__file__).parent / "feedline-programs"


def client(folders):
    return [f"trainer_client/{folder}" for folder in folders.split()]


# What each folder's files may include, beside the folder itself. The longest match applies.
ALLOWED = {
    "actors/protocol": [],
    "actors/system": ["actors/protocol"],
    "actors/runtime": ["actors"],
    "pipeline/plan": ["actors/protocol"],
    "pipeline/ops": ["actors/protocol", "pipeline/plan"],
    "pipeline/codecs": ["pipeline/plan"],
    "pipeline/pillow": ["pipeline/plan"],
    "pipeline/retouch": ["actors/protocol", "pipeline/codecs", "pipeline/pillow", "pipeline/plan"],
    "pipeline/render": [
        "actors/protocol",
        *(f"pipeline/{folder}" for folder in ("codecs", "ops", "pillow", "plan", "retouch")),
    ],
    "pipeline/files": ["actors/protocol", "actors/system", "pipeline/codecs", "pipeline/render"],
    "pipeline/batch": ["actors/protocol", "actors/system", "pipeline"],
    "pipeline/mixing": [],
    "pipeline/sound": [],
    "pipeline/tokens": ["actors/protocol", "actors/system"],
    "broker/core": ["actors/protocol"],
    "broker": ["actors"],
    "worker/core": ["actors/protocol"],
    "worker/executor": ["actors/protocol", "actors/system", "pipeline"],
    "worker": ["actors"],
    "commands": ["actors"],
    "trainer_client/core": ["actors/protocol"],
    "trainer_client/include": ["feedline"],
    "trainer_client/settings": ["actors", "feedline", "trainer_client/core"],
    "trainer_client/pool": ["actors", "feedline", "pipeline/render", *client("core settings")],
    "trainer_client/monitoring": ["actors", "feedline", *client("core settings pool")],
    "trainer_client/staging": ["actors/protocol", "actors/system", "feedline", *client("pool")],
    "trainer_client/cuda": ["feedline", *client("staging")],
    "trainer_client/loader": [
        "actors",
        "feedline",
        "pipeline",
        *client("core settings pool monitoring staging"),
    ],
    "trainer_client/api": ["actors", "feedline", "pipeline", *client("loader settings")],
    "python/bindings/trainer": ["actors", "feedline", "pipeline", "trainer_client"],
    "python/bindings/executor": ["actors/system", "worker/executor"],
    "python/bindings/failures": ["actors/protocol"],
    "python/bindings/pixels": ["pipeline/pillow", "pipeline/render"],
    "python/bindings/graph": [],
    "python/bindings/copies": [],
}
SOURCES = [
    path
    for top in {folder.partition("/")[0] for folder in ALLOWED}
    for path in (ROOT / top).rglob("*")
    if path.suffix in (".cpp", ".hpp", ".cu")
]

# The Python package's parts, from the bottom up. Each may import only from earlier lines.
LAYERS = [
    "_errors _imports _isolation _stage _worker_info _semaphores _traffic",
    "_native _task_loop _pixels _failures _graph _set_tables",
    "_arguments",
    "_floors _routing_options _source_base _pillow_reader",
    "_snapshot _pillow _storage ops _columns",
    "_media",
    "_batch decode",
    "_records",
    "_tokens _mix",
    "sources _executor",
    "_forked_worker _start",
    "_trainer.host_parts",
    "_trainer.lightning _trainer.log _trainer.shard _trainer.dataset_spec",
    "_trainer.devices _trainer.global_batch",
    "_trainer.runners",
    "_trainer.delivery _trainer.cpu_pool",
    "_trainer.orders _trainer.stages",
    "_trainer.engine _trainer.drop_in",
    "_trainer.placed_loader",
    "_trainer.loader _patch",
    "torch _cli",
    "__main__",
]
PACKAGE = ROOT / "python/feedline"
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py*")
    if path.suffix != ".pyc" and path != PACKAGE / "__init__.py" and "site" not in path.parts
}


@functools.cache
def imports_of(module):
    """Those in functions and for type checkers count too, and so do modules' names in strings."""
    names = []
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                names.append(whole if whole.removeprefix("feedline.") in MODULES else node.module)
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.Call) and "import_module" in ast.unparse(node.func):
            names += re.findall(r"feedline(?:\.\w+)+", ast.unparse(node))
    own = {name.removeprefix("feedline.") for name in names if name.startswith("feedline.")}
    return own & MODULES.keys()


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
        feedline.decode,
        feedline.ops,
        feedline.sources,
        feedline.Loader,
        feedline.sources.ImageFolder,
    ):
        for name in dir(holder):
            assert name.startswith("_") or re.search(rf"`[\w.]*\b{name}\b", reference), name


def test_each_python_package_imports_only_those_below_it():
    heights = {part: height for height, line in enumerate(LAYERS) for part in line.split()}

    def part_of(module):
        (part,) = (it for it in heights if f"{module}.".startswith(f"{it}."))
        return part

    for module in MODULES.keys() - {"_trainer"}:
        for other in imports_of(module) - {"_trainer"}:
            own, theirs = part_of(module), part_of(other)
            assert own == theirs or heights[own] > heights[theirs], (module, other)


def test_no_python_modules_import_each_other():
    graphlib.TopologicalSorter({module: imports_of(module) for module in MODULES}).prepare()


def test_no_cpp_files_include_each_other():
    graph = collections.defaultdict(set)
    for path in SOURCES:
        own = path.relative_to(ROOT).with_suffix("")
        headers = re.findall(r'#include "(.*)"', path.read_text())
        graph[own] |= {Path(header).with_suffix("") for header in headers} - {own}
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    ("packages", "unwanted"),
    [
        ("_trainer", {"_executor", "_task_loop"}),
        ("_executor", {"_native"}),
        ("_batch _snapshot _pillow", {"_native", "_task_loop"}),
        ("_patch", {"_native", "_task_loop", "_batch", "_snapshot"}),
    ],
)
def test_each_side_of_a_job_keeps_to_its_own_extension(packages, unwanted):
    for module in MODULES:
        if module.partition(".")[0] in packages.split():
            assert not unwanted & {it.partition(".")[0] for it in imports_of(module)}, module


def test_the_executors_extension_links_neither_zeromq_nor_cuda():
    (extension,) = PROGRAMS.parent.glob("_task_loop*.so")
    libraries = subprocess.check_output(["ldd", extension], text=True)
    assert "libc.so" in libraries
    assert not re.search("zmq|cuda", libraries)
