"""The command for a real GPU: its runner on a mock bundle, and its scripts on the CPU."""

import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import zipfile
from pathlib import Path

import psutil
import pytest

from processes import eventually, has_ended
from scripts import PLAIN, ROUTED, environment, output_of, run

ROOT = Path(__file__).parents[2]
SITUATIONS = ROOT / "tests/gpu/situations"

GTEST = f"""#!{sys.executable}
import sys
if sys.argv[1] == "--gtest_list_tests":
    print("Running main() from gmock_main.cc", "Rig.", "  Passes", "  Skips", "  Absent", sep="\\n")
    print("  CopyRate", "Each/Rig.", "  Passes/0  # GetParam() = 1", sep="\\n")
    sys.exit()
skipped = '<skipped message="no device"/>' if "Skips" in sys.argv[1] else ""
case = "" if "Absent" in sys.argv[1] else f'<testcase status="run">{{skipped}}</testcase>'
open(sys.argv[2].partition(":")[2], "w").write(f"<testsuites>{{case}}</testsuites>")
print("[       OK ]\\n12 GB/s")
"""
PYTESTS = """
    import pytest
    def test_real_gpu_fails(): assert 1 == 2
    def test_real_gpu_skips(): pytest.skip("no plugin")
    @pytest.mark.parametrize("gpu", ["a real_gpu", "a simulated"])
    def test_passes(gpu): pass
    def test_something_else(): assert False
"""
HANGS = """
    import os, signal, sys, time
    signal.signal(signal.SIGABRT, signal.SIG_IGN)
    if "--without-feedline" not in sys.argv:
        if child := os.fork():
            print(os.getpid(), child, file=open(os.environ["PIDS"], "a"), flush=True)
        time.sleep(300)
"""


class Bundle:
    """The real runner, with mocks of all that it starts."""

    def __init__(self, root):
        self.root, self.report, self.pids = root, root / "reports/report.txt", root / "pids"
        shutil.copytree(ROOT / "tests/gpu/runner", root / "tests/gpu/runner")
        shutil.copy(ROOT / "tests/gpu/run.sh", root / "run")
        self.pids.touch()
        self.write("built.txt", "The CUDA module's runtime: 1.2")
        self.write("pytest.ini", "")
        self.write("out/real_gpu", GTEST)
        self.write("bin/nvidia-smi", "#!/bin/sh\necho Mock, 580.1")
        self.write("tests/python/test_mock.py", PYTESTS)
        self.write("python/torch.py", "raise ImportError('no torch')")
        self.write("python/jax.py", "devices = list")
        self.write("python/feedline.py", "import runpy, sys; runpy.run_path(sys.argv[2])")
        for name in ("device", "epoch_start", "step_wait"):
            self.write(f"benchmarks/{name}.py", f"print('figures of {name}')")

    def write(self, name, source):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        path.chmod(0o755)

    def start(self, *arguments):
        variables = environment(PYTHON=sys.executable, PIDS=str(self.pids), FEEDLINE_BROKER="x")
        variables.update(PYTHONPATH="", PATH=f"{self.root}/bin:{variables['PATH']}")
        command = [self.root / "run", "--report", self.report, *arguments]
        return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True)

    def outcomes(self):
        text = self.report.read_text() if self.report.exists() else ""
        return {
            name: word for word, name in re.findall(r"^(\w+(?: RUN)?) +\d+ s  (.*)", text, re.M)
        }

    def has_left_nothing(self):
        def is_gone(pid):
            try:
                return has_ended(psutil.Process(int(pid)))
            except psutil.NoSuchProcess:
                return True

        pids = self.pids.read_text().split()
        return pids and all(map(is_gone, pids))


@pytest.fixture
def bundle(tmp_path):
    return Bundle(tmp_path)


def test_no_failure_hides_another_check_and_an_interrupted_run_has_its_summary(bundle):
    bundle.write("tests/gpu/situations/a_hang.py", HANGS)
    bundle.write("tests/gpu/situations/crash.py", "import os; os.kill(os.getpid(), 11)")
    bundle.write("tests/gpu/situations/error.py", "print('\\xe9' * 10**6); raise KeyError('why')")
    expected = {
        "cpp/Rig.Passes": "passed",
        "cpp/Each/Rig.Passes/0": "passed",
        "cpp/Rig.Skips": "SKIPPED",
        "cpp/Rig.Absent": "NOT RUN",
        "pytest/test_real_gpu_fails": "FAILED",
        "pytest/test_real_gpu_skips": "SKIPPED",
        "pytest/test_passes[a real_gpu]": "passed",
        "situation/crash": "CRASHED",
        "situation/error": "FAILED",
        **{f"without_feedline/{name}": "noted" for name in ("a_hang", "crash", "error")},
    }
    with bundle.start("--jobs=2") as process:
        try:
            eventually(lambda: len(bundle.outcomes()) >= len(expected), 100)
            assert bundle.outcomes() == expected
        finally:
            process.send_signal(signal.SIGTERM)
        printed = process.communicate()[0]
    assert process.returncode == 1
    assert bundle.outcomes()["situation/a_hang"] == "STOPPED"
    eventually(bundle.has_left_nothing)

    report = bundle.report.read_text()
    host = report.partition("== Checks")[0]
    assert all(fact in host for fact in ("Kernel: ", "Mock, 580.1", "runtime: 1.2", "no torch"))
    summary = printed.partition("== Summary")[2]
    assert report.endswith(summary)
    assert len(printed) < 5000
    assert summary.endswith("FAILED: 3 of 14 passed.\n")
    for account in (
        "SKIPPED: no device\n    cpp/Rig.Skips",
        "SKIPPED: no plugin\n",
        "FAILED: assert 1 == 2\n",
        "FAILED: KeyError: 'why'\n    situation/error",
        "CRASHED: Segmentation fault\n    situation/crash",
        "NOT RUN: the run was interrupted\n    benchmark/device",
        "without_feedline/a_hang: it worked",
    ):
        assert account in summary


def test_the_deadline_holds_and_the_benchmarks_start_though_everything_hangs(bundle):
    for path in [*bundle.root.glob("benchmarks/*"), *bundle.root.glob("python/*")]:
        bundle.write(path, HANGS)
    for name in ("out/real_gpu", "bin/nvidia-smi"):
        bundle.write(name, f"#!{sys.executable}{textwrap.dedent(HANGS)}")
    bundle.write("tests/python/test_mock.py", f"{HANGS}\n    def test_real_gpu(): pass")
    for number in range(60):
        bundle.write(f"tests/gpu/situations/hang_{number}.py", HANGS)
    with bundle.start("--deadline=20") as process:
        printed = process.communicate(timeout=60)[0]
    eventually(bundle.has_left_nothing)
    assert int(re.search(r"It took (\d+) s", printed)[1]) < 30
    outcomes = bundle.outcomes()
    assert (process.returncode, printed.splitlines()[-1]) == (1, "FAILED: 0 of 65 passed.")
    assert outcomes["listing/cpp"] == outcomes["listing/pytest"] == "NOT RUN"
    assert outcomes["situation/hang_0"] == outcomes["benchmark/epoch_start"] == "STOPPED"


def test_checks_that_hang_do_not_use_up_the_time_of_those_behind_them(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/gpu")
    from runner import supervisor

    Task = supervisor.Task
    tasks = [*[Task("hangs", ["sleep", "300"], 4)] * 5, Task("last", ["true"], 4)]
    endings = supervisor.run(tasks, time.monotonic() + 5, lambda: False, width=1, most_width=6)
    assert {each.task.name: each.status for each in endings} == {"hangs": None, "last": 0}


def test_chosen_checks_run_alone_with_the_packages_that_the_host_lacks(bundle):
    (wheels := bundle.root / "wheels/any").mkdir(parents=True)
    for name in ("absent", "psutil"):
        with zipfile.ZipFile(wheels / f"{name}-1.0-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "")
    source = "import absent, os, psutil; psutil.Process; assert 'FEEDLINE_BROKER' not in os.environ"
    bundle.write("tests/gpu/situations/imports.py", source)
    with bundle.start("situation/", "CopyRate", "step_wait") as process:
        printed = process.communicate()[0]
    assert (process.returncode, printed.splitlines()[-1]) == (0, "PASSED: 3 of 3 passed.")
    assert "From the bundle: absent 1.0\n" in printed
    assert "figures of step_wait\ncpp/Rig.CopyRate:\n    12 GB/s\n" in printed

    with bundle.start("--rehearse", "pytest/", "misspelt") as process:
        printed = process.communicate()[0]
    assert (process.returncode, printed.count("A REHEARSAL")) == (1, 2)
    assert "2 pytest checks cannot be rehearsed" in printed
    assert bundle.outcomes() == {"misspelt": "NOT RUN", "pytest/test_passes[a simulated]": "passed"}


@pytest.mark.parametrize("script", sorted(SITUATIONS.glob("[!_]*.py")), ids=lambda path: path.stem)
def test_a_situation_holds_on_the_cpu_and_no_worker_is_forked(script):
    assert output_of(*ROUTED, script, "--rehearse").splitlines()[-1] == "ok"


def test_the_situations_watch_sees_a_fork_hold_the_device():
    source = """if True:
        import multiprocessing, sys, time
        sys.path.append(sys.argv.pop(1))
        from _scene import Watch
        watch = Watch()
        multiprocessing.Process(target=time.sleep, args=[60], daemon=True).start()
        watch.look()
        watch.conclude()
    """
    ran = run(*PLAIN, "-c", source, SITUATIONS, "--rehearse")
    assert "1 helper processes hold the device" in ran.errors


@pytest.mark.parametrize("name", ["device", "epoch_start", "step_wait"])
def test_a_gpu_benchmark_can_be_rehearsed(name):
    ran = run(*PLAIN, ROOT / f"benchmarks/{name}.py", "--rehearse")
    assert ran.status == 0, ran.errors
    assert "which is not a GPU" in ran.output
    assert "torch with pin_memory" in ran.output.splitlines()[-1]
