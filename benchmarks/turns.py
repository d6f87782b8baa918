"""Times loaders in short turns, so that a machine whose speed drifts treats them all alike."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

Command = Sequence[str | Path]

_TURN_SECONDS = 1.5


def play(
    epoch: Callable[[], float],
    drain: Callable[[], object],
    finish: Callable[[], object] = lambda: None,
    seconds: float = _TURN_SECONDS,
) -> None:
    """Warms up, then prints the rate of some whole epochs for each line of its input.

    `drain` uses up what the loader has made ahead between its turns, and `finish` follows each.
    """
    epoch()
    print(0, flush=True)
    for _ in sys.stdin:
        drain()
        samples, start = 0.0, time.perf_counter()
        while (taken := time.perf_counter() - start) < seconds:
            samples += epoch()
        finish()
        print(samples / taken, flush=True)


def rates(commands: Mapping[str, Command], rounds: int) -> dict[str, list[float]]:
    """Each command calls play()."""
    with contextlib.ExitStack() as stack:
        players = {}
        for name, command in commands.items():
            player = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
            )
            players[name] = stack.enter_context(player)
            _hear(name, player)
        found: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(rounds):
            for name, player in players.items():
                print(file=player.stdin)
                found[name].append(_hear(name, player))
    if failed := [name for name, player in players.items() if player.returncode != 0]:
        sys.exit(f"{', '.join(failed)} failed")
    return found


def _hear(name: str, player: "subprocess.Popen[str]") -> float:
    assert player.stdout is not None
    if not (line := player.stdout.readline()):
        sys.exit(f"{name} failed")
    _wait_for_quiet()
    return float(line)


def _wait_for_quiet() -> None:
    """A loader goes on prefetching after its turn, which must not cost the next one."""

    def busy_ticks() -> int:
        return sum(map(int, Path("/proc/stat").read_text().split()[1:4]))

    for _ in range(200):
        before = busy_ticks()
        time.sleep(0.3)
        if busy_ticks() - before <= 3:
            return
    sys.exit("the machine has been busy for a minute between turns; stop what else is running")
