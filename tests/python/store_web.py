"""A static web server for tests, which delays and fails as it is told."""

import contextlib
import ctypes
import dataclasses
import email.message
import email.utils
import http
import os
import random
import re
import socket
import threading
import time
import urllib.parse
from pathlib import Path
from xml.sax.saxutils import escape

from store_s3 import Address

_CHUNK = 1 << 18
_ERROR_CODES = {
    404: "NoSuchKey",
    405: "MethodNotAllowed",
    412: "PreconditionFailed",
    416: "InvalidRange",
    429: "TooManyRequests",
    500: "InternalError",
    503: "SlowDown",
}


@dataclasses.dataclass
class Request:
    method: str
    path: str  # Unquoted, and without the query.
    headers: email.message.Message  # Names may be in any case.
    query: str = ""
    fault: str | None = None
    status: int | None = None
    body_bytes: int = 0


def one_in(n, seed, kinds=("429", "503", "500", "reset", "cut")):
    draws = random.Random(seed)
    return lambda request: draws.choice(kinds) if draws.randrange(n) == 0 else None


def read_head(reader):
    first = reader.readline().decode("latin-1").rstrip()
    if not first:
        raise ConnectionError("closed")
    headers = email.message.Message()
    while line := reader.readline().decode("latin-1").rstrip():
        name, _, value = line.partition(":")
        headers.set_raw(name, value.strip())
    return first, headers


def head_bytes(first, headers):
    lines = [first, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1")


def read_body(reader, headers):
    if "chunked" not in headers.get("Transfer-Encoding", ""):
        return reader.read(int(headers.get("Content-Length", 0)))
    parts = []
    while size := int(reader.readline().split(b";")[0].strip() or b"0", 16):
        parts.append(reader.read(size + 2)[:-2])
    while reader.readline().strip():
        pass
    del headers["Transfer-Encoding"]
    headers["Content-Length"] = str(sum(map(len, parts)))
    return b"".join(parts)


class Server:
    """`fault` gives each request None, a status such as "503", or one of these.

    "reset" and "hang" come before any answer, "cut" and "stall" after half of the body, and
    "whole" drops the Range header. A hang or a stall lasts until either side closes.
    """

    def __init__(self, latency, host):
        self.latency, self.requests = latency, []
        self.fault = lambda request: None
        self._listener = socket.create_server((host, 0), backlog=1024)
        self.address = Address(self._listener.getsockname())
        self.endpoint = "http://{}:{}".format(*self.address)
        self._connections = set()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def body_bytes(self, suffix=""):
        gets = (request for request in list(self.requests) if request.method == "GET")
        return sum(request.body_bytes for request in gets if request.path.endswith(suffix))

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._connections.add(client)
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.enter_context(client)
            stack.callback(self._connections.discard, client)
            stack.callback(client.shutdown, socket.SHUT_RDWR)  # A fork may hold a copy of it.
            reader = stack.enter_context(client.makefile("rb"))
            answer = self._open_answers(stack)
            while self._serve_one(client, reader, answer):
                pass

    def _serve_one(self, client, reader, answer):
        first, headers = read_head(reader)
        method, target, version = first.split(" ")
        if "Expect" in headers:
            del headers["Expect"]
            client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = read_body(reader, headers)
        path, _, query = target.partition("?")
        request = Request(method, urllib.parse.unquote(path), headers, query)
        request.fault = self.fault(request)
        self.requests.append(request)
        if self.latency:
            time.sleep(self.latency)
        if request.fault == "reset":
            # Connecting to AF_UNSPEC resets it, whoever else holds a copy.
            ctypes.CDLL(None).connect(client.fileno(), bytes(16), 16)
        elif request.fault and request.fault.isdigit():
            _refuse(client, request, int(request.fault))
        elif request.fault != "hang":
            answer(client, request, target, body)
        if request.fault in ("hang", "stall"):
            reader.read()
        is_last = version == "HTTP/1.0" or headers.get("Connection", "").lower() == "close"
        return not is_last and request.fault not in ("reset", "cut", "hang", "stall")


def send_answer(client, request, status, headers, size, send_part):
    """send_part(offset, count) sends that part of the body."""
    request.status = status
    client.sendall(head_bytes(f"HTTP/1.1 {status} {http.HTTPStatus(status).phrase}", headers))
    size = 0 if request.method == "HEAD" else size
    size = size // 2 if request.fault in ("cut", "stall") else size
    while (offset := request.body_bytes) < size:
        # Counted first, so that the count is right by the time that the client has the bytes.
        request.body_bytes = min(offset + _CHUNK, size)
        send_part(offset, request.body_bytes - offset)


def send_bytes(client, request, status, headers, body):
    def send_part(offset, count):
        client.sendall(body[offset : offset + count])

    send_answer(client, request, status, headers, len(body), send_part)


def _send_xml(client, request, status, text):
    body = f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'.encode()
    headers = {"Content-Type": "application/xml", "Content-Length": len(body)}
    send_bytes(client, request, status, headers, body)


def _refuse(client, request, status):
    code = _ERROR_CODES.get(status, "AccessDenied" if status == 403 else "Refused")
    _send_xml(
        client, request, status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
    )


def _tag(status):
    return f'"{status.st_mtime_ns:x}{status.st_size:x}"'


class Web(Server):
    """It also passes for an S3 that is read-only and checks no keys. Its folders are buckets."""

    def __init__(self, folder, latency=0.0, host="127.0.0.1"):
        super().__init__(latency, host)
        self._folder = os.path.abspath(folder)

    def _open_answers(self, stack):
        return self._answer

    def _answer(self, client, request, target, body):
        path = self._folder + os.path.normpath("/" + request.path.lstrip("/"))
        query = dict(urllib.parse.parse_qsl(request.query))
        if request.method not in ("GET", "HEAD"):
            _refuse(client, request, 405)
        elif "list-type" in query and os.path.isdir(path):
            _send_xml(client, request, 200, _listing(Path(path), query))
        elif os.path.isfile(path):
            with open(path, "rb", buffering=0) as file:
                self._send_file(client, request, file)
        else:
            _refuse(client, request, 404)

    def _send_file(self, client, request, file):
        found = os.fstat(file.fileno())
        start, stop, status = 0, found.st_size, 200
        headers = {
            "ETag": _tag(found),
            "Last-Modified": email.utils.formatdate(found.st_mtime, usegmt=True),
            "Accept-Ranges": "bytes",
        }
        if request.headers.get("If-Match", _tag(found)).strip('"') != _tag(found).strip('"'):
            return _refuse(client, request, 412)
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", ""))
        if wanted and request.fault != "whole":
            if wanted[1]:
                start, stop = int(wanted[1]), min(int(wanted[2] or stop) + 1, stop)
            else:
                start = max(stop - int(wanted[2]), 0)
            if start >= stop:
                return _refuse(client, request, 416)
            status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{found.st_size}"
        headers["Content-Length"] = stop - start

        def send_part(offset, count):
            while count:
                if not (sent := os.sendfile(client.fileno(), file.fileno(), start + offset, count)):
                    raise ConnectionError("the file has shrunk")
                offset, count = offset + sent, count - sent

        return send_answer(client, request, status, headers, stop - start, send_part)


def _listing(bucket, query):
    """S3's ListObjectsV2."""
    prefix, after = query.get("prefix", ""), query.get("continuation-token", "")
    names = set()
    for folder, _, files in os.walk(bucket / os.path.normpath("/" + os.path.dirname(prefix))[1:]):
        for key in (f"{folder}/{name}"[len(str(bucket)) + 1 :] for name in files):
            if key.startswith(prefix):
                end = key.find("/", len(prefix)) if query.get("delimiter") else -1
                names.add(key if end < 0 else key[: end + 1])
    left = sorted(name for name in names if name > after)
    page = left[: int(query.get("max-keys", 1000))]
    parts = [f"<Name>{escape(bucket.name)}</Name><KeyCount>{len(page)}</KeyCount>"]
    parts.append(f"<IsTruncated>{str(len(left) > len(page)).lower()}</IsTruncated>")
    if len(left) > len(page):
        parts.append(f"<NextContinuationToken>{escape(page[-1])}</NextContinuationToken>")
    for name in page:
        if name.endswith("/"):
            parts.append(f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>")
            continue
        found = (bucket / name).stat()
        modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(found.st_mtime))
        parts.append(
            f"<Contents><Key>{escape(name)}</Key><LastModified>{modified}</LastModified>"
            f"<ETag>{_tag(found)}</ETag><Size>{found.st_size}</Size></Contents>"
        )
    return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>"


def open_web(folder, latency=0.0, host="127.0.0.1"):
    """Like a Proxy, it has `latency`, `fault`, `requests` and `body_bytes()`."""
    return Web(folder, latency, host)
