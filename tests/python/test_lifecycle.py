"""How executors end, what signals do to helpers, and what a fork or a rewritten file changes."""

import asyncio
import atexit
import contextlib
import gc
import multiprocessing
import multiprocessing.util
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from PIL import Image

import feedline
from processes import eventually, has_ended, helpers, run_trainer, trainer, wait_until_idle
from toys import Calls, Stream, hold, note


def later(log, word):
    time.sleep(0.05)
    note(log, word)


def leave_work_behind(log):
    """In an executor: one of each thing that a forked worker finishes, and one that it does not."""
    threading.Thread(target=later, args=(log, "thread")).start()
    threading.Thread(target=time.sleep, args=(100,), daemon=True).start()
    multiprocessing.util.Finalize(None, note, (log, "finalizer"), exitpriority=0)
    atexit.register(note, log, "atexit")


LEFT_BEHIND = {"thread", "finalizer"} | ({"atexit"} if sys.version_info >= (3, 12, 4) else set())


def words(log):
    return set(log.read_text().split())


@pytest.mark.parametrize("ending", ["close", "collection", "shared pool"])
def test_a_loader_waits_while_its_executors_finish_and_clean_up(request, tmp_path, ending):
    log, begun = tmp_path / "log", tmp_path / "begun"

    def sample(index):
        if index == 1:
            leave_work_behind(log)
            begun.touch()
            later(log, "sample")
        return index

    broker = None
    if ending == "shared pool":
        (pool := request.getfixturevalue("pool")).add_worker()
        broker = pool.address
    loader = feedline.Loader(Calls(sample), num_workers=1, broker=broker)
    batches = iter(loader)
    eventually(begun.exists)
    if ending == "collection":
        del loader, batches
        gc.collect()
    else:
        loader.close()
    assert words(log) == LEFT_BEHIND | {"sample"}


def test_so_do_a_cpu_pool_and_a_stage(tmp_path):
    with feedline.CpuPool(1) as cpus:
        cpus.submit(leave_work_behind, tmp_path / "call").result()
    stage = feedline.on_workers(lambda batch: leave_work_behind(tmp_path / "stage") or batch)
    with feedline.Loader(range(1), num_workers=1, stages=[stage]) as loader:
        list(loader)
    assert words(tmp_path / "call") == words(tmp_path / "stage") == LEFT_BEHIND


def test_a_streams_lanes_are_closed_by_the_time_a_break_is_over(tmp_path, capsys):
    def rows():
        try:
            yield from range(1000)
        finally:
            later(tmp_path / "log", feedline.worker_info().id)
            print("last words", end="")

    loader = feedline.Loader(Stream(rows), None, num_workers=2)
    for step, _ in enumerate(loader):
        if step == 3:
            break
    assert words(tmp_path / "log") == {"0", "1"}
    assert capsys.readouterr().out == "last words" * 2
    assert not helpers("exec")


def test_the_trainers_exit_waits_too_and_does_not_trouble_a_daemon_thread(tmp_path):
    script = """
    import itertools, threading
    def rows():
        with open(folder / "log", "w") as log:
            log.write("closed")
            yield from itertools.count()
    loader, started = feedline.Loader(Stream(rows)), threading.Event()
    threading.Thread(target=lambda: [started.set() for _ in loader], daemon=True).start()
    started.wait()
    """
    run_trainer(script, tmp_path)
    assert words(tmp_path / "log") == {"closed"}


def test_a_killed_trainers_executors_finish_the_sample_in_hand_and_no_other(tmp_path):
    script = """
    def sample(index):
        note(folder / "log", f"begun{index}")
        hold(folder / "held")
        note(folder / "log", f"done{index}")
    load(Calls(sample), num_workers=1)
    """
    with trainer(script, tmp_path) as process:
        eventually((tmp_path / "held").exists)
        templates = helpers("job", process.pid)
        process.kill()
        eventually(lambda: all(map(has_ended, templates)))  # The job has been closed.
        (tmp_path / "held").unlink()
        assert process.communicate(timeout=30) == ("", "")
    assert words(tmp_path / "log") == {"begun0", "done0"}


def test_an_executor_that_does_not_finish_is_killed_after_its_grace(tmp_path):
    with feedline.Loader(Calls(lambda _: hold(tmp_path / "held")), num_workers=1) as loader:
        batches = iter(loader)
        eventually((tmp_path / "held").exists)
        (executor,), start = helpers("exec"), time.monotonic()
    assert 4.5 < time.monotonic() - start < 30
    eventually(lambda: has_ended(executor))
    del batches


def test_what_an_executor_has_started_runs_on_until_the_pool_ends(tmp_path):
    def rows():
        yield subprocess.Popen(["sleep", "100"]).pid

    with feedline.Loader(Stream(rows), None) as loader:
        (pid,) = loader
        assert not helpers("exec")
        child = psutil.Process(pid)
        assert not has_ended(child)
    eventually(lambda: has_ended(child))


JOB_SIGNALS = [
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1),
    *(signal.SIGUSR2, signal.SIGXCPU, signal.SIGALRM, signal.SIGURG, signal.SIGRTMIN + 1),
]


def test_helpers_survive_the_signals_of_a_job_from_their_birth(photos):
    def sample(index):
        asyncio.run(asyncio.sleep(0.002))  # Which takes SIGINT over if it has the default.
        signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, signal.SIG_IGN))
        time.sleep(0.002)
        return os.getpid()

    def harass():
        while not done.wait(0.005):
            for process in set(psutil.Process().children(recursive=True)) - strangers:
                with contextlib.suppress(psutil.NoSuchProcess):
                    for number in JOB_SIGNALS:
                        process.send_signal(number)

    done, strangers = threading.Event(), set(psutil.Process().children(recursive=True))
    (harasser := threading.Thread(target=harass)).start()
    try:
        native = feedline.Loader(feedline.sources.ImageFolder(photos), None, num_workers=1)
        assert len(list(native)) == 96
        started = set(helpers())
        python = feedline.Loader(Calls(sample, 50), None, num_workers=1)
        assert len(set(python)) == 1
    finally:
        done.set()
        harasser.join()
    assert started < set(helpers())
    eventually(lambda: python.stats()["feedline_worker_batches_total"] >= 146)
    assert python.stats()["feedline_worker_executor_deaths_total"] == 0


def test_a_datasets_own_signals_and_processes_behave_as_ever():
    def sample(_):
        caught = []
        for number in (signal.SIGALRM, signal.SIGUSR1):
            signal.signal(number, lambda number, _: caught.append(number))
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        subprocess.run(["sh", "-c", "kill -USR1 $PPID"], check=True)
        eventually(lambda: len(caught) == 2)
        with pytest.raises(KeyboardInterrupt):
            os.kill(os.getpid(), signal.SIGINT) or time.sleep(10)

        program = subprocess.Popen(["sleep", "100"])
        (fork := multiprocessing.get_context("fork").Process(target=signal.pause)).start()
        program.terminate(), fork.terminate(), fork.join(30)
        return program.wait(30), fork.exitcode

    (ends,) = feedline.Loader(Calls(sample, 1), None, num_workers=1)
    assert tuple(ends) == (-signal.SIGTERM, -signal.SIGTERM)


def test_a_timer_that_a_sample_sets_calls_the_handler_that_the_script_set(tmp_path):
    script = """
    def give_up(*_):
        raise TimeoutError
    signal.signal(signal.SIGALRM, give_up)

    def sample(_):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            time.sleep(60)
        except TimeoutError:
            return "gave up"
    print(*load(Calls(sample, 1), None))
    """
    assert run_trainer(script, tmp_path) == "gave up"


def test_a_standalone_pool_survives_a_schedulers_warning_but_stops_on_sigterm(pool):
    programs = pool.add_worker(), pool.broker
    for program in programs:
        program.send_signal(signal.SIGUSR1)
    assert len(pool.status()["workers"]) == 1
    for program in programs:
        program.terminate()
        assert program.wait(30) == 0


def test_after_a_fork_neither_process_sees_the_others_writes_to_a_batch(tmp_path):
    script = """
    import numpy as np
    dataset = Calls(lambda index: np.full(40_000_000, index, np.uint8), 6)
    loader = feedline.Loader(dataset, None, num_workers=1)
    kept = list(loader)  # More than is copied at each fork.
    for turn in range(2):
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.read(reader, 1)
            is_as_it_was = [batch[0] for batch in kept] == [n + 10 * turn for n in range(6)]
            for batch in kept:
                batch[-1] = 99
            os._exit(not is_as_it_was)
        for batch in kept:
            batch[0] += 10
        os.write(writer, b"x")
        assert os.wait()[1] == 0
        assert [batch[-1] for batch in kept] == list(range(6))
    del kept, batch
    print([int(batch[0]) for batch in loader])
    """
    quiet = {**os.environ, "PYTHONWARNINGS": "ignore"}
    assert run_trainer(script, tmp_path, env=quiet) == "[0, 1, 2, 3, 4, 5]"


@pytest.mark.parametrize("change", ["rewritten", "swapped"])
def test_a_file_that_changes_between_passes_is_read_anew(tmp_path, change):
    def paint(folder, shade, numbers=range(6)):
        (folder / "class").mkdir(parents=True, exist_ok=True)
        for number in numbers:
            Image.new("RGB", (4, 4), (shade,) * 3).save(folder / f"class/{number}.bmp")

    def shades():
        return np.concatenate([images[:, 0, 0, 0] for images, _ in loader]).tolist()

    paint(tmp_path / "photos", 1), paint(tmp_path / "next", 1), paint(tmp_path / "next", 2, [3])
    source = feedline.sources.ImageFolder(tmp_path / "photos", cache_bytes=10**6)
    with feedline.Loader(source, 2, num_workers=2) as loader:
        assert shades() == [1] * 6
        wait_until_idle(loader)
        if change == "rewritten":
            paint(tmp_path / "photos", 2, [3])
        else:
            (tmp_path / "photos").rename(tmp_path / "last")
            (tmp_path / "next").rename(tmp_path / "photos")
        assert shades() == shades() == [1, 1, 1, 2, 1, 1]


def test_helpers_start_when_the_directory_that_the_pool_began_in_has_gone(tmp_path, photos):
    script = f"""
    os.chdir(folder), os.mkdir("scratch"), os.chdir("scratch")
    os.environ["PYTHONPATH"] += os.pathsep  # An empty entry stands for the working directory.
    first = feedline.Loader(numbered(Path({str(photos)!r})), 48)
    list(first)
    os.rmdir(folder / "scratch")
    print(len(list(feedline.Loader(numbered(Path({str(photos)!r})), 48))))
    os.chdir(folder)
    print(len(load(Calls(int, 8))))
    """
    assert run_trainer(script, tmp_path) == "2\n2"
