"""The oldest releases of torch and JAX that feedline supports. pyproject.toml has the same."""

import re
import sys

from feedline._errors import Error

FLOORS = {"torch": (2, 4), "jax": (0, 4, 35)}


def shortfall(*packages: str) -> str | None:
    """Says which of them, or of all, has been imported and is too old. It imports none."""
    for package in packages or FLOORS:
        version, floor = getattr(sys.modules.get(package), "__version__", None), FLOORS[package]
        # A build from source, such as 2.4.0a0+f70bd71, counts as the release that it leads to.
        numbers = re.match(r"\d+(\.\d+)+", version) if isinstance(version, str) else None
        if numbers and tuple(map(int, numbers[0].split("."))) < floor:
            oldest = ".".join(map(str, floor))
            return f"this is {package} {version}, and feedline needs {package} {oldest} or later"
    return None


def require(*packages: str) -> None:
    if (reason := shortfall(*packages)) is not None:
        raise Error(f"{reason}; upgrade it")
