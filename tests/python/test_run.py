"""`feedline run` and feedline.patch()."""

import json
import signal
import subprocess
import sys

import pytest

from scripts import PLAIN, ROUTED, environment, output_of, run, write

SELF_PORTRAIT = """
    import json, os, sys
    frameworks = {"jax", "keras", "numpy", "torch"}.intersection(sys.modules)
    main = sys.modules["__main__"].__dict__ is globals()
    print(json.dumps([__name__, __file__, main, sys.argv, sys.path[1:], sorted(frameworks)]))
    sys.exit(7)
"""
ARGUMENTS = ["--broker", "a b", "-m", "--", "-h", "", "$HOME", "--seed"]


def test_a_script_or_module_sees_what_it_would_under_python(tmp_path):
    script = write(tmp_path, SELF_PORTRAIT)
    for target in ([script], ["-m", "script"]):
        prefix = "env", "-C", tmp_path
        plain, routed = (run(*prefix, *way, *target, *ARGUMENTS) for way in (PLAIN, ROUTED))
        assert (routed.status, routed.output, routed.errors) == (7, plain.output, "")
        assert json.loads(routed.output)[3] == [str(script), *ARGUMENTS]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals_reach_the_script_itself(tmp_path, number):
    source = """
        import os, time
        print(os.getpid(), flush=True)
        for _ in range(600):  # Python would sleep through a signal that came just before a sleep.
            time.sleep(0.1)
    """
    script = write(tmp_path, source)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*ROUTED, script], env=environment(), **pipes) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(number)
        assert process.wait(30) == -number


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a script"),
        (["python", "train.py"], "there is no script 'python'"),
        (["--seeding", "none", "x"], "invalid choice"),
        (["--workers", "0", "-m", "x"], "workers must be at least 1"),
    ],
)
def test_a_wrong_command_is_explained(words, message):
    ran = run(*ROUTED, *words)
    assert ran.status == 2
    assert message in ran.errors


def test_started_pythons_inherit_the_patch_and_its_options_but_executors_do_not(tmp_path):
    source = """
        import multiprocessing, os, subprocess, sys
        import feedline

        def sample(indices):
            from torch.utils.data import dataloader
            is_patched = "__new__" in vars(dataloader._MultiProcessingDataLoaderIter)
            return [1 // indices[0], is_patched, os.environ["CUDA_VISIBLE_DEVICES"]]

        def train():
            from torch.utils.data import DataLoader
            print(list(DataLoader(Rows(), num_workers=1, collate_fn=sample)), flush=True)

        class Rows(list):
            __len__ = lambda self: 2
            __getitem__ = lambda self, index: 1 // index

        if sys.argv[1:]:
            train()
        elif __name__ == "__main__":
            feedline.patch(on_error="skip")
            feedline.patch(workers=2)
            subprocess.run([sys.executable, __file__, "child"], check=True)
            (spawned := multiprocessing.get_context("spawn").Process(target=train)).start()
            spawned.join()
    """
    assert output_of(*PLAIN, write(tmp_path, source)).splitlines() == ["[[1, False, '']]"] * 2


def test_the_flags_set_the_workers_and_what_becomes_of_bad_samples(tmp_path):
    source = """
        import sys, time, torch

        class Rows(list):
            def __getitem__(self, index):
                if sys.argv[2:] and index >= 4:
                    time.sleep(60 // (index - 4))
                return torch.rand(()).item()

        torch.manual_seed(1)
        rows = Rows(range(4 + 2 * len(sys.argv[2:])))
        print(list(torch.utils.data.DataLoader(rows, None, num_workers=int(sys.argv[1]))))
    """
    script = write(tmp_path, source)
    flags = "--workers=3", "--on-error=skip", "--sample-timeout=2"
    assert output_of(*ROUTED, *flags, script, 1, "bad") == run(*PLAIN, script, 3).output.strip()


def test_the_broker_flag_sends_the_work_to_a_pool(pool, tmp_path):
    pool.add_worker(environment={"WHERE": "on the pool"})
    source = """
        import os, torch
        where = lambda _: os.environ.get("WHERE")
        print(*torch.utils.data.DataLoader([0], num_workers=1, collate_fn=where))
    """
    assert output_of(*ROUTED, "--broker", pool.address, write(tmp_path, source)) == "on the pool"


def test_a_loader_that_cannot_be_routed_says_so_once(tmp_path):
    source = """
        from torch.utils.data import dataloader

        class OwnIterator(dataloader._MultiProcessingDataLoaderIter): pass
        class OwnLoader(dataloader.DataLoader):
            def _get_iterator(self): return OwnIterator(self)

        loader = OwnLoader([1], None, num_workers=1, multiprocessing_context="fork")
        print([list(loader) for _ in range(2)])
    """
    ran = run(*ROUTED, write(tmp_path, source))
    assert ran.output == "[[1], [1]]\n"
    assert ran.errors.count("cannot route a OwnLoader, since it has an iterator of its own") == 1


def test_a_python_without_feedline_says_so_only_if_it_has_a_framework(tmp_path):
    source = f"""
        import os, subprocess
        site = os.environ["PYTHONPATH"].split(":")[0]
        for more in ("", ":{tmp_path}"):
            command = [{sys._base_executable!r}, "-s", "-c", "print('ran')"]
            subprocess.run(command, env={{**os.environ, "PYTHONPATH": site + more}})
    """
    (tmp_path / "torch.py").touch()
    ran = run(*ROUTED, write(tmp_path, source))
    assert ran.output == "ran\nran\n"
    assert ran.errors.count("where it is not installed") == ran.errors.count("\n") == 1
