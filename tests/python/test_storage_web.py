"""Web servers as they are found, outages, and mocks of the Hugging Face Hub and Google's store."""

import contextlib
import datetime
import email.utils
import gzip
import http.server
import json
import logging
import os
import pickle
import random
import re
import select
import socket
import ssl
import subprocess
import sys
import threading
import time
import tracemalloc
import urllib.parse

import pytest

from feedline._storage import Storage, StorageError, patience
from feedline._storage.connections import asked_pause
from feedline._traffic import take_counts
from processes import eventually
from store_web import one_in, open_web

DATA = random.Random(0).randbytes(600_000)


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(patience, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(patience, "LONGEST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(patience, "OUTAGE_SECONDS", 30)
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")):
            monkeypatch.delenv(name)


@pytest.fixture
def web(tmp_path):
    (tmp_path / "web").mkdir()
    (tmp_path / "web/a").write_bytes(DATA)
    with open_web(tmp_path / "web") as web:
        yield web


def found(url, *arguments, **options):
    storage = Storage(*arguments, **options)
    return storage, storage.find(url, bool)[0]


def in_turn(*faults):
    left = list(faults)
    return lambda request: left.pop(0) if left else None


def ranged(request, content, **headers):
    if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
        return 200, headers, content
    start, stop = int(wanted[1]), min(int(wanted[2]) + 1, len(content))
    where = {"Content-Range": f"bytes {start}-{stop - 1}/{len(content)}"}
    return 206, headers | where, content[start:stop]


@contextlib.contextmanager
def serving(answer, context=None):
    """answer(request) gives a status, headers and a body, or None if it has seen to all that."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append((self.path, self.headers))
            if not (reply := answer(self)):
                self.close_connection = True
                return
            status, headers, body = reply
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            if "Transfer-Encoding" in headers:
                body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
            else:
                headers = {"Content-Length": len(body), **headers}
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_CONNECT = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.handle_error = [], lambda *_: None
        server.url = f"http{'s' * bool(context)}://127.0.0.1:{server.server_port}"
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_reads_are_right_through_every_kind_of_fault(web, monkeypatch):
    monkeypatch.setattr(patience, "FIRST_TIMEOUT_SECONDS", 0.05)
    storage, file = found(f"{web.endpoint}/a")
    kinds = ("408", "429", "500", "503", "reset", "cut", "hang", "stall", "whole")
    web.fault = one_in(3, 0, kinds)
    ranges = [(file, start, start + 70_000) for start in range(0, 500_000, 4000)]
    assert storage.read_many(ranges) == [DATA[start:stop] for _, start, stop in ranges]
    for what in (file, file.url) * 5:
        assert storage.fetch(what, len(DATA)).result() == storage.open(file).read() == DATA
    assert {request.fault for request in web.requests} == {None, *kinds}


@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_a_body_goes_on_from_where_it_broke(web, fault, monkeypatch):
    storage, file = found(f"{web.endpoint}/a")
    monkeypatch.setattr(patience, "FIRST_TIMEOUT_SECONDS", 0.5)
    web.fault, _ = in_turn(fault), take_counts()
    assert storage.fetch(file.url, len(DATA)).result() == DATA
    again = web.requests[-1].headers
    assert (again["Range"], again["If-Match"]) == ("bytes=300000-599999", file.version)
    assert take_counts()[:3] == (len(DATA), 2, 1)


def test_a_slow_store_is_given_longer_and_that_is_remembered(web, monkeypatch):
    monkeypatch.setattr(patience, "FIRST_TIMEOUT_SECONDS", 0.05)
    web.latency = 0.3
    storage, file = found(f"{web.endpoint}/a")
    assert len(web.requests) > 1
    web.requests.clear()
    assert (storage.read(file, 0, 9), len(web.requests)) == (DATA[:9], 1)


def test_a_server_that_ignores_range_costs_a_warning_and_no_memory(web, tmp_path, caplog):
    (tmp_path / "web/a").write_bytes(DATA * 40)
    web.fault = lambda request: "whole"
    storage, file = found(f"{web.endpoint}/a")
    tracemalloc.start()
    try:
        assert storage.read_many([(file, file.size - 9, file.size)] * 2) == [DATA[-9:]] * 2
        assert tracemalloc.get_traced_memory()[1] < file.size / 4
    finally:
        tracemalloc.stop()
    assert caplog.text.count("ignores Range") == 1


@pytest.mark.parametrize(
    ("before", "after", "content"),
    [
        ({"ETag": '"1"'}, {"ETag": '"2"'}, DATA),
        ({"ETag": 'W/"1"'}, {"ETag": 'W/"2"'}, DATA),
        ({"Last-Modified": "Mon"}, {"Last-Modified": "Tue"}, DATA),
        ({}, {}, DATA + b"more"),
    ],
    ids=["strong", "weak", "date", "size"],
)
def test_a_change_is_noticed_though_the_server_ignores_if_match(before, after, content):
    state = [DATA, before]
    with serving(lambda request: ranged(request, state[0], **state[1])) as server:
        storage, file = found(f"{server.url}/a")
        assert storage.read(file, 5, 9) == DATA[5:9]
        assert not server.requests[-1][1].get("If-Match", "").startswith(("W/", "Mon"))
        state[:] = content, after
        for use in (lambda: storage.read(file, 5, 9), lambda: storage.check(file)):
            with pytest.raises(StorageError, match=r"has changed.*make the dataset again"):
                use()


def test_a_refused_tag_is_a_change_unless_the_server_gives_the_same_one():
    tags = {"ETag": '"1"'}
    with serving(
        lambda it: (412, {}, b"") if "If-Match" in it.headers else ranged(it, DATA, **tags)
    ) as server:
        storage, file = found(f"{server.url}/a")
        assert storage.read(file, 5, 9) == DATA[5:9]
        tags.clear()
        with pytest.raises(StorageError, match="has changed"):
            storage.read(file, 5, 9)


def test_a_change_between_two_halves_is_an_error_and_no_mix(web, tmp_path):
    storage, file = found(f"{web.endpoint}/a")
    web.fault = lambda request: (
        "cut" if len(web.requests) == 1 else os.utime(tmp_path / "web/a", ns=(1, 1))
    )
    with pytest.raises(StorageError, match="has changed"):
        storage.open(file).read()


@pytest.mark.parametrize(
    "headers", [{"Content-Encoding": "gzip"}, {"Transfer-Encoding": "chunked"}]
)
def test_bytes_come_as_stored_whatever_their_encoding(headers):
    packed = gzip.compress(DATA)
    with serving(lambda request: (200, headers, packed)) as server:
        storage, file = found(f"{server.url}/a.gz")
        assert (file.size, storage.read(file, 3, 999)) == (len(packed), packed[3:999])
        assert storage.fetch(file.url, len(packed)).result() == packed
        assert isinstance(storage.fetch(file.url, len(packed) - 1).exception(), ValueError)


def test_a_server_may_give_less_of_a_range_than_was_asked():
    def answer(request):
        start, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        request.headers.replace_header("Range", f"bytes={start}-{min(last, start + 99_999)}")
        return ranged(request, DATA)

    with serving(answer) as server:
        storage, file = found(f"{server.url}/a")
        assert storage.read(file, 1, len(DATA)) == DATA[1:]


def test_only_a_lasting_refusal_of_one_url_is_a_samples_fault(web, monkeypatch):
    storage, url = Storage(), f"{web.endpoint}/a?sig=hunter2"
    assert type(storage.fetch(f"{web.endpoint}/b", 9).exception()) is FileNotFoundError
    assert type(storage.fetch(url, 9).exception()) is ValueError
    assert type(storage.fetch("http://127.0.0.1:x/a", 9).exception()) is OSError
    monkeypatch.setattr(patience, "OUTAGE_SECONDS", 0.1)
    for fault, kind in [("403", OSError), ("503", StorageError), ("reset", StorageError)]:
        web.fault = lambda request, fault=fault: fault
        error = storage.fetch(url, len(DATA)).exception()
        assert (type(error), error.__context__, "hunter2" in str(error)) == (kind, None, False)


def test_an_outage_is_waited_out_with_one_warning_for_all_threads(web, monkeypatch, caplog):
    monkeypatch.setattr(patience, "WARN_AFTER_SECONDS", 0.05)
    monkeypatch.setattr(patience, "FIRST_CONTACT_SECONDS", 0)
    storage = Storage()
    web.fault = lambda request: "reset"
    futures = [storage.fetch(f"{web.endpoint}/a?sig=hunter2", len(DATA)) for _ in range(8)]
    eventually(lambda: caplog.messages and len(web.requests) > 100)
    web.fault = lambda request: None
    assert [future.result() for future in futures] == [DATA] * 8
    began, ended = caplog.messages
    assert began.startswith(f"waiting for storage: '{web.endpoint}/a?sig='")
    assert ended.startswith("storage answers again")


def test_a_store_that_has_never_answered_is_soon_an_error(web, monkeypatch):
    monkeypatch.setattr(patience, "FIRST_CONTACT_SECONDS", 0)
    web.fault = in_turn("503", "reset", "reset")
    assert found(f"{web.endpoint}/a")[1].size == len(DATA)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(StorageError, match=f"{endpoint}: Connection refused.*never answered"):
            found(f"{endpoint}/a")


def test_an_outage_does_not_delay_an_exit(web):
    web.fault = lambda request: "hang"
    script = f"""
from feedline._storage import Storage
Storage().fetch("{web.endpoint}/a", 1)
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE) as process:
        eventually(lambda: web.requests)
        process.communicate(b"\n", timeout=30)
    assert process.returncode == 0


def test_a_pause_that_the_server_asks_for_is_kept():
    soon = email.utils.formatdate(time.time() + 100, usegmt=True)
    assert 50 < asked_pause({"retry-after": soon}) <= 100
    assert asked_pause({"ratelimit": '"resolvers";r=0;t=42'}) == 42
    assert asked_pause({"ratelimit": '"resolvers";r=9;t=42', "retry-after": "nan"}) == 0
    times = []

    def answer(request):
        times.append(time.monotonic())
        return (200, {}, b"x") if times[1:] else (429, {"Retry-After": "0.3"}, b"")

    with serving(answer) as server:
        found(f"{server.url}/a")
    assert times[1] - times[0] >= 0.3


@pytest.mark.parametrize(
    ("user", "options"),
    [("", {"Authorization": "x"}), ("", {"headers": {"Authorization": "x"}}), ("me:pw@", {})],
)
def test_a_login_follows_redirects_only_on_its_own_host(user, options):
    with serving(lambda request: ranged(request, DATA)) as other:
        places = {"/a": "/b", "/b": f"{other.url}/c d", "/loop": "/loop", "/file": "file:///a"}
        with serving(lambda request: (302, {"Location": places[request.path]}, b"")) as home:
            storage, file = found(home.url.replace("//", f"//{user}") + "/a", options)
            assert storage.read(file, 7, 20) == DATA[7:20]
            assert all(headers["Authorization"] for _, headers in home.requests)
            assert {(it[0], it[1]["Authorization"]) for it in other.requests} == {("/c%20d", None)}
            for name in ("loop", "file"):
                with pytest.raises(StorageError, match="redirects lead to no file"):
                    found(f"{home.url}/{name}")


def test_what_a_web_server_cannot_do_is_explained(web):
    for url, options, message in [
        ("a", {"api_key": "hunter2"}, "'api_key', which is not understood"),
        ("a", {"Authorization": "hunter2\n"}, "'Authorization' must be one line"),
        ("*.tar", {}, "cannot list"),
        ("folder/", {}, "cannot list"),
    ]:
        with pytest.raises(StorageError, match=message) as error:
            found(f"{web.endpoint}/{url}", options)
        assert "hunter2" not in str(error.value)
    with pytest.raises(OSError, match="cannot write"):
        Storage().write(f"{web.endpoint}/b", b"")


@pytest.mark.parametrize("host", ["127.0.0.1:99999", "a b", "a..b", "[::1", ""])
def test_a_url_with_no_valid_host_is_one_samples_fault(host):
    assert type(Storage().fetch(f"http://{host}/a", 9).exception(30)) is OSError


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_connection_is_used_again_but_never_by_a_fork():
    ports = []

    def answer(request):
        ports.append(request.client_address[1])
        return (302, {"Location": "/b"}, b"") if request.path == "/a" else ranged(request, DATA)

    with serving(answer) as server:
        storage, file = found(f"{server.url}/a")
        if not (child := os.fork()):
            try:
                os._exit(storage.read(file, 0, 9) != DATA[:9])
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert storage.read(file, 0, len(DATA)) == storage.open(file).read() == DATA
    assert [port == ports[0] for port in ports] == [True] * 2 + [False] * 2 + [True] * 4


@pytest.fixture
def tls(tmp_path):
    """A server's context, and the file of its certificate."""
    from ipaddress import ip_address

    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(names, False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path / "test.pem"
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context, str(path)


def test_certificates_are_checked_and_proxies_are_used(tls, monkeypatch):
    def relay(request):
        if request.command == "GET":
            return ranged(request, b"by proxy")
        with socket.create_connection(server.server_address) as upstream:
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            ends = {request.connection: upstream, upstream: request.connection}
            while part := (end := select.select(list(ends), [], [])[0][0]).recv(1 << 16):
                ends[end].sendall(part)
        return None

    with serving(lambda it: ranged(it, DATA), tls[0]) as server, serving(relay) as proxy:
        with pytest.raises(StorageError, match=r"not trusted.*SSL_CERT_FILE"):
            found(f"{server.url}/a")
        monkeypatch.setenv("SSL_CERT_FILE", tls[1])
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, proxy.url.replace("//", "//me:pw@"))
        assert Storage().fetch(f"{server.url}/a", len(DATA)).result() == DATA
        assert Storage().fetch(f"{proxy.url}/a", 9).result() == b"by proxy"
        assert proxy.requests[1][0] == f"{proxy.url}/a"
        assert [it[1]["Proxy-Authorization"] for it in proxy.requests] == ["Basic bWU6cHc="] * 2
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert (found(f"{server.url}/a")[1].size, len(proxy.requests)) == (len(DATA), 2)


@pytest.fixture
def hub(monkeypatch):
    names = ["README.md", *(f"data/{number} é.parquet" for number in range(3))]

    def answer(request):
        path, _, query = urllib.parse.unquote(request.path).partition("?")
        if request.headers["Authorization"] != "Bearer hf_hunter2":
            return 401, {}, b"hf_hunter2"
        if path.startswith("/api/datasets/me/set/revision/"):
            return 200, {}, {"sha": hub.head if path.endswith("/main") else "converted"}
        if "/tree/" in path:
            folder, page = path.partition("/tree/")[2].partition("/")[2], "cursor" in query
            entries = [{"type": "file", "path": it, "size": 9} for it in names if folder in it]
            link = {} if page else {"Link": f'<{cdn.url}/tree?{query}&cursor=2>; rel="next"'}
            return 200, link, entries[2:] if page else [{"type": "directory"}, *entries[:2]]
        commit, _, name = path.partition("/datasets/me/set/resolve/")[2].partition("/")
        link = {"Location": f"{cdn.url}/{commit}?sig={cdn.signature}"}
        return (302, link, b"") if name in names else (404, {}, b"")

    def deliver(request):
        commit, _, signature = request.path[1:].partition("?sig=")
        if signature != cdn.signature or "Authorization" in request.headers:
            return 403, {}, b""
        return ranged(request, commit.ljust(9).encode(), ETag='"of the content"')

    with serving(deliver) as cdn, serving(answer) as hub:
        hub.head, hub.cdn, cdn.signature = "first", cdn, "1"
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_TOKEN", "hf_hunter2")
        yield hub


def test_the_hub_is_listed_once_and_pinned_to_a_commit(hub, caplog):
    caplog.set_level(logging.DEBUG)
    storage = Storage()
    files = storage.find("hf://datasets/me/set/data/*.parquet", bool)
    assert [it.url for it in files] == [f"hf://datasets/me/set/data/{n} é.parquet" for n in "012"]
    assert storage.find("hf://datasets/me/set/data/?*", bool) == files
    assert sum("/api/" in path for path, _ in hub.requests) == 3
    hub.head = "second"
    worker = pickle.loads(pickle.dumps(storage))
    assert worker.read(files[0], 0, 5) == b"first"
    worker.check(files[0])
    assert len(Storage().find("hf://datasets/me/set", bool)) == 4
    for revision in ("refs/convert/parquet", "refs%2Fconvert%2Fparquet", "~parquet"):
        assert found(f"hf://datasets/me/set@{revision}/README.md")[1].version == "converted"
    assert "hunter2" not in caplog.text + str(pickle.dumps(storage))


def test_the_hub_is_asked_for_a_files_link_only_when_it_has_expired(hub):
    storage, file = found("hf://datasets/me/set/README.md")
    hub.requests.clear()
    assert (storage.read(file, 0, 2), len(hub.requests)) == (b"fi", 0)
    hub.cdn.signature = "2"
    assert (storage.read(file, 0, 2), len(hub.requests)) == (b"fi", 1)


def test_the_hubs_refusals_give_the_remedy(hub):
    with pytest.raises(StorageError, match=r"denied.*HF_TOKEN"):
        found("hf://datasets/me/set/README.md", {"token": False, "endpoint": hub.url})
    with pytest.raises(StorageError, match="must have the form"):
        found("hf://datasets/set")


class Login:
    """Stands for google-auth's credentials."""

    token, valid, refreshes = None, False, 0

    def refresh(self, request):
        self.refreshes += 1
        self.token, self.valid = f"hunter{self.refreshes}", True

    def apply(self, headers):
        headers["authorization"] = f"Bearer {self.token}"


@pytest.fixture
def google():
    objects = {f"d/{number} +?.gz": (DATA[number:], 1) for number in range(3)}

    def answer(request):
        path, _, query = request.path.partition("?")
        query = dict(urllib.parse.parse_qsl(query))
        if request.headers["Authorization"] != server.login:
            return 401, {}, b""
        if request.command == "POST":
            objects[query["name"]] = request.body, 2
            return 200, {}, {}
        if path == "/storage/v1/b/b/o":
            items = [
                {"name": name, "size": str(len(content)), "generation": str(generation)}
                for name, (content, generation) in objects.items()
                if name.startswith(query["prefix"]) and name > query.get("pageToken", "")
            ]
            following = {"nextPageToken": items[1]["name"]} if items[2:] else {}
            return 200, {}, {"items": items[:2], **following}
        if (name := urllib.parse.unquote(path.rpartition("/")[2])) not in objects:
            return 404, {}, b""
        content, generation = objects[name]
        if int(query.get("ifGenerationMatch", generation)) != generation:
            return 412, {}, b""
        if request.headers["Accept-Encoding"] != "gzip":
            return 200, {}, b"unpacked"
        return ranged(request, content, **{"x-goog-generation": generation})

    with serving(answer) as server:
        server.login = None
        yield server


def test_googles_store_is_listed_read_and_pinned_to_a_generation(google):
    storage = Storage({"token": "anon", "endpoint_url": google.url})
    files = storage.find("gs://b/d", bool)
    assert [storage.read(file, 1, 9) for file in files] == [DATA[n + 1 : n + 9] for n in range(3)]
    assert storage.stat_many(["gs://b/d/1 +?.gz", "gs://b/x"]) == [files[1], None]
    storage.write(files[0].url, DATA)
    with pytest.raises(StorageError, match="has changed"):
        storage.read(files[0], 0, 1)


def test_googles_credentials_are_found_and_renewed(google, monkeypatch):
    from google.auth import exceptions

    def none(scopes):
        raise exceptions.DefaultCredentialsError("hunter")

    monkeypatch.setattr("google.auth.default", lambda scopes: (Login(), None))
    google.login = "Bearer hunter1"
    storage, file = found("gs://b/d", {"endpoint_url": google.url})
    google.login = "Bearer hunter2"
    assert storage.read(file, 0, 9) == DATA[:9]
    assert b"hunter" not in pickle.dumps(storage)
    monkeypatch.setattr("google.auth.default", none)
    with pytest.raises(StorageError, match=r"no credentials.*'anon'"):
        found("gs://b/d", {"endpoint_url": google.url})
