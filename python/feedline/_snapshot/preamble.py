"""What a new interpreter is told before any job. A trainer's later ones only add to the first."""

from typing import NamedTuple

from feedline._snapshot.surroundings import Surroundings
from feedline._snapshot.versions import Versions


class Imports(NamedTuple):
    surroundings: Surroundings
    libraries: list[str]
    refused: list[str]  # The project's modules, which no library may run by importing them.


class Preamble(NamedTuple):
    imports: list[Imports]
    versions: Versions | None = None  # For a worker on another host.
