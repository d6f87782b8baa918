"""Measures feedline beside its peers. Run it with nothing else running."""

import argparse
import functools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

import media
import overheads
import shard_loaders
import shards
from loopback_pool import Pool
from recipes import CONTESTANTS, CORES
from results import compare, run_once, tabulate
from shard_server import SERVERS
from turns import Command
from workloads import PHOTO_WORKLOADS, STRAGGLERS_IDEAL, WORKLOADS

_HERE = Path(__file__).parent
_TRIAL = sys.executable, _HERE / "trial.py"
_LANGUAGE = sys.executable, _HERE / "language.py"
_RUN = sys.executable, "-m", "feedline", "run"
_REMOTE = sys.executable, _HERE / "remote.py"
_BUILT = _HERE.parent / "build/release/out"
_UNPLUGGED = "unshare", "-rn", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"
# These peers each need an environment of their own, from conda-forge.
_CONDA_PACKAGES = {"dali": "nvidia-dali-python", "tf_data": "tensorflow-cpu"}
_PYTHON_PEERS = "drop_in", "drop_in_not_persistent", "torch", "torch_no_workers", "grain", "spdl"
_TOO_SLOW_ALONE = *PHOTO_WORKLOADS, "stragglers"
_GAIN_BY_BATCH = ("tiny",)
_HEAVY_PEERS = "torch_fork", "torch_spawn"
_FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    "progressive JPEG": (".jpg", {"quality": 90, "progressive": True}),
    "PNG": (".png", {}),
    "TIFF": (".tif", {"compression": "tiff_lzw"}),
}
_LIGHT_WORKLOADS = [name for name in WORKLOADS if name != "heavy"]


def link_copies(source: Path, target: Path, copies: int) -> None:
    for file in source.glob("*/*"):
        (target / file.parent.name).mkdir(exist_ok=True)
        for copy in range(copies):
            (target / file.parent.name / f"{copy}_{file.name}").symlink_to(file.resolve())


def interpreter(name: str, environments: Path) -> Path:
    if name not in _CONDA_PACKAGES:
        return Path(sys.executable)
    home = environments / f"peer-{name}"
    if not (home / "bin/python").exists():
        if shutil.which("micromamba") is None:
            sys.exit(f"{name} is installed with micromamba; install that, or pass --without {name}")
        command = ["micromamba", "create", "-qy", "-c", "conda-forge", _CONDA_PACKAGES[name]]
        subprocess.run([*command, "-p", str(home)], check=True)
    return home / "bin/python"


def both_ways(script: Command) -> dict[str, Command]:
    return {"feedline run": [*_RUN, *script], "python": [sys.executable, *script]}


def compare_scripts(scripts: Mapping[str, Command], rounds: int) -> None:
    for title, script in scripts.items():
        tabulate(f"photos, by a script with {title}", compare(both_ways(script), rounds))


def native(folder: Path, options: argparse.Namespace) -> None:
    names = [name for name in CONTESTANTS if name not in options.without]
    pythons = {name: interpreter(name, options.environments) for name in names}
    for title, flags in {"photos": ["--normalize"], "photos-u8": []}.items():
        commands: dict[str, Command] = {
            name: [pythons[name], _HERE / "recipes.py", name, folder, *flags] for name in names
        }
        tabulate(f"{title}, each loader's own ops", compare(commands, options.rounds))
    print()
    overheads.report(folder, options.epochs)


def _own_ops(name: str, folder: Path) -> Command:
    return [sys.executable, _HERE / "recipes.py", name, folder, "--normalize"]


def recipes(folder: Path, options: argparse.Namespace) -> None:
    commands = {name: _own_ops(f"{name}_erasing", folder) for name in ("feedline", "torch")}
    tabulate("photos with RandAugment and RandomErasing", compare(commands, options.rounds))
    commands = {
        "feedline": _own_ops("feedline_two_views", folder),
        "torch": [*_TRIAL, "rate", "torch", "two-views", folder],
    }
    tabulate("two-views, with feedline's ops", compare(commands, options.rounds))


def formats(folder: Path, options: argparse.Namespace) -> None:
    for title, (suffix, settings) in _FORMATS.items():
        with tempfile.TemporaryDirectory() as saved, tempfile.TemporaryDirectory() as linked:
            for file in options.folder.glob("*/*"):
                (own := Path(saved, file.parent.name)).mkdir(exist_ok=True)
                Image.open(file).convert("RGB").save(own / f"{file.stem}{suffix}", **settings)
            link_copies(Path(saved), Path(linked), options.copies)
            commands = {name: _own_ops(name, Path(linked)) for name in ("feedline", "torch_usual")}
            tabulate(f"photos as {title}", compare(commands, options.rounds))


def unedited(folder: Path, options: argparse.Namespace) -> None:
    scripts: dict[str, Command] = {
        "RandAugment": [_HERE / "recipes.py", "torch_augmented", folder, "--normalize"],
        "timm's loader": [_HERE / "timm_training.py", folder, "--timed"],
    }
    compare_scripts(scripts, options.rounds)


def training(folder: Path, options: argparse.Namespace) -> None:
    scripts: dict[str, Command] = {
        "ResNet-50 on a GPU": [_HERE / "resnet_training.py", folder],
        "timm's loader on a GPU": [_HERE / "timm_training.py", folder, "--timed", "--device=cuda"],
    }
    compare_scripts(scripts, options.rounds)


def storage(folder: Path, options: argparse.Namespace) -> None:
    script = _own_ops("feedline", folder)
    slowed = ["env", f"LD_PRELOAD={_BUILT / 'libslow_storage.so'}", f"SLOW_FOLDER={folder}"]
    commands: dict[str, Command] = {
        "5 ms more for each file": [*slowed, *script],
        "as it is": script,
    }
    tabulate("photos, on slow storage", compare(commands, options.rounds))


def python(folder: Path, options: argparse.Namespace) -> None:
    for workload in options.workloads:
        without = [*options.without, *["torch_no_workers"] * (workload in _TOO_SLOW_ALONE)]
        names = [name for name in ("feedline", *_PYTHON_PEERS) if name not in without]
        commands: dict[str, Command] = {
            name: [*_TRIAL, "rate", name, workload, folder] for name in names
        }
        results = compare(commands, options.rounds)
        if workload == "stragglers":
            results["the ideal"] = {"rate": [STRAGGLERS_IDEAL] * options.rounds}
        tabulate(f"{workload}, as a Python dataset", results)


def drop_in(folder: Path, options: argparse.Namespace) -> None:
    for workload in options.workloads:
        commands = both_ways([_HERE / "trial.py", "rate", "torch", workload, folder])
        if workload in _GAIN_BY_BATCH and "drop_in_by_batch" not in options.without:
            commands["drop_in_by_batch"] = [*_TRIAL, "rate", "drop_in_by_batch", workload, folder]
        tabulate(f"{workload}, by the drop-in", compare(commands, options.rounds))


def epochs(folder: Path, options: argparse.Namespace) -> None:
    for workload, scale in {"by-hand": 0.2, "small": 0.8, "compute": 1}.items():
        script: Command = [
            _HERE / "trial.py",
            "rate",
            "torch_fork",
            workload,
            folder,
            f"--scale={scale}",
        ]
        title = f"{workload}, in epochs of about a second with new workers"
        tabulate(title, compare(both_ways(script), options.rounds))
    for flags in ("1000000", "1000000 --shuffle", "10000000 --shuffle --weigh"):
        script = [_HERE / "new_workers.py", *flags.split()]
        tabulate(f"a list of paths: {flags}", run_once(both_ways(script)))


def heavy(folder: Path, options: argparse.Namespace) -> None:
    names = [name for name in ("feedline", *_HEAVY_PEERS) if name not in options.without]
    commands: dict[str, Command] = {
        name: [*_TRIAL, "starts", name, "heavy", folder] for name in names
    }
    tabulate("heavy", run_once(commands))


def growth(folder: Path, options: argparse.Namespace) -> None:
    trials = [("whole", workload, 10.0) for workload in options.workloads]
    for trial, workload, larger in (*trials, ("whole", "heavy", 1.0), ("starts", "heavy", 1.0)):
        commands: dict[str, Command] = {
            f"{scale:g} times": [*_TRIAL, trial, "feedline", workload, folder, f"--scale={scale}"]
            for scale in (larger, larger / 10)
        }
        tabulate(f"feedline, by the size of {workload}", run_once(commands))


def tokens(folder: Path, options: argparse.Namespace) -> None:
    commands: dict[str, Command] = {
        "sources.Tokens": [*_LANGUAGE, "rate", "plain", folder],
        "torch": [*_TRIAL, "rate", "torch", "tokens", folder],
        "a mixture of ten": [*_LANGUAGE, "rate", "mixture", folder],
        'style="transformers"': [*_LANGUAGE, "rate", "transformers", folder],
    }
    tabulate("tokens", compare(commands, options.rounds))


def language(folder: Path, options: argparse.Namespace) -> None:
    trials = {
        "first_batch": ("1e12 0 0", "1e12 1023 0", "1e12 511 0.5", "1e12 7 0.8", "2e11 0 0"),
        "packing": ("0.5", "1", "1.5"),
        "buckets": ("0.5", "1", "1.5"),
    }
    titles = "tokens, rank of 1,024, and share done", "Pack, by sigma", "buckets, by sigma"
    for title, (trial, settings) in zip(titles, trials.items(), strict=True):
        commands: dict[str, Command] = {it: [*_LANGUAGE, trial, it, folder] for it in settings}
        tabulate(title, run_once(commands), compared=())


def stages(folder: Path, options: argparse.Namespace) -> None:
    def commands(trial: str, *names: str) -> dict[str, Command]:
        return {name: [sys.executable, _HERE / "stages.py", trial, name, folder] for name in names}

    waits = commands("rate", "one stage", "workers, device, workers", "dataset, device, workers")
    tabulate("batches through stages that wait", compare(waits, options.rounds))
    pools = commands("rate", "CpuPool", "ProcessPoolExecutor")
    tabulate("arrays of 10 MB", compare(pools, options.rounds))
    takers = "native", "feedline tokens", "feedline big", "torch big", "two tensors from NumPy"
    tabulate("a ready batch", run_once(commands("take", *takers)))


def scaling(folder: Path, options: argparse.Namespace) -> None:
    commands: dict[str, Command] = {
        f"{workers} worker(s)": [*_REMOTE, "scaling", folder, f"--workers={workers}"]
        for workers in (1, 2, 4, 8, 16)
    }
    tabulate("waiting samples, for each worker", compare(commands, options.rounds))


def routing(folder: Path, options: argparse.Namespace) -> None:
    with Pool(workers=0) as pool:
        commands: dict[str, Command] = {
            "one broker": [_BUILT / "broker_load", pool.address, pool.key_file]
        }
        tabulate("tasks", compare(commands, options.rounds))


def network(folder: Path, options: argparse.Namespace) -> None:
    commands: dict[str, Command] = {
        "feedline": [*_REMOTE, "delivery", folder],
        "ZeroMQ with CURVE alone": [*_REMOTE, "bare_curve", folder],
    }
    tabulate("big over TCP, in MB", compare(commands, options.rounds))
    commands = {
        "feedline, over TCP": [*_REMOTE, "photos", folder],
        "feedline, local": _own_ops("feedline", folder),
    }
    if "tf_data" not in options.without:
        python = interpreter("tf_data", options.environments)
        commands["tf.data service"] = [*_UNPLUGGED, python, _HERE / "tf_service.py", folder]
    tabulate("photos, each loader's own ops", compare(commands, options.rounds))
    commands = {
        "over TCP": [*_REMOTE, "python_photos", folder],
        "local": [*_TRIAL, "rate", "feedline", "photos", folder],
    }
    tabulate("photos, as a Python dataset", compare(commands, options.rounds))


def recovery(folder: Path, options: argparse.Namespace) -> None:
    waits = run_once({"feedline": [*_REMOTE, "recovery", folder]})["feedline"]
    tabulate("after", {name: {"longest wait, s": runs} for name, runs in waits.items()})


def on_shards(suite: str, folder: Path, options: argparse.Namespace) -> None:
    flags = [f"--{name}={getattr(options, name)}" for name in ("server", "rounds", "scale")]
    script: Command = [sys.executable, _HERE / "shards.py", suite, folder, *flags]
    sys.stdout.flush()
    if subprocess.run([*_UNPLUGGED, *script, "--without", *options.without]).returncode != 0:
        sys.exit(f"{suite} failed")


def device(folder: Path, options: argparse.Namespace) -> None:
    for script, *arguments in (["device.py", str(folder)], ["step_wait.py"], ["epoch_start.py"]):
        print(flush=True)
        if subprocess.run([sys.executable, _HERE / script, *arguments]).returncode != 0:
            sys.exit(f"{script} failed")


def main() -> None:
    every = (
        native,
        recipes,
        formats,
        unedited,
        storage,
        python,
        drop_in,
        epochs,
        heavy,
        growth,
        tokens,
        language,
        stages,
        scaling,
        routing,
        network,
        recovery,
        media.video,
        media.audio,
        media.media_memory,
    )
    suites: dict[str, Callable[[Path, argparse.Namespace], None]] = {
        **{suite.__name__: suite for suite in every},
        **{name: functools.partial(on_shards, name) for name in shards.SUITES},
        "device": device,  # These two need a GPU.
        "training": training,
    }
    peers = [*list(CONTESTANTS)[1:], *_PYTHON_PEERS, *_HEAVY_PEERS, "drop_in_by_batch"]
    peers += [*shard_loaders.CONTESTANTS, *media.PEERS]
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder of JPEGs for each class")
    parser.add_argument("--environments", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--suites", nargs="+", default=list(suites)[:-2], choices=suites)
    parser.add_argument(
        "--workloads", nargs="+", default=_LIGHT_WORKLOADS, choices=_LIGHT_WORKLOADS
    )
    parser.add_argument("--without", nargs="+", default=[], choices=peers)
    parser.add_argument("--copies", type=int, default=10, help="how often to link each file")
    parser.add_argument("--rounds", type=int, default=9, help="of each rate")
    parser.add_argument("--epochs", type=int, default=100, help="of the native CPU and memory run")
    parser.add_argument("--server", default=SERVERS[0], choices=SERVERS, help="of the shards")
    parser.add_argument("--scale", type=float, default=1, help="of the memory and mixing suites")
    options = parser.parse_args()
    if options.server == "minio" and shutil.which("minio") is None:
        parser.error("MinIO is installed with micromamba; install that, or leave --server out")
    if not any(options.folder.glob("*/*")):
        parser.error(f"{options.folder} has no files in class folders")

    print(
        f"On {CORES} cores. Rates are samples a second; a ratio is the first row's over this one."
    )
    with tempfile.TemporaryDirectory(prefix="feedline-bench-") as linked:
        link_copies(options.folder, Path(linked), options.copies)
        for name in options.suites:
            suites[name](Path(linked), options)


if __name__ == "__main__":
    main()
