"""What a new user runs first."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import feedline
from feedline import ops, sources

ROOT = Path(__file__).parents[2]
BUILD = Path(feedline.__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def output(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_demo_needs_no_data():
    assert "The limit is" in output(sys.executable, "-m", "feedline", "demo")


def test_the_demo_loads_a_folder_and_names_a_missing_one(photos):
    assert "96 images in 4 classes" in output(sys.executable, "-m", "feedline", "demo", photos)
    result = run(sys.executable, "-m", "feedline", "demo", photos / "absent")
    assert result.returncode == 1
    assert re.fullmatch(r'feedline: ".*absent" does not exist.*\n', result.stderr)


def losses(text):
    return [float(loss) for loss in re.findall(r"loss (\d+\.\d+)", text)]


@pytest.mark.parametrize("flags", [[], ["--native"]])
def test_the_torch_example_trains(photos, flags):
    history = losses(output(sys.executable, ROOT / "examples/train_torch.py", photos, *flags))
    assert history[-1] < 0.9 * history[0]


def test_the_jax_example_trains():
    history = losses(output(sys.executable, ROOT / "examples/train_jax.py"))
    assert history[-1] < 0.5 * history[0]


def test_the_audio_example_trains():
    assert losses(output(sys.executable, ROOT / "examples/audio_stages.py"))[-1] < 0.3


def test_the_shards_example_trains_and_resumes_as_if_it_had_not_stopped(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    command = sys.executable, ROOT / "examples/train_from_shards.py"
    resumed, unbroken = output(*command), output(*command, "--stop=0")
    assert ("resumed at step 20" in resumed, "resumed" in unbroken) == (True, False)
    assert losses(resumed) == losses(unbroken)
    assert losses(resumed)[-1] < 0.5 * losses(resumed)[0]


def test_the_cpp_example_trains_when_built_against_the_installed_library(photos, tmp_path):
    output("cmake", "--install", BUILD, "--prefix", tmp_path / "prefix")
    output(
        "cmake",
        "-GNinja",
        "-S",
        ROOT / "examples",
        "-B",
        tmp_path / "build",
        f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix",
    )
    output("cmake", "--build", tmp_path / "build")
    history = losses(output(tmp_path / "build/train_linear", photos))
    assert history[-1] < 0.9 * history[0]


def test_cpp_and_python_give_the_same_bytes(photos):
    recipe = [
        ops.Resize(70, "bicubic", 100),
        ops.RandomCrop((64, 60), 4, True, (1, 2, 3)),
        ops.RandomResizedCrop(40),
        ops.RandomHorizontalFlip(),
        ops.RandomVerticalFlip(0.3),
        ops.CenterCrop(32),
        ops.Normalize(0.5, (0.2, 0.3, 0.4), "float16"),
    ]
    source = sources.ImageFolder(photos, recipe, layout="CHW")
    loader = feedline.Loader(source, 10, shuffle=True, seed=7, shard=(1, 5), uneven="drop")
    expected = b"".join(np.asarray(array).tobytes() for batch in loader for array in batch)
    assert subprocess.check_output([BUILD / "out/dump_epoch", photos]) == expected
