"""Measures feedline beside its peers on a folder of JPEGs. Run it with nothing else running."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import overheads
from contestants import CONTESTANTS, CORES

# These peers each need an environment of their own, from conda-forge.
_CONDA_PACKAGES = {"dali": "nvidia-dali-python", "tf_data": "tensorflow-cpu"}
_WORKLOADS = {"photos": ["--normalize"], "photos-u8": []}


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


def measure(python: Path, name: str, root: Path, flags: list[str]) -> float:
    script = Path(__file__).with_name("contestants.py")
    run = subprocess.run([python, script, name, root, *flags], capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(f"{name} failed:\n{run.stderr}")
    return float(run.stdout.split()[-1])


def compare(pythons: dict[str, Path], root: Path, rounds: int) -> None:
    print(
        f"Samples a second on {CORES} cores: the median of {rounds} interleaved runs (their range)"
    )
    for workload, flags in _WORKLOADS.items():
        rates: dict[str, list[float]] = {name: [] for name in pythons}
        for _ in range(rounds):
            for name, python in pythons.items():
                rates[name].append(measure(python, name, root, flags))
        print(f"\n| {workload} | samples a second | feedline's ratio |\n|---|---|---|")
        for name, runs in rates.items():
            median = statistics.median(runs)
            ratio = statistics.median(rates["feedline"]) / median
            print(f"| {name} | {median:.0f} ({min(runs):.0f} to {max(runs):.0f}) | {ratio:.2f} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder of JPEGs for each class")
    parser.add_argument("--environments", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--copies", type=int, default=10, help="how often to link each file")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--epochs", type=int, default=100, help="of the CPU and memory run")
    parser.add_argument("--without", nargs="*", default=[], choices=list(CONTESTANTS)[1:])
    arguments = parser.parse_args()
    if not any(arguments.folder.glob("*/*")):
        parser.error(f"{arguments.folder} has no files in class folders")

    names = [name for name in CONTESTANTS if name not in arguments.without]
    pythons = {name: interpreter(name, arguments.environments) for name in names}
    with tempfile.TemporaryDirectory(prefix="feedline-bench-") as linked:
        link_copies(arguments.folder, Path(linked), arguments.copies)
        compare(pythons, Path(linked), arguments.rounds)
        overheads.report(Path(linked), arguments.epochs)


if __name__ == "__main__":
    main()
