"""The oldest torch and JAX that are supported, and what happens with older ones."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import feedline
from feedline import _floors
from feedline.torch import DataLoader
from scripts import PLAIN, ROUTED, run, write

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())


@pytest.mark.parametrize(("package", "floor"), _floors.FLOORS.items())
def test_the_floor_that_is_checked_is_the_one_declared_and_tested(package, floor):
    def dotted(numbers):
        return ".".join(map(str, numbers))

    assert PROJECT["project"]["optional-dependencies"][package] == [f"{package}>={dotted(floor)}"]
    assert f"{package}=={dotted((*floor, 0)[:3])}" in PROJECT["dependency-groups"]["oldest"]


@pytest.mark.parametrize(
    ("package", "version", "floor"),
    [
        ("torch", "1.13.1", "2.4"),
        ("torch", "2.3.1+cu121", "2.4"),
        ("torch", "2.4.0a0+f70bd71", None),
        ("torch", "2.10.0", None),
        ("torch", "unknown", None),
        ("jax", "0.4.9", "0.4.35"),
        ("jax", "0.4.34", "0.4.35"),
        ("jax", "0.4.35.dev20241020", None),
        ("jax", "0.10.2", None),
    ],
)
def test_a_python_job_names_a_framework_that_is_too_old(monkeypatch, package, version, floor):
    monkeypatch.setattr(f"{package}.__version__", version)
    if floor is None:
        assert _floors.shortfall() is None
        return
    for start in (
        lambda: list(feedline.Loader(range(4), 2, num_workers=1)),
        lambda: feedline.CpuPool(1).submit(abs, -1).result(),
        lambda: feedline.Loader(range(4), 2, framework=package),
    ):
        with pytest.raises(feedline.Error) as raised:
            start()
        assert f"{package} {version}, and feedline needs {package} {floor} or" in str(raised.value)


@pytest.mark.parametrize(("package", "version"), [("torch", "2.3.1"), ("jax", "0.4.30")])
def test_with_one_that_is_too_old_a_script_keeps_its_own_workers(tmp_path, package, version):
    source = f"""
        import torch, {package}
        {package}.__version__ = "{version}"
        loader = torch.utils.data.DataLoader(range(2), None, num_workers=1)
        print([list(loader) for _ in range(2)])
    """
    ran = run(*ROUTED, write(tmp_path, source))
    assert (ran.output, ran.starts.count("started")) == ("[[0, 1], [0, 1]]\n", 2), ran.errors
    assert ran.errors.count("feedline cannot route") == 1
    assert f"since this is {package} {version}, and feedline needs" in ran.errors


def test_the_drop_in_names_a_torch_that_is_too_old():
    source = "import torch; torch.__version__ = '2.3.1'; import feedline.torch"
    assert "torch 2.3.1, and feedline needs torch 2.4 or" in run(*PLAIN, "-c", source).errors


def test_jaxs_keys_and_the_scripts_pytrees_reach_a_pool_and_come_back(tmp_path):
    """Releases differ in how they name a key's generator, and in where they keep a node's paths."""
    source = """
        import dataclasses, feedline, jax
        from jax import tree_util

        @dataclasses.dataclass
        class Pair:
            left: int
            right: str

        class Box:
            def __init__(self, item):
                self.item = item

        class NamedBox(Box):
            pass

        tree_util.register_dataclass(Pair, ["left"], ["right"])
        tree_util.register_pytree_node(Box, lambda it: ([it.item], 0), lambda _, it: Box(*it))
        tree_util.register_pytree_with_keys(
            NamedBox,
            lambda it: ([(tree_util.GetAttrKey("item"), it.item)], 0),
            lambda _, it: NamedBox(*it),
        )
        held = jax.random.key(3, impl="rbg")

        def look(key):
            leaves = tree_util.tree_leaves_with_path([Pair(1, "a"), Box(2), NamedBox(3)])
            keys = jax.random.fold_in(key, 2), jax.random.fold_in(held, 2)
            return [tree_util.keystr(path) for path, _ in leaves], keys

        def shown(paths, keys):
            return paths, [(str(key.dtype), jax.random.bits(key).item()) for key in keys]

        with feedline.CpuPool(1) as pool:
            found = shown(*pool.submit(look, jax.random.key(1)).result())
        expected = shown(*look(jax.random.key(1)))
        print(found == expected or (found, expected))
    """
    ran = run(*PLAIN, write(tmp_path, source))
    assert ran.output == "True\n", ran.errors


def test_files_are_decoded_by_our_libjpeg_though_torchvision_has_loaded_its_own(photos):
    source = f"""if True:
        import torchvision, feedline
        source = feedline.sources.ImageFolder({str(photos)!r}, [feedline.ops.CenterCrop(8)])
        print(sum(len(labels) for _, labels in feedline.Loader(source, 32)))
    """
    ran = run(*PLAIN, "-c", source)
    assert ran.output == "96\n", ran.errors


def test_a_generator_spawns_in_a_worker_as_it_would_in_a_fork():
    """NumPy 1 pickles neither its seed sequence nor whose bit generator it shares."""

    def draws(_):
        return [parent.spawn(1)[0].random(), parent.random(), twin.random()]

    parent = np.random.default_rng(0)
    parent.spawn(2)
    twin = np.random.Generator(parent.bit_generator)
    found = list(DataLoader(range(2), None, num_workers=1, collate_fn=draws))
    assert found == [draws(0), draws(1)]
