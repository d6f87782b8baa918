"""keygen, broker, worker and status, and what they and the loader say to wrong input."""

import contextlib
import fcntl
import http.client
import json
import os
import socket
import stat
import subprocess
import time
from itertools import takewhile

import psutil
import pytest

import feedline
from hosts import needs_namespaces
from pools import FEEDLINE, command, free_port
from processes import eventually
from toys import Calls, Stream, own_share

# Stored key files must open for good.
KEY_OF_VERSION_1 = "feedline-key-v1:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=\n"


@pytest.fixture
def other_key(tmp_path):
    (tmp_path / "other.key").write_text(KEY_OF_VERSION_1)
    return tmp_path / "other.key"


def complaint(*arguments):
    result = command(*arguments)
    assert result.returncode != 0
    return result.stderr


def test_keygen_writes_a_new_secret_for_its_owner_alone_and_replaces_none(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    assert [command("keygen", file).returncode for file in (first, second)] == [0, 0]
    secret = first.read_text()
    assert secret != second.read_text()
    assert stat.S_IMODE(first.stat().st_mode) == 0o600
    assert "exists, and a pool may be using it" in complaint("keygen", first)
    assert first.read_text() == secret
    assert "No such file or directory" in complaint("keygen", tmp_path / "absent/key")


def test_a_key_file_reads_the_same_however_it_was_saved(bare_pool, tmp_path):
    pool = bare_pool
    pool.key_file.write_text(KEY_OF_VERSION_1)
    pool.start_broker()
    key = KEY_OF_VERSION_1.strip()
    copies = [key.encode(), f"# ours\r\n {key} \r\n\r\n".encode("utf-8-sig"), key.encode("utf-16")]
    for number, content in enumerate(copies):
        (tmp_path / f"{number}").write_bytes(content)
        result = command("status", "--broker", pool.address, "--key-file", tmp_path / f"{number}")
        assert "has 0 worker(s)" in result.stdout


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (None, "cannot be read: No such file"),
        ("", "holds no feedline key"),
        (KEY_OF_VERSION_1[:-5], "is damaged"),
        (KEY_OF_VERSION_1.replace("v1", "v2"), "needs a later version"),
        (KEY_OF_VERSION_1 * 2, "holds more than one key"),
        (KEY_OF_VERSION_1 + " " * 5000, "is over 4096 bytes"),
    ],
    ids=range(6),
)
def test_a_bad_key_file_is_named_with_its_fault(tmp_path, monkeypatch, content, fault):
    file = tmp_path / "pool.key"
    if content is not None:
        file.write_text(content)
    monkeypatch.setenv("FEEDLINE_KEY_FILE", str(file))
    with pytest.raises(feedline.Error, match=f'pool.key" .*{fault}.*feedline keygen'):
        feedline.Loader(Calls(abs), broker="tcp://127.0.0.1:1")


def test_nothing_starts_without_a_key():
    address = f"tcp://127.0.0.1:{free_port()}"
    for name, flag in [("broker", "--listen"), ("worker", "--broker"), ("status", "--broker")]:
        assert "needs its key: set FEEDLINE_KEY_FILE" in complaint(name, flag, address)
    with pytest.raises(feedline.Error, match="needs its key"):
        feedline.Loader(Calls(abs), broker=address)


def test_a_wrong_key_is_refused_on_each_socket(pool, other_key, monkeypatch):
    worker = pool.add_worker()
    stranger = pool.start_worker("--key-file", other_key)
    for address in (pool.address, worker.address()):
        said = complaint("status", "--broker", address, "--key-file", other_key)
        assert "did not accept the key" in said
    monkeypatch.setenv("FEEDLINE_KEY_FILE", str(other_key))
    with pytest.raises(feedline.Error, match="did not accept the key"):
        list(pool.loader(Calls(abs)))
    assert stranger.wait(30) == 1
    assert "did not accept the key" in stranger.log()
    eventually(lambda: pool.metric("feedline_broker_workers") == 1)


def test_a_peer_with_no_key_is_refused_on_each_socket_and_costs_no_one_anything(pool):
    worker = pool.add_worker()
    batches = iter(pool.loader(Calls(abs, 400)))
    # ZeroMQ's greetings for no security, in its third version and its first; and a stray client.
    plain = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
    for program in (pool.broker, worker):
        for opening in (plain, b"\x01\x00\x03\x00O1", b"GET / HTTP/1.1\r\n\r\n"):
            host, port = program.address().removeprefix("tcp://").split(":")
            with socket.create_connection((host, int(port)), timeout=20) as connection:
                connection.sendall(opening)
                with contextlib.suppress(ConnectionResetError):
                    # At most its own greeting comes, and then the end.
                    assert len(connection.makefile("rb").read(1000)) <= len(plain)
    assert len(list(batches)) == 100


@needs_namespaces
def test_by_default_a_broker_listens_on_loopback_and_a_worker_on_its_route(pool):
    def listening(program):
        program.address()
        return [line.split()[3] for line in program.host.run("ss -Hltn").splitlines()]

    worker = pool.add_worker()
    assert [address.partition(":")[0] for address in listening(worker)] == [worker.host.ip]
    assert listening(pool.start(pool.site.add_host(), "broker")) == ["127.0.0.1:7450"]


def test_a_worker_gives_out_what_it_is_told_to_advertise(pool):
    port = free_port()
    pool.add_worker("--listen", "tcp://127.0.0.1:0", "--advertise", f"tcp://localhost:{port}")
    second = pool.add_worker("--listen", "tcp://127.0.0.1:0", "--advertise", "localhost")
    own_port = second.address().rpartition(":")[2]
    addresses = [worker["address"] for worker in pool.status()["workers"]]
    assert addresses == [f"tcp://localhost:{port}", f"tcp://localhost:{own_port}"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("broker --listen 7450", "--listen must be tcp://HOST:PORT"),
        ("broker --listen tcp://127.0.0.1:0 --metrics-port x", "metrics_port must be"),
        ("worker", "--broker is required"),
        ("worker --broker localhost:1", "--broker must be tcp://HOST:PORT"),
        ("worker --broker tcp://127.0.0.1:1 --executors 0", "--executors"),
        ("worker --broker tcp://127.0.0.1:1 --exit-when-idle -1", "--exit-when-idle"),
        ("worker --broker tcp://127.0.0.1:1 --advertise 0.0.0.0", "that trainers can dial"),
        ("status --broker tcp://127.0.0.1:1", "cannot reach the broker at tcp://127.0.0.1:1"),
    ],
)
def test_wrong_flags_are_named(other_key, arguments, said):
    assert said in complaint(*arguments.split(), "--key-file", other_key)


def test_a_taken_port_is_named(pool):
    second = pool.start(pool.broker_host, "broker", "--listen", pool.address)
    assert second.wait(30) == 1
    assert f"cannot listen on {pool.address}: Address already in use" in second.log()


@pytest.mark.parametrize(("broker", "error"), [("host:1", ValueError), (7450, TypeError)])
def test_a_wrong_broker_argument_is_refused_at_once(broker, error):
    with pytest.raises(error, match="broker must be"):
        feedline.Loader(Calls(abs), broker=broker)


def test_a_worker_exits_when_idle_but_not_while_a_job_is_open(pool):
    loader = pool.loader(Calls(abs))
    batches = iter(loader)
    worker = pool.start_worker("--exit-when-idle", "2")
    assert len(list(batches)) == 6
    with pytest.raises(subprocess.TimeoutExpired):
        worker.wait(3)
    loader.close()
    assert worker.wait(30) == 0


def test_a_stream_that_waits_for_a_worker_shows_as_demand(pool):
    batches = iter(pool.loader(Stream(lambda: own_share(8)), num_workers=2))
    eventually(lambda: pool.metric("feedline_broker_pending_tasks") == 2)
    pool.add_worker()
    assert len(list(batches)) == 2


def test_a_program_whose_loop_is_stuck_fails_its_probes(pool):
    def probe(path):
        connection = http.client.HTTPConnection(address, timeout=10)
        with contextlib.closing(connection), contextlib.suppress(ConnectionRefusedError):
            connection.request("GET", path)
            return connection.getresponse().status

    address = f"127.0.0.1:{free_port()}"
    reader, writer = os.pipe()
    flags = "--listen", f"tcp://127.0.0.1:{free_port()}", "--metrics-port", address
    broker = subprocess.Popen([*FEEDLINE, "broker", *flags], stderr=writer)
    with broker, open(reader), open(writer, "wb", 0) as log:
        try:
            eventually(lambda: probe("/readyz") == 200)
            assert (probe("/livez"), probe("/")) == (200, 404)
            # Its next line of log blocks, once no one reads them.
            assert b"listening on" in os.read(reader, 1000)
            log.write(bytes(fcntl.fcntl(log, fcntl.F_GETPIPE_SZ)))
            pool.start(pool.trainer_host, "worker", "--broker", flags[1])
            eventually(lambda: probe("/livez") == probe("/readyz") == 503)
        finally:
            broker.kill()


def test_silent_callers_do_not_hold_up_a_metrics_port(pool):
    host, port = pool.metrics_address.split(":")
    with contextlib.ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection((host, port), 5)) for _ in range(50)]
        assert pool.metric("feedline_broker_workers") == 0
        assert silent[0].recv(1) == b""


@needs_namespaces
def test_a_pool_runs_where_the_brokers_name_has_only_an_ipv6_address(bare_pool, tmp_path):
    pool, here = bare_pool, bare_pool.trainer_host
    (tmp_path / "hosts").write_text("::1 head\n")
    script = 'mount --bind "$0" /etc/hosts; exec "$@"'
    named = "unshare", "--mount", "sh", "-ec", script, tmp_path / "hosts"
    pool.start(here, "broker", "--listen=tcp://[::]:7450", "--metrics-port=[::]:9450").address()
    flags = "--broker=tcp://head:7450", "--listen=tcp://[::]:7451", "--metrics-port=head:9451"
    worker = pool.start(here, "worker", *flags, wrapper=named)
    eventually(lambda: "joined the broker at tcp://head:7450" in worker.log())
    with feedline.Loader(range(6), 3, broker="tcp://[::1]:7450") as loader:
        assert [batch.tolist() for batch in loader] == [[0, 1, 2], [3, 4, 5]]
    eventually(lambda: pool.metric("feedline_broker_workers", "[::1]:9450") == 1)
    eventually(lambda: pool.metric("feedline_worker_batches_total", "[::1]:9451") == 2)
    assert pool.metric("feedline_worker_busy_executors", "[::1]:9451") == 0


def test_status_and_metrics_show_workers_jobs_queues_and_rates(pool):
    metrics_port = free_port()
    worker = pool.add_worker("--metrics-port", f"{metrics_port}", executors=2)
    watcher = pool.start(
        pool.trainer_host, "status", "--broker", pool.address, "--json", "--watch",
        stdout=subprocess.PIPE,
    )  # fmt: skip
    with watcher.stdout as lines:
        assert json.loads(lines.readline())["jobs"] == []
        loader = pool.loader(Calls(abs, 40))
        list(loader)
        deadline = time.monotonic() + 20  # Reports from while the job started are read first.
        reports = (json.loads(it) for it in takewhile(lambda _: time.monotonic() < deadline, lines))
        busy = next(report for report in reports if report["workers"][0]["batches_per_second"])
    (shown,), (job,) = busy["workers"], busy["jobs"]
    assert (shown["address"], shown["executors"]) == (worker.address(), 2)
    assert job["trainer"].endswith(f"/{psutil.Process().pid}")
    assert job["workers"] == 1
    assert job["batches_per_second"] == shown["batches_per_second"]
    assert watcher.wait(30) == 0  # Its reader has gone.

    table = command("status", "--broker", pool.address).stdout
    assert all(text in table for text in (shown["name"], job["job"], "pending tasks"))
    eventually(lambda: loader.stats().get("feedline_broker_workers") == 1)
    with worker.host.entered():
        address = f"127.0.0.1:{metrics_port}"
        eventually(lambda: pool.metric("feedline_worker_busy_executors", address) == 0)
