"""A root with RHEL 8's C and C++ runtimes, zlib and a Python, put together from conda-forge."""

import contextlib
import os
from pathlib import Path

from bare import Root
from chart import ROOT, run
from image import STORE, buildah, share_certificates


def toolchain():
    return Path(run(ROOT / "tools/wheel-toolchain.sh").strip())


def conda_prefix(name, *packages):
    prefix = STORE.parent / name
    if not prefix.exists():
        command = "micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge"
        run(*command, "-p", prefix, *packages, env={**os.environ, "CONDA_OVERRIDE_GLIBC": "2.28"})
    return prefix


def _fill(root, python_version):
    glibc = toolchain() / "conda/x86_64-conda-linux-gnu/sysroot"
    gcc = conda_prefix("gcc8-runtime", "libgcc-ng=8", "libstdcxx-ng=8")
    python = conda_prefix(f"python{python_version}", f"python={python_version}", "pip")
    run("cp", "-a", glibc / "etc", glibc / "lib64", root)
    libraries = *gcc.glob("lib/libstdc++.so.*"), gcc / "lib/libgcc_s.so.1"
    run("cp", "-a", *libraries, *python.glob("lib/libz.so.*"), root / "lib64")

    # conda's Python brings newer runtimes, and has whatever it loads prefer them.
    run("cp", "-a", python, root / "python")
    for newer in [*root.glob("python/**/libstdc++.so*"), *root.glob("python/**/libgcc_s.so*")]:
        newer.unlink()
    (root / "tmp").mkdir()
    share_certificates(root)


@contextlib.contextmanager
def open_old_host(python_version, *volumes):
    """It has no shell."""
    name = buildah("from", "scratch")
    try:
        _fill(Path(buildah("mount", name)), python_version)
        buildah("config", "--env=PATH=/python/bin", name)
        yield Root(name, volumes)
    finally:
        buildah("rm", name)
