"""Runs clang-tidy on each built file, unless it has passed with the same inputs."""

import argparse
import concurrent.futures
import functools
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def inputs_by_source(build: Path) -> dict[Path, list[Path]]:
    """What the compiler read for each object, which is its source and then the headers."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    objects = [
        [Path(os.path.normpath(build / line.strip())) for line in block.splitlines()[1:]]
        for block in listing.strip().split("\n\n")
    ]
    return {files[0]: files for files in objects}


def changed_since(commit: str) -> set[Path]:
    listings = ["diff", "-z", "--name-only", commit], ["ls-files", "-z", "-o", "--exclude-standard"]
    outputs = (subprocess.check_output(["git", *it], cwd=ROOT, text=True) for it in listings)
    return {ROOT / name for output in outputs for name in output.split("\0")}


def main(build: Path, cache: Path, since: str | None) -> int:
    changed = None if since is None else changed_since(since)
    cache.mkdir(parents=True, exist_ok=True)
    inputs = inputs_by_source(build)
    version = subprocess.check_output(["dpkg-query", "--show", "clang-tidy"])

    def passes(source: Path, command: str) -> bool:
        settings = [file for folder in source.parents if (file := folder / ".clang-tidy").exists()]
        if changed is not None and changed.isdisjoint(settings + inputs[source]):
            return True
        facts = [version, command.replace(str(ROOT), "").encode()]
        facts += map(digest, settings + inputs[source])
        mark = cache / hashlib.sha256(b"".join(facts)).hexdigest()
        if not mark.exists():
            ran = subprocess.run(
                ["clang-tidy", "--quiet", "-p", build, source], capture_output=True, text=True
            )
            if ran.returncode != 0:
                print(ran.stdout, ran.stderr, flush=True)
                return False
            mark.touch()
        return True

    entries = json.loads((build / "compile_commands.json").read_text())
    commands = {Path(e["file"]): e["command"] for e in entries if e["file"].endswith(".cpp")}
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        results = list(threads.map(passes, commands, commands.values()))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass or are unchanged")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("cache", type=Path, help="where passes are recorded")
    parser.add_argument("--since", metavar="COMMIT", help="only what a change since it can affect")
    given = parser.parse_args()
    sys.exit(main(given.build.resolve(), given.cache.resolve(), given.since))
