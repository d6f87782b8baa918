"""Kernels and sandboxes that lack the newer system calls, as seccomp imitates them."""

import errno
import json
import subprocess
import sys

import psutil
import pytest

from processes import eventually, has_ended
from scripts import PLAIN, environment, output_of, write

WITHOUT = """
import ctypes, json, os, signal, struct, sys
import feedline

def refuse_newer_calls(code):
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    prctl, subreaper, pidfd_send_signal, clone3 = 157, 36, 424, 435
    rules = [
        (load, 0, 0, 0),
        (if_equal, 5, 0, clone3),
        (if_at_least, 5, 0, pidfd_send_signal),  # And every call that has been added since.
        (if_equal, 0, 2, prctl),
        (load, 0, 0, 16),
        (if_equal, 2, 0, subreaper if os.environ["ADOPTS"] == "no" else 1 << 30),
        (answer, 0, 0, 0x7FFF0000),
        (answer, 0, 0, 0x50000 | 38),
        (answer, 0, 0, 0x50000 | code),
    ]
    call = ctypes.CDLL(None).prctl
    call.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_char_p, ctypes.c_ulong, ctypes.c_ulong]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    assert call(38, 1, None, 0, 0) == 0
    assert call(22, 2, struct.pack("HP", len(rules), ctypes.addressof(program)), 0, 0) == 0

refuse_newer_calls(int(os.environ["CODE"]))
"""


@pytest.mark.parametrize(("code", "adopts"), [(errno.ENOSYS, "no"), (errno.EPERM, "yes")])
def test_executors_that_crash_or_hang_are_noticed(tmp_path, code, adopts):
    script = (
        WITHOUT
        + """
class Rows:
    def __len__(self): return 6
    def __getitem__(self, index):
        if index == 1:
            ctypes.string_at(0)
        while index == 4:
            signal.pause()
        return index

batches = iter(feedline.Loader(Rows(), None, num_workers=2, sample_timeout=10))
for _ in range(6):
    try:
        print(next(batches))
    except feedline.Error as error:
        print(*[sign for sign in ("SIGSEGV", "sample_timeout") if sign in str(error)])
"""
    )
    printed = output_of(*PLAIN, write(tmp_path, script), CODE=str(code), ADOPTS=adopts)
    assert printed.split() == ["0", "SIGSEGV", "2", "3", "sample_timeout", "5"]


def test_helpers_end_with_a_trainer_whose_fork_lives_on(tmp_path):
    script = (
        WITHOUT
        + """
import psutil
next(batches := iter(feedline.Loader(range(10**6), num_workers=1)))
helpers = [child.pid for child in psutil.Process().children(recursive=True)]
if os.fork():
    print(helpers, flush=True)
sys.stdin.read()
os._exit(0)
"""
    )
    with subprocess.Popen(
        [sys.executable, write(tmp_path, script)],
        env=environment(CODE=str(errno.ENOSYS), ADOPTS="yes"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as trainer:
        helpers = list(map(psutil.Process, json.loads(trainer.stdout.readline())))
        assert len(helpers) >= 3
        trainer.kill()
        eventually(lambda: all(map(has_ended, helpers)))
