"""A proxy for tests, which delays and fails as it is told.

To reach S3 from a pool's hosts, open `Proxy(s3.address, host=pool.trainer_host.ip)` inside the
pool, and give `s3.variables(proxy.endpoint)` to the trainer and to each worker.
"""

import contextlib
import os
import socket

import pytest

from store_s3 import KEY, REGION, SECRET, Address
from store_web import Server, head_bytes, read_body, read_head, send_answer, send_bytes


def _without_range(request, target):
    headers = {name.lower(): value for name, value in request.headers.items()}
    if headers.pop("range", None) and KEY in headers.get("authorization", ""):
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        again = AWSRequest(request.method, f"http://{headers['host']}{target}", headers)
        S3SigV4Auth(Credentials(KEY, SECRET), "s3", REGION).add_auth(again)
        return again.headers
    return headers


class Proxy(Server):
    """It listens on the host of the thread that makes it, wherever its upstream is."""

    def __init__(self, upstream_address, latency=0.0, host="127.0.0.1"):
        super().__init__(latency, host)
        is_placed = isinstance(upstream_address, Address)
        self._upstream = upstream_address if is_placed else Address(upstream_address)

    def _open_answers(self, stack):
        kept = []
        links = stack.enter_context(contextlib.ExitStack())

        def answer(client, request, target, body):
            if not kept:
                with self._upstream.entered():
                    upstream = links.enter_context(socket.create_connection(self._upstream))
                upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                kept.extend((upstream, links.enter_context(upstream.makefile("rb"))))
            if not self._relay(client, request, target, body, *kept):
                kept.clear()
                links.close()

        return answer

    def _relay(self, client, request, target, body, upstream, reader):
        """Says whether the upstream's connection can be used again."""
        asked = _without_range(request, target) if request.fault == "whole" else request.headers
        upstream.sendall(head_bytes(f"{request.method} {target} HTTP/1.1", asked) + body)
        first, headers = read_head(reader)
        status, is_kept = int(first.split()[1]), headers.get("Connection") != "close"
        del headers["Connection"]

        def send_part(offset, count):
            if len(part := reader.read(count)) < count:
                raise ConnectionError("the upstream closed")
            client.sendall(part)

        if request.method != "HEAD" and "Transfer-Encoding" in headers:
            send_bytes(client, request, status, headers, read_body(reader, headers))
        else:
            send_answer(
                client, request, status, headers, int(headers.get("Content-Length", 0)), send_part
            )
        return is_kept


@pytest.fixture
def proxy(s3, monkeypatch):
    with Proxy(s3.address) as proxy:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in s3.variables(proxy.endpoint).items():
            monkeypatch.setenv(name, value)
        yield proxy
