"""Under mpirun, a dataset whose module imports mpi4py.MPI loads. Needs mpi4py and Open MPI."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

DATA = """
from mpi4py import MPI

class Rows:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index
"""
TRAIN = """
import feedline
from data import MPI, Rows

loader = feedline.Loader(Rows(), 4, shard="auto", num_workers=1)
if parts := MPI.COMM_WORLD.gather([batch.tolist() for batch in loader]):
    print(parts)
"""
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--timeout", "200", "-n", "2"]

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "data.py").write_text(DATA)
    Path(folder, "train.py").write_text(TRAIN)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    ran = subprocess.run(
        [*MPIRUN, sys.executable, "train.py"],
        cwd=folder,
        env={**os.environ, "PATH": path, "PRTE_MCA_oob_tcp_if_include": "lo"},
        stdout=subprocess.PIPE,
        text=True,
    )
assert ran.stdout == "[[[0, 2, 4, 6]], [[1, 3, 5, 7]]]\n", f"the ranks gave {ran.stdout!r}"
print("ok")
