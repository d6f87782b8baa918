"""What a new interpreter is told before any job. Jobs for which it is equal share that process."""

from typing import NamedTuple

from feedline._snapshot.versions import Versions


class Preamble(NamedTuple):
    directory: str
    libraries: list[str]
    # For a worker on another host, and otherwise None:
    versions: Versions | None = None
    project_folders: list[str] | None = None
