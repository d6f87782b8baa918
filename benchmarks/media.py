"""The suites of audio and video."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import media_files
import memory_files
from results import compare, run_once, tabulate
from turns import Command

_HERE = Path(__file__).parent
_CLIP_PEERS = "torchcodec", "torchcodec_cropping", "pyav"
_WINDOW_PEERS = "soundfile", "torchcodec", "pyav", "pyav_inexact"
PEERS = list(dict.fromkeys(_CLIP_PEERS + _WINDOW_PEERS))
_CLIPS = {"every 4th frame": ["--fps=7.5"], "every frame": ["--fps=30"], "spread frames": []}
_MEMORY = sys.executable, _HERE / "media_memory.py"
_MEMORY_SAMPLES = 100_000
_KINDS = "audio", "video"


def _new_ffmpeg(environments: Path) -> Path:
    """torchcodec is up to a tenth faster with conda-forge's FFmpeg than with Debian's."""
    home = environments / "peer-ffmpeg"
    if not (home / "bin/ffmpeg").exists():
        if shutil.which("micromamba") is None:
            sys.exit(
                "torchcodec's FFmpeg is installed with micromamba; install that, "
                "or pass --without torchcodec torchcodec_cropping"
            )
        command = ["micromamba", "create", "-qy", "-c", "conda-forge", "ffmpeg"]
        subprocess.run([*command, "-p", str(home)], check=True)
    return home / "lib"


def _race(
    workloads: Mapping[str, Command], peers: Sequence[str], options: argparse.Namespace
) -> None:
    def trial(kind: str, name: str, workload: Command) -> Command:
        script: Command = [sys.executable, _HERE / "media_trial.py", kind, name, *workload]
        if name.startswith("torchcodec"):
            return ["env", f"LD_LIBRARY_PATH={_new_ffmpeg(options.environments)}", *script]
        return script

    names = [name for name in ("feedline", *peers) if name not in options.without]
    for title, workload in workloads.items():
        commands = {name: trial("rate", name, workload) for name in names}
        tabulate(title, compare(commands, options.rounds))
    commands = {title: trial("shares", "feedline", it) for title, it in workloads.items()}
    tabulate("feedline's CPU time", run_once(commands), compared=())


def _bit_rate(path: Path, seconds: int) -> float:
    return 8 * path.stat().st_size / seconds


def video(folder: Path, options: argparse.Namespace) -> None:
    paths = media_files.videos(folder, options.environments / "media")
    rates = (f"{_bit_rate(path, media_files.VIDEO_SECONDS) / 1e6:.1f}" for path in paths)
    print(f"\nThe videos have {', '.join(rates)} Mbit/s.")
    workloads: dict[str, Command] = {
        f"clips of {title}": ["video", *paths, *flags] for title, flags in _CLIPS.items()
    }
    _race(workloads, _CLIP_PEERS, options)


def audio(folder: Path, options: argparse.Namespace) -> None:
    workloads: dict[str, Command] = {}
    for kind in media_files.RECORDINGS:
        path = media_files.recording(kind, options.environments / "media")
        rate = _bit_rate(path, media_files.AUDIO_SECONDS) / 1e3
        workloads[f"windows of {kind}, {rate:.0f} kbit/s"] = ["audio", path]
    _race(workloads, _WINDOW_PEERS, options)


def media_memory(folder: Path, options: argparse.Namespace) -> None:
    samples = f"--samples={round(_MEMORY_SAMPLES * options.scale)}"
    for kind in _KINDS:
        with tempfile.TemporaryDirectory() as made:
            paths = memory_files.small(kind, Path(made))
            through = run_once({kind: [*_MEMORY, "through", kind, *paths, samples]})[kind]
        rows: dict[str, dict[str, list[float]]] = {}
        for name, value in through.items():
            row, figure = name.split(": ")
            rows.setdefault(row, {})[figure] = value
        tabulate(f"an executor of {kind}, after so many samples", rows, compared=())
    for kind, suffix in memory_files.LONG:
        with tempfile.TemporaryDirectory() as made:
            commands: dict[str, Command] = {}
            for title, seconds in {"a minute": 60, "three hours": 3 * 3600}.items():
                path = memory_files.long(suffix, seconds, Path(made))
                size = f"{title}, {path.stat().st_size / 1e6:,.0f} MB"
                commands[f"{size}, by path"] = [*_MEMORY, "peak", kind, path]
                commands[f"{size}, in tar"] = [*_MEMORY, "peak", kind, memory_files.in_tar(path)]
            tabulate(f"an executor of {kind} from {suffix}", run_once(commands), compared=())
