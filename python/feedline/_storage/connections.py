"""HTTP connections that stay open, for every store that speaks HTTP.

http.client reads a body straight into the caller's buffer and logs no signed URL, and urllib3
does neither.
"""

import base64
import email.utils
import functools
import http.client
import os
import re
import select
import ssl
import threading
import time
import urllib.request
import weakref
from collections.abc import Mapping
from typing import Any, cast
from urllib.parse import SplitResult, unquote, urlsplit

from feedline._storage import counts
from feedline._storage.environment import own_variables
from feedline._storage.files import Refused, StorageError
from feedline._storage.patience import LONGEST_TIMEOUT_SECONDS, Setback
from feedline._storage.response import Response

_MOST_IDLE = 96
_MOST_HOSTS = 4096
_IDLE_SECONDS = 50.0  # Gateways forget a quiet connection without a word.
_MOST_TEXT_BYTES = 1 << 26
_FAILURES = (OSError, http.client.HTTPException)

Idle = list[tuple[str, float, http.client.HTTPConnection]]


class Answer:
    """One thread reads it. At its end, the connection goes back to be used again."""

    def __init__(
        self, owner: "Connections", origin: str, connection: http.client.HTTPConnection
    ) -> None:
        self._owner, self.origin, self._connection = owner, origin, connection
        self._response = response = cast(Response, connection.getresponse())
        self.status, self.length = response.status, response.length
        self.headers = response.fields
        self._left = response.length
        self._failure: Setback | None = None
        self._is_open = True
        if self._left == 0:
            self._release()

    def readinto(self, view: memoryview) -> int:
        """Fills it if it can. What came before a failure is given first."""
        count = 0
        try:
            while self._is_open and count < len(view):
                count += self._receive(view[count:])
        except (*_FAILURES, ValueError) as error:
            self.close()
            self._failure = self._owner.setback(self.origin, error)
        counts.add(counts.BYTES, count)
        if self._failure and not count:
            raise self._failure
        return count

    def _receive(self, view: memoryview) -> int:
        if self._left is None:
            if not (count := self._response.readinto(view[: 1 << 18])):
                self._release()
            return count
        # The response's own readinto() loses what it has when the rest times out.
        if not (count := self._response.fp.readinto1(view[: self._left])):
            raise ConnectionError("closed in mid-body")
        self._left -= count
        if not self._left:
            self._release()
        return count

    def text(self, most_bytes: int = _MOST_TEXT_BYTES) -> bytes:
        """A listing or an explanation, cut off at `most_bytes`."""
        content, scratch = bytearray(), memoryview(bytearray(1 << 16))
        try:
            while len(content) < most_bytes and (count := self.readinto(scratch)):
                content += scratch[:count]
        finally:
            self.close()
        return bytes(content)

    def _release(self) -> None:
        self._is_open = False
        self._response.close()
        self._owner.keep(self.origin, self._connection)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._response.close()
            self._connection.close()


class Connections:
    def __init__(
        self, verify: bool | str | None = None, proxies: Mapping[str, str] | None = None
    ) -> None:
        self._verify, self._proxies = verify, proxies
        self._lock = threading.Lock()
        self._idle: Idle = []
        self._lags: dict[str, float] = {}  # Of the hosts that have answered: a recent long wait.
        weakref.finalize(self, _close, self._idle)

    def send(
        self,
        method: str,
        origin: str,
        target: str,
        headers: Mapping[str, str],
        timeout: float,
        content: bytes | None = None,
    ) -> Answer:
        """`origin` has no user in it, and `target` is escaped. A status that may pass is raised."""
        lag = self._lags.get(origin, 0.0)
        timeout = min(max(timeout, 3 * lag), LONGEST_TIMEOUT_SECONDS)
        timeout += len(content or b"") / 1e6  # One timeout covers the sending of it all.
        connection = self._take(origin) or self._make(origin)
        if isinstance(connection, _ByProxy):
            target, headers = origin + target, {**headers, **connection.proxy_headers}
        counts.add(counts.REQUESTS)
        began = time.monotonic()
        try:
            connection.timeout = timeout
            if connection.sock is not None and connection.sock.gettimeout() != timeout:
                connection.sock.settimeout(timeout)
            connection.request(method, target, content, headers)
            connection.response_class = Response
            answer = Answer(self, origin, connection)
        except BaseException as error:
            connection.close()
            if isinstance(error, Exception):
                raise _lasting(origin, error) or self.setback(origin, error) from None
            raise
        if len(self._lags) > _MOST_HOSTS:
            self._lags.clear()
        self._lags[origin] = max(time.monotonic() - began, 0.9 * lag)
        if answer.status in (408, 429) or (answer.status >= 500 and answer.status != 501):
            answer.text(1 << 16)
            pause = asked_pause(answer.headers)
            raise Setback(origin, f"HTTP {answer.status}", pause_seconds=pause)
        return answer

    def setback(self, origin: str, error: Exception) -> Setback:
        is_timeout = isinstance(error, TimeoutError)
        cause = (error.strerror or str(error)) if isinstance(error, OSError) else ""
        return Setback(
            origin,
            "timed out" if is_timeout else cause or type(error).__name__,
            has_answered=origin in self._lags,
            is_timeout=is_timeout,
        )

    def keep(self, origin: str, connection: http.client.HTTPConnection) -> None:
        if connection.sock is not None:
            with self._lock:
                self._idle.append((origin, time.monotonic(), connection))
                if len(self._idle) > _MOST_IDLE:
                    self._idle.pop(0)[2].close()

    def _take(self, origin: str) -> http.client.HTTPConnection | None:
        while True:
            with self._lock:
                places = reversed(range(len(self._idle)))
                place = next((it for it in places if self._idle[it][0] == origin), None)
                if place is None:
                    return None
                _, kept_at, connection = self._idle.pop(place)
            quiet_seconds = time.monotonic() - kept_at
            if quiet_seconds < 0.1 or (quiet_seconds < _IDLE_SECONDS and _is_open(connection)):
                return connection
            connection.close()

    def _make(self, origin: str) -> http.client.HTTPConnection:
        try:
            place = urlsplit(origin)
            host, port = place.hostname or "", place.port or _PORTS[place.scheme]
            if not host.encode("idna") or re.search(r"[\x00-\x20\x7f]", host):
                raise ValueError
        except (ValueError, KeyError):
            raise Refused("the URL or the endpoint has no valid scheme, host and port") from None
        proxy = self._proxy_for(place)
        address = (host, port) if proxy is None else (proxy.hostname or "", proxy.port or 80)
        login = {"Proxy-Authorization": basic(proxy)} if proxy and proxy.username else {}
        if place.scheme == "http":
            return _ByProxy(*address, login) if proxy else http.client.HTTPConnection(*address)
        with self._lock:
            secure = http.client.HTTPSConnection(*address, context=self._trust)
        if proxy:
            secure.set_tunnel(host, port, login)
        return secure

    def _proxy_for(self, place: SplitResult) -> SplitResult | None:
        with own_variables():
            proxies = urllib.request.getproxies() if self._proxies is None else self._proxies
            text = proxies.get(place.scheme) or proxies.get("all")
            if not text or (self._proxies is None and urllib.request.proxy_bypass(place.netloc)):
                return None
        try:
            proxy = urlsplit(text if "://" in text else f"http://{text}")
            if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
                return proxy
        except ValueError:
            pass
        raise StorageError(
            f"the proxy for {place.scheme} must have the form http://HOST:PORT; change "
            f"{place.scheme}_proxy, or list {place.hostname} in no_proxy"
        )

    @functools.cached_property
    def _trust(self) -> ssl.SSLContext:
        with own_variables():
            named = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
            path = named if isinstance(self._verify, bool | None) else os.fspath(self._verify)
            where: Any = {"capath" if path and os.path.isdir(path) else "cafile": path}
            try:
                context = ssl.create_default_context(**where)
            except OSError as error:
                raise StorageError(f"cannot load the CA bundle {path!r}: {error}") from None
        if self._verify is False:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


_PORTS = {"http": 80, "https": 443}


class _ByProxy(http.client.HTTPConnection):
    def __init__(self, host: str, port: int, proxy_headers: dict[str, str]) -> None:
        super().__init__(host, port)
        self.proxy_headers = proxy_headers


def basic(place: SplitResult) -> str:
    login = f"{unquote(place.username or '')}:{unquote(place.password or '')}"
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def asked_pause(headers: Mapping[str, str]) -> float:
    """By Retry-After, or else by the drafts of RateLimit, as the Hugging Face Hub sends it."""
    text = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", text):
        return float(text)
    try:
        return max(email.utils.parsedate_to_datetime(text).timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        limit = headers.get("ratelimit", "")
    if re.search(r"\b(r|remaining)=[1-9]", limit):
        return 0.0
    found = re.search(r"\b(?:t|reset)=([0-9]{1,9})", limit)
    found = found or re.match(r"([0-9]{1,9})\b", headers.get("ratelimit-reset", ""))
    return float(found[1]) if found else 0.0


def _lasting(origin: str, error: Exception) -> StorageError | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        return StorageError(
            f"the certificate of {origin} is not trusted ({error.verify_message}); name its "
            "authority's certificate in SSL_CERT_FILE, or for S3 in AWS_CA_BUNDLE"
        )
    if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
        return StorageError(f"{origin} does not speak TLS; perhaps it is http://")
    if re.match("Tunnel connection failed: 40[37]", str(error)):
        return StorageError(f"the proxy refuses {origin}; check https_proxy and no_proxy")
    if isinstance(error, http.client.InvalidURL) or not isinstance(error, _FAILURES):
        return StorageError(
            f"a request to {origin} cannot be written ({type(error).__name__}); look for a line "
            "break or another odd character in the credentials and in storage_options"
        )
    return None


def _is_open(connection: http.client.HTTPConnection) -> bool:
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return not poll.poll(0)


def _close(idle: Idle) -> None:
    for _, _, connection in idle:
        connection.close()
