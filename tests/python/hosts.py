"""Hosts for a pool's tests: network namespaces around a router, or else loopback."""

import contextlib
import ctypes
import functools
import os
import socket
import subprocess
import threading
from pathlib import Path

import pytest

CLONE_NEWNET = 0x40000000
ETH_P_ALL = 3
SO_RCVBUFFORCE = 33


@functools.cache
def may_make_namespaces():
    trial = ["unshare", "--net", "--mount", "ip", "link", "add", "one", "type", "veth"]
    return subprocess.run(trial, capture_output=True).returncode == 0


needs_namespaces = pytest.mark.skipif(
    not may_make_namespaces(), reason="needs the right to make network namespaces"
)


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "setns")


def _await_storage_threads():
    """They stay in the namespace in which they began, where a test's addresses mean others."""
    for thread in threading.enumerate():
        if thread.name == "feedline-storage":
            thread.join(60)
            assert not thread.is_alive()


class Loopback:
    ip = "127.0.0.1"
    prefix = ()

    def entered(self):
        return contextlib.nullcontext()


class Host:
    """It has no name, and ends with the process that holds it."""

    def __init__(self, stack, ip=None):
        self.ip = ip
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], **pipes)
        stack.enter_context(holder)
        stack.callback(holder.kill)
        holder.stdout.readline()
        self.pid = holder.pid
        self.prefix = ("nsenter", f"--net=/proc/{self.pid}/ns/net")
        self.run("ip link set lo up")

    def run(self, script):
        return subprocess.check_output([*self.prefix, "sh", "-ec", script], text=True)

    @contextlib.contextmanager
    def entered(self):
        """Moves this thread to the host, with the threads and processes that it starts."""
        with open("/proc/thread-self/ns/net") as home, open(f"/proc/{self.pid}/ns/net") as there:
            _await_storage_threads()
            _enter(there)
            try:
                yield
            finally:
                _enter(home)
                _await_storage_threads()

    def sent_bytes(self):
        lines = Path(f"/proc/{self.pid}/net/dev").read_text().splitlines()
        return next(int(line.split(":")[1].split()[8]) for line in lines if "uplink:" in line)

    def limit_rate(self, rate):
        self.run(f"tc qdisc replace dev uplink root tbf rate {rate} burst 256kb latency 50ms")


class Site:
    """Makes hosts, each on a subnet of its own, and controls the router between them."""

    def __init__(self, stack):
        self._stack = stack
        self._count = 0
        self._router = Host(stack) if may_make_namespaces() else None
        if self._router:
            self._router.run("echo 1 > /proc/sys/net/ipv4/ip_forward")

    def add_host(self):
        if not self._router:
            return Loopback()
        self._count += 1
        subnet, port = f"10.77.{self._count}", f"port{self._count}"
        host = Host(self._stack, f"{subnet}.2")
        self._router.run(
            f"ip link add {port} type veth peer name uplink netns {host.pid};"
            f"ip address add {subnet}.1/24 dev {port}; ip link set {port} up"
        )
        # Packets of the ordinary size, so that a share of them can be lost.
        host.run(
            f"ip address add {host.ip}/24 dev uplink; ip link set uplink gso_max_segs 1 up;"
            f"ip route add default via {subnet}.1"
        )
        return host

    def drop(self, condition):
        """Drops the packets that meet a condition of nftables', without a word to anyone."""
        self._router.run(
            "nft 'add table faults; add chain faults up { type filter hook forward priority 0; };"
            f"add rule faults up {condition} counter drop'"
        )

    def separate(self, one, other):
        self.drop(f"ip saddr {one.ip} ip daddr {other.ip}")
        self.drop(f"ip saddr {other.ip} ip daddr {one.ip}")

    def heal(self):
        """Gives the number of packets that were dropped."""
        words = self._router.run("nft list table faults; nft delete table faults").split()
        return sum(int(words[at + 1]) for at, word in enumerate(words) if word == "packets")

    @contextlib.contextmanager
    def capture(self):
        """Fills a list with every packet that passes the router."""
        packets, is_over = [], threading.Event()
        with self._router.entered():
            tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL))
        tap.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 256 << 20)
        tap.settimeout(0.1)

        def listen():
            for _ in range(10**6):
                try:
                    packets.append(tap.recv(1 << 16))
                except TimeoutError:
                    if is_over.is_set():
                        return

        listener = threading.Thread(target=listen)
        listener.start()
        with tap:
            try:
                yield packets
            finally:
                is_over.set()
                listener.join()


def hiding(*folders):
    """A command's prefix, under which it finds these folders empty."""
    script = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done; shift; exec "$@"'
    return ("unshare", "--mount", "sh", "-ec", script, "sh", *map(os.fspath, folders), "--")
