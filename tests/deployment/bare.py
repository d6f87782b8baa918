"""A bare Debian 12 root, made by debootstrap, in which to do as a stranger would."""

import contextlib
import os
from pathlib import Path

import pytest

from chart import ROOT, run
from image import bare_debian, buildah, shared_ccache

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")


class Root:
    """`volumes` are folders of this host, which it sees at the same paths."""

    def __init__(self, name, volumes):
        self._name = name
        self._flags = [shared_ccache(), *(f"--volume={folder}:{folder}" for folder in volumes)]

    def run(self, script):
        return self.execute("bash", "-euo", "pipefail", "-c", script)

    def execute(self, *command):
        return buildah("run", "--isolation=chroot", *self._flags, self._name, "--", *command)

    def install(self, packages):
        self.run(
            "apt-get update -qq; DEBIAN_FRONTEND=noninteractive "
            f"apt-get install -qq -y --no-install-recommends {packages}"
        )


@contextlib.contextmanager
def open_root(*volumes):
    name = buildah("from", "--pull-never", bare_debian())
    try:
        yield Root(name, volumes)
    finally:
        buildah("rm", name)


def repository(folder):
    """The files as they are now, committed to a new repository."""
    folder = Path(folder, "feedline")
    run("git", "init", "--quiet", folder)
    git = "git", f"--git-dir={folder}/.git", "-c", "user.name=t", "-c", "user.email=t@example.com"
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    run(*git, f"--work-tree={ROOT}", "commit", "--quiet", "--message=Now")
    run("git", "reset", "--quiet", "--hard", cwd=folder)
    return folder
