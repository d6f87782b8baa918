"""Keyless connections that send half of a large frame cost a broker little, then and afterwards."""

import contextlib
import socket
import struct
import subprocess
import sys
import tempfile
import time

import psutil

GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"CURVE".ljust(52, b"\0")
UNFINISHED = b"\x06" + struct.pack(">Q", 8_000_000) + bytes(7_000_000)

if __name__ == "__main__":
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        command, key = [sys.executable, "-m", "feedline"], f"{folder}/pool.key"
        subprocess.run([*command, "keygen", key], check=True, capture_output=True)
        words = ["broker", "--listen", f"tcp://127.0.0.1:{port}", "--key-file", key]
        broker = psutil.Popen([*command, *words], stderr=subprocess.PIPE)
        try:
            assert b"listening" in broker.stderr.readline()
            with contextlib.ExitStack() as connections:
                for _ in range(100):
                    peer = connections.enter_context(
                        socket.create_connection(("127.0.0.1", port), 5)
                    )
                    with contextlib.suppress(OSError):
                        peer.sendall(GREETING + UNFINISHED)
                during = broker.memory_info().rss // 10**6
            time.sleep(5)
            after = broker.memory_info().rss // 10**6
        finally:
            broker.terminate()
            broker.wait()
    assert max(during, after) < 100, (
        f"{during} MB with 100 connections, {after} MB once they closed"
    )
    print("ok")
