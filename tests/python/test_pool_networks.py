"""Pools with slow name servers, behind proxies, among callers with no key, and on one host."""

import contextlib
import itertools
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

import feedline
from hosts import needs_namespaces
from networks import GREETING, PAYLOADS, ZEROS, Crowd, NameServer, Proxy, split
from pools import command, free_port
from processes import eventually, trainer
from toys import Calls

FOR_EVER = 1000  # Seconds.
RELAYED = "feedline_broker_relayed_bytes_total"
EPOCHS = """
    with feedline.Loader(range(4), 2, broker=sys.argv[1]) as loader:
        while input() == "epoch":
            print([batch.tolist() for batch in loader], flush=True)
"""


@pytest.fixture
def names(tmp_path):
    return NameServer(tmp_path)


@pytest.fixture
def stack(bare_pool):
    with contextlib.ExitStack() as stack:
        yield stack


def named_trainer(address, names):
    return trainer(EPOCHS, address, env={**os.environ, **names.environment})


def order(process, line):
    print(line, file=process.stdin, flush=True)


def run_epoch(process):
    order(process, "epoch")
    assert process.stdout.readline() == "[[0, 1], [2, 3]]\n"


def test_every_program_waits_for_slow_names_and_no_batch_is_relayed(pool, names):
    host, head = pool.site.add_host(), f"tcp://head.test:{split(pool.address)[1]}"
    names.publish("head.test", pool.broker_host.ip, seconds=3)
    names.publish("cpu.test", host.ip, seconds=3)
    flags = "--broker", head, "--executors=1", "--advertise=cpu.test"
    pool.start(host, "worker", *flags, environment=names.environment)
    status = pool.start(
        pool.trainer_host, "status", "--broker", head,
        environment=names.environment, stdout=subprocess.DEVNULL,
    )  # fmt: skip
    with named_trainer(head, names) as process:
        run_epoch(process)
    assert (status.wait(30), status.log()) == (0, "")
    assert pool.metric(RELAYED) == 0


def test_a_look_up_that_never_ends_holds_up_no_other_worker_and_no_exit(pool, names):
    names.publish("lost.test", seconds=FOR_EVER)
    pool.add_worker("--advertise=lost.test")
    pool.add_worker()
    with named_trainer(pool.address, names) as process:
        run_epoch(process)
        assert names.was_asked("lost.test")
        order(process, "end")
        assert process.wait(20) == 0


@pytest.mark.parametrize("program", ["status", "broker", "worker", "trainer"])
def test_ctrl_c_ends_a_program_that_waits_for_its_brokers_name(bare_pool, names, stack, program):
    pool, head = bare_pool, "tcp://head.test:1"
    names.publish("head.test", seconds=FOR_EVER)
    if program == "trainer":
        process = stack.enter_context(named_trainer(head, names))
        order(process, "epoch")
    else:
        flags = "--listen" if program == "broker" else "--broker", head
        process = pool.start(pool.trainer_host, program, *flags, environment=names.environment)
    eventually(lambda: names.was_asked("head.test"))
    process.send_signal(signal.SIGINT)
    assert process.wait(20) in (0, -signal.SIGINT)


def test_an_unknown_name_is_reported_as_that(bare_pool, names):
    words = "status", "--broker=tcp://typo.test:1"
    said = command(*words, env={**os.environ, **names.environment}).stderr
    assert "cannot reach the broker at tcp://typo.test:1 (looking up typo.test: " in said


def test_a_broker_is_followed_to_a_new_address_and_found_again_with_no_name_server(
    bare_pool, names
):
    pool, here, port = bare_pool, bare_pool.trainer_host, free_port()
    head = f"tcp://head.test:{port}"

    def start_broker(ip):
        return pool.start(here, "broker", f"--listen=tcp://{ip}:{port}")

    names.publish("head.test", "127.0.0.2")
    broker = start_broker("127.0.0.2")
    pool.start(here, "worker", "--broker", head, "--executors=1", environment=names.environment)
    with named_trainer(head, names) as process:
        run_epoch(process)
        for record in ({"ip": "127.0.0.3", "seconds": 1}, {}):
            names.publish("head.test", **record)
            broker.end()
            broker = start_broker("127.0.0.3")
            run_epoch(process)


def test_a_broker_behind_a_proxy_may_start_late_and_restart_in_mid_epoch(bare_pool, stack, caplog):
    pool = bare_pool
    proxy = Proxy(stack, pool.trainer_host.ip, pool.address)
    worker = pool.start(pool.site.add_host(), "worker", "--broker", proxy.address, "--executors=1")
    eventually(lambda: "a proxy with nothing behind it" in worker.log())
    loader = feedline.Loader(Calls(abs, 400), 4, broker=proxy.address)
    batches, taken = iter(stack.enter_context(loader)), []
    for count in (4, None):
        enough = proxy.hang_ups + 32
        eventually(lambda: proxy.hang_ups >= enough)  # noqa: B023
        pool.start_broker()
        taken += itertools.islice(batches, count)
        pool.broker.end()
    assert np.concatenate(taken).tolist() == list(range(400))
    assert "key" not in worker.log() + caplog.text


def test_a_wrong_key_is_named_behind_a_proxy(pool, stack, tmp_path, monkeypatch):
    proxy = Proxy(stack, pool.trainer_host.ip, pool.address)
    command("keygen", tmp_path / "other.key")
    flags = "--broker", proxy.address, "--key-file", tmp_path / "other.key"
    programs = [pool.start(pool.trainer_host, name, *flags) for name in ("worker", "status")]
    monkeypatch.setenv("FEEDLINE_KEY_FILE", str(tmp_path / "other.key"))
    loader = stack.enter_context(feedline.Loader(Calls(abs), broker=proxy.address))
    with pytest.raises(feedline.Error, match="did not accept the key"):
        list(loader)
    for program in programs:
        assert program.wait(30) == 1
        assert "did not accept the key" in program.log()


def peak_megabytes(program):
    status = Path(f"/proc/{program.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 / 1e6


@pytest.mark.parametrize("open_files", [None, 512])
def test_a_thousand_callers_with_no_key_cost_little_and_an_epoch_goes_on(
    bare_pool, stack, open_files, record_property
):
    pool, here, address = bare_pool, bare_pool.trainer_host, f"tcp://127.0.0.1:{free_port()}"
    limit = ("prlimit", f"--nofile={open_files}") if open_files else ()
    programs = {
        "broker": pool.start(here, "broker", "--listen", address, wrapper=limit),
        "worker": pool.start(here, "worker", "--broker", address, "--executors=1", wrapper=limit),
    }
    crowds = [Crowd(program.address(), 1000) for program in programs.values()]
    with contextlib.ExitStack() as calls:
        for crowd in crowds:
            calls.enter_context(crowd.calling())
        eventually(lambda: all(crowd.is_whole for crowd in crowds))
        # The trainer connects among them, and its tasks, job and batches are all large.
        table = np.random.default_rng(0).integers(0, 256, (40_000, 100), np.uint8)
        dataset = Calls(table.__getitem__, len(table))
        with feedline.Loader(dataset, 10_000, broker=address) as loader:
            assert np.array_equal(np.concatenate(list(loader)), table)
        assert all(crowd.cut_off > 100 for crowd in crowds)
    for name, program in programs.items():
        process = psutil.Process(program.pid)
        eventually(lambda: process.num_fds() < 100)  # noqa: B023
        record_property(f"{name}_peak_megabytes", peak_megabytes(program))
        assert peak_megabytes(program) < 100
        assert "Too many open files" not in program.log()


def test_a_caller_that_greets_and_stalls_is_cut_off(pool):
    with socket.create_connection(split(pool.address), timeout=30) as connection:
        connection.sendall(GREETING)
        assert len(connection.makefile("rb").read()) == len(GREETING)


@needs_namespaces
def test_callers_of_a_metrics_port_cost_little_and_it_answers_other_hosts(pool):
    chunked = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    payloads = {
        "silence": PAYLOADS["silence"],
        "junk": PAYLOADS["junk"],
        "a long header": lambda _: [b"GET / HTTP/1.1\r\nA: ", b"a" * 100_000],
        "a long body": lambda _: [b"POST / HTTP/1.1\r\nContent-Length: 999999\r\n\r\n", ZEROS],
        "a long line of a body": lambda _: [chunked + b"1;", *[ZEROS] * 8],
    }
    crowd = Crowd(pool.metrics_address, 1000, payloads)
    with contextlib.ExitStack() as calls:
        with pool.broker_host.entered():
            calls.enter_context(crowd.calling())
        eventually(lambda: crowd.is_whole and crowd.cut_off > 1000)
        assert pool.metric("feedline_broker_workers") == 0
    assert peak_megabytes(pool.broker) < 100


def listening(host):
    lines = host.run("ss -Hltn").splitlines()
    return sorted(line.split()[3].rpartition(":")[0] for line in lines)


def hosts_file(path, text):
    """A command's prefix, under which /etc/hosts holds this text."""
    path.write_text(text)
    return "unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /etc/hosts; exec "$@"', path


def expect_direct_epoch(pool, caplog):
    with feedline.Loader(range(4), 2, broker=pool.address) as loader:
        assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]
    assert "relays" not in caplog.text


@needs_namespaces
@pytest.mark.parametrize(
    ("wildcard", "name", "flags"),
    [
        ("0.0.0.0", "127.0.0.1", ()),
        ("0.0.0.0", "head", ()),
        ("[::]", "localhost", ()),
        ("0.0.0.0", "localhost", ("--listen=tcp://0.0.0.0:7451",)),
    ],
)
def test_a_worker_on_the_brokers_host_is_dialled_from_other_hosts(
    bare_pool, tmp_path, caplog, wildcard, name, flags
):
    pool, host, port = bare_pool, bare_pool.broker_host, split(bare_pool.address)[1]
    named = hosts_file(tmp_path / "hosts", "127.0.0.1 localhost\n127.0.1.1 head\n")
    pool.start(host, "broker", f"--listen=tcp://{wildcard}:{port}").address()
    flags = f"--broker=tcp://{name}:{port}", "--executors=1", *flags
    own_port = split(pool.start(host, "worker", *flags, wrapper=named).address())[1]
    expect_direct_epoch(pool, caplog)
    assert pool.status()["workers"][0]["address"] == f"tcp://{host.ip}:{own_port}"


@needs_namespaces
def test_a_worker_on_the_brokers_host_is_as_open_as_each_broker_in_turn(bare_pool, caplog):
    pool, host, port = bare_pool, bare_pool.broker_host, split(bare_pool.address)[1]
    worker = pool.start(host, "worker", f"--broker=tcp://127.0.0.1:{port}", "--executors=1")
    worker.address()
    assert listening(host) == ["127.0.0.1"]
    for ip in ("0.0.0.0", "127.0.0.1"):
        broker = pool.start(host, "broker", f"--listen=tcp://{ip}:{port}")
        eventually(lambda: "has joined" in broker.log())  # noqa: B023
        assert listening(host) == [ip, ip]
        if ip == "0.0.0.0":
            expect_direct_epoch(pool, caplog)
        broker.end()


@needs_namespaces
def test_a_worker_on_the_brokers_host_is_relayed_where_only_the_broker_is_open(bare_pool, caplog):
    pool, host, port = bare_pool, bare_pool.broker_host, split(bare_pool.address)[1]
    pool.site.drop(f"ip daddr {host.ip} tcp dport != {port}")
    pool.start(host, "broker", f"--listen=tcp://0.0.0.0:{port}")
    pool.start(host, "worker", f"--broker=tcp://127.0.0.1:{port}", "--executors=1")
    assert len(list(pool.loader(Calls(abs)))) == 6
    assert "so the broker relays its batches" in caplog.text


@pytest.mark.parametrize("words", [["broker"], ["worker", "--broker=tcp://127.0.0.1:1"]])
def test_a_program_says_when_the_name_that_it_listens_on_means_loopback(bare_pool, names, words):
    names.publish("head.test", "127.0.1.1")
    flags = *words, "--listen=tcp://head.test:0"
    program = bare_pool.start(bare_pool.trainer_host, *flags, environment=names.environment)
    program.address()
    assert "head.test means 127.0.1.1 here, which other hosts" in program.log()
