"""Real processes, killed and stopped."""

import contextlib
import os
import signal
import subprocess

import psutil
import pytest

import feedline
from pictures import as_bytes, epoch, numbered
from processes import eventually, has_ended, helpers, run_trainer, trainer, wait_until_idle


def longer(photos):
    return numbered(photos, count=480)


@pytest.mark.parametrize(
    "roles", [["executor"], ["worker"], ["broker"], ["broker", "worker", "executor"]]
)
@pytest.mark.parametrize("num_workers", [1, 4])
def test_an_epoch_and_its_kept_batches_survive_kills(photos, caplog, roles, num_workers):
    kept = []
    with feedline.Loader(longer(photos), 8, shuffle=True, num_workers=num_workers) as loader:
        for step, batch in enumerate(loader):
            kept.append(batch)
            if step in (5, 35):
                for process in [p for role in roles for p in eventually(lambda r=role: helpers(r))]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
        if roles == ["executor"]:
            eventually(lambda: loader.stats()["feedline_worker_executor_deaths_total"] >= 2)
        else:
            assert f"feedline-{roles[0]} was killed by SIGKILL" in caplog.text
    assert as_bytes(kept) == epoch(longer(photos), shuffle=True, num_workers=0)


def test_an_executor_killed_in_the_middle_of_a_task_costs_nothing(photos):
    loader = feedline.Loader(longer(photos), 8, num_workers=1)
    batches = iter(loader)
    kept = [next(batches)]
    (executor,) = helpers("executor")
    executor.suspend()
    while loader.stats()['feedline_client_queue_depth{queue="ready"}']:
        kept.append(next(batches))
    eventually(lambda: loader.stats()["feedline_worker_busy_executors"] == 1)
    executor.kill()
    assert as_bytes([*kept, *batches]) == epoch(longer(photos), num_workers=0)


def test_a_worker_stopped_past_its_lease_is_dropped_and_then_taken_back(photos):
    loader = feedline.Loader(longer(photos), 8)
    batches = iter(loader)
    first = next(batches)
    (worker,) = helpers("worker")
    eventually(lambda: loader.stats()["feedline_broker_workers"] == 1)
    worker.suspend()
    eventually(lambda: loader.stats()["feedline_broker_workers"] == 0)
    worker.resume()
    assert as_bytes([first, *batches]) == epoch(longer(photos), num_workers=0)


WAITS_FOR_A_LINE = """
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
loader = feedline.Loader(numbered(photos, count=480), 8, num_workers=2)
batches = iter(loader)
kept = [next(batches), next(batches)]
print("started", flush=True)
exec(input())
"""


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "raise RuntimeError",
        "os._exit(0)",
        "os.kill(os.getpid(), signal.SIGKILL)",
        "os.kill(os.getpid(), signal.SIGTERM)",
        "input() if os.fork() == 0 else os.kill(os.getpid(), signal.SIGKILL)",
        "os.execv('/bin/cat', ['cat'])",
    ],
)
def test_nothing_outlives_the_trainer(photos, ending):
    with trainer(WAITS_FOR_A_LINE, photos) as process:
        assert process.stdout.readline() == "started\n"
        started = helpers(trainer=process.pid)
        assert len(started) >= 3
        helpers("executor", process.pid)[0].suspend()
        print(ending, file=process.stdin, flush=True)
        eventually(lambda: all(map(has_ended, started)))


def test_ctrl_c_ends_a_wait_with_one_traceback(photos):
    with trainer(WAITS_FOR_A_LINE, photos, start_new_session=True) as process:
        process.stdout.readline()
        for executor in helpers("executor", process.pid):
            executor.suspend()
        print("print(flush=True); list(batches)", file=process.stdin, flush=True)
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=30)[1]
    assert errors.count("Traceback") == 1
    assert errors.endswith("KeyboardInterrupt\n")


def test_the_trainer_may_exit_while_a_daemon_thread_loads(photos):
    script = """
    import itertools, threading
    loader = feedline.Loader(numbered(photos), 2)
    started = threading.Event()
    def consume():
        for _ in itertools.chain.from_iterable(itertools.repeat(loader)):
            started.set()
    threading.Thread(target=consume, daemon=True).start()
    print(started.wait())
    """
    assert run_trainer(script, photos) == "True"


def test_the_pool_outlives_the_thread_that_started_it(photos):
    script = """
    from concurrent.futures import ThreadPoolExecutor
    loader = feedline.Loader(numbered(photos), 8)
    with ThreadPoolExecutor() as threads:
        threads.submit(list, loader).result()
    print(len(list(loader)))
    """
    assert run_trainer(script, photos) == "12"


def test_a_forked_child_keeps_its_batch_and_can_load_for_itself(photos):
    script = """
    source = numbered(photos)
    loader = feedline.Loader(source, 8)
    batches = iter(loader)
    batch = next(batches)
    before = as_bytes([batch])
    reader, writer = os.pipe()
    if os.fork() == 0:
        os.read(reader, 1)
        assert as_bytes([batch]) == before
        try:
            next(batches)
        except feedline.Error as error:
            print(error)
        loader.set_epoch(0)
        assert as_bytes(loader) == epoch(source, num_workers=0)
        sys.exit()
    del batch
    assert len(as_bytes(batches)) == 11 and len(as_bytes(loader)) == 12
    os.write(writer, b"x")
    assert os.wait()[1] == 0
    assert len(as_bytes(loader)) == 12
    """
    assert "belongs to the parent process" in run_trainer(
        script, photos, env={**os.environ, "PYTHONWARNINGS": "ignore"}
    )


def test_a_trainer_that_ignores_its_children_still_recovers(photos):
    script = """
    import logging
    from processes import helpers
    logging.disable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    batches = iter(feedline.Loader(numbered(photos, count=480), 8))
    next(batches)
    helpers("worker")[0].kill()
    print(len(list(batches)))
    """
    assert run_trainer(script, photos) == "59"


def test_a_one_megabyte_dev_shm_changes_nothing(photos):
    shell = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", shell, "sh"]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs the right to make a mount namespace")
    script = """
    import shutil
    assert shutil.disk_usage("/dev/shm").total == 2**20
    source = numbered(photos, [feedline.ops.Resize((300, 300))])
    print(as_bytes(list(feedline.Loader(source, 16))) == epoch(source, 16, num_workers=0))
    """
    assert run_trainer(script, photos, wrapper) == "True"


def test_kept_batches_cost_no_descriptors(photos):
    script = """
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (150, 150))
    print(len(list(feedline.Loader(numbered(photos, count=2000), 4, num_workers=2))))
    """
    assert run_trainer(script, photos) == "500"


def test_running_out_of_descriptors_is_an_error_and_loses_nothing(photos):
    script = """
    import contextlib, resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (150, 150))
    source = numbered(photos, count=480)
    batches = iter(feedline.Loader(source, 8))
    kept, files = [next(batches)], []
    try:
        while True:
            with contextlib.suppress(OSError):
                while True:
                    files.append(open(os.devnull))
            kept.append(next(batches))
    except feedline.Error as error:
        print(error)
    files.clear()
    assert as_bytes([*kept, *batches]) == epoch(source, num_workers=0)
    """
    assert "Too many open files" in run_trainer(script, photos)


def test_a_pool_that_cannot_start_is_an_error_not_a_hang(photos, tmp_path, monkeypatch):
    (tmp_path / "libzmq.so.5").write_text("not a library")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    loader = feedline.Loader(numbered(photos), 8)
    with pytest.raises(feedline.Error, match="exited with status 127 each time it was started"):
        list(loader)


def test_executors_that_cannot_start_are_an_error_not_a_hang(photos, tmp_path, monkeypatch):
    (tmp_path / "libhwy.so.1").write_text("not a library")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(feedline.Error, match=r"executor exited with status 127 \(3 tries\)"):
        epoch(numbered(photos))


def test_executors_inherit_no_file_and_start_no_thread(photos, tmp_path):
    with (tmp_path / "secret").open("w") as file:
        os.set_inheritable(file.fileno(), True)
        loader = feedline.Loader(numbered(photos), 8)
        list(loader)
    assert not [f for process in helpers() for f in process.open_files() if f.path == file.name]
    assert {executor.num_threads() for executor in helpers("executor")} == {1}


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")
@pytest.mark.parametrize("role", ["broker", "worker"])
def test_another_user_cannot_use_the_private_pool(photos, role):
    loader = feedline.Loader(numbered(photos), 8)
    list(loader)
    address = next(c.laddr for c in helpers(role)[0].net_connections("unix") if c.fd == 3)
    visitor = """
        import contextlib, socket
        user = {}
        with socket.socket(socket.AF_UNIX) as visitor, contextlib.suppress(TimeoutError):
            os.seteuid(user)
            visitor.connect({!r})
            visitor.settimeout(10 if user else 0.5)
            if visitor.recv(1) == b"":
                print("closed")
    """
    answers = [run_trainer(visitor.format(user, "\0" + address[1:]), photos) for user in (0, 65534)]
    assert answers == ["", "closed"]


@pytest.mark.parametrize(
    ("shared", "outcome"),
    [("mmap.mmap(file.fileno(), 1)", "has changed its user"), ("file", "[1]")],
)
def test_a_trainer_that_hides_its_descriptors_can_lend_a_file_but_not_a_map(
    photos, shared, outcome
):
    body = f"""
        import ctypes, mmap, tempfile
        file = tempfile.TemporaryFile(buffering=0)
        file.truncate(1)
        shared = {shared}
        ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE, as a change of user does.
        try:
            print(load(Calls(lambda _: len(shared.read(1)), 1), None, num_workers=1))
        except feedline.SnapshotError as error:
            print(error)
    """
    as_in_a_container = ("setpriv", "--bounding-set=-sys_ptrace") if os.geteuid() == 0 else ()
    assert outcome in run_trainer(body, photos, as_in_a_container)


def test_slots_descriptors_and_processes_stay_flat_over_many_epochs(photos):
    loader = feedline.Loader(numbered(photos), 8, num_workers=2, prefetch_bytes=10**6)
    for number in range(100):
        for step, _ in enumerate(loader):
            if number % 3 == 0 and step == 2:
                break
    (worker,) = helpers("worker")
    wait_until_idle(loader)
    slots = sum("memfd:" in os.path.realpath(f) for f in os.scandir(f"/proc/{worker.pid}/fd"))
    assert len(helpers()) == 4
    assert slots <= 20  # A few windows of four, the batches in hand, and the job's own files.
