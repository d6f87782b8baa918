"""Requests through urllib3, for every store that speaks HTTP, and what their failures mean."""

import email.utils
import http.client
import os
import re
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import urllib3
from urllib3.exceptions import HTTPError, LocationValueError

from feedline import _traffic
from feedline._storage.environment import client_call
from feedline._storage.files import Refused, StorageError
from feedline._storage.patience import LONGEST_TIMEOUT_SECONDS, Setback

_MOST_HOSTS = 4096
_MOST_TEXT_BYTES = 1 << 26
_PART_BYTES = 1 << 18  # Small enough to stay in the CPU's cache, and for malloc to use again.
_POOLING: dict[str, Any] = {
    "num_pools": 8,
    "maxsize": 96,  # As many as there are threads.
    "socket_options": [
        (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
        (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),  # Gateways forget a quiet connection.
        (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 50),
    ],
}


class Answer:
    """One thread reads it. At its end, the connection goes back to be used again."""

    def __init__(self, origin: str, response: urllib3.BaseHTTPResponse) -> None:
        self.origin, self._response = origin, response
        self.status, self.headers = response.status, response.headers
        self.length = response.length_remaining
        self._failure: Setback | None = None

    def readinto(self, view: memoryview) -> int:
        """Fills it if it can. What came before a failure is given first."""
        count = 0
        try:
            # read() and readinto() lose what they have when the rest times out.
            while count < len(view) and not self._failure:
                if not (part := self._response.read1(min(len(view) - count, _PART_BYTES))):
                    break
                view[count : count + len(part)] = part
                count += len(part)
        except (HTTPError, ValueError) as error:
            self._failure = _setback(self.origin, error, has_answered=True)
        _traffic.add(_traffic.BYTES, count)
        if self._failure and not count:
            raise self._failure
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

    def close(self) -> None:
        self._response.close()
        self._response.release_conn()


class Connections:
    """Belongs to one process. A fork drops its copy, which leaves the parent's sockets open."""

    def __init__(
        self, verify: bool | str | None = None, proxies: Mapping[str, str] | None = None
    ) -> None:
        self._verify = verify
        self._proxies = urllib.request.getproxies() if proxies is None else proxies
        self._lock = threading.Lock()
        self._managers: dict[tuple[str, str | None], urllib3.PoolManager] = {}
        self._lags: dict[str, float] = {}  # Of the hosts that have answered: a recent long wait.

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
        _traffic.add(_traffic.REQUESTS)
        began = time.monotonic()
        try:
            with client_call():
                manager = self._manager_for(origin)
                is_forwarded = manager.proxy is not None and origin.startswith("http:")
                # The manager's own urlopen() would take "/./" and "/../" out of an object's name.
                response = manager.connection_from_url(origin).urlopen(
                    method,
                    origin + target if is_forwarded else target,
                    content,
                    headers,
                    retries=False,
                    redirect=False,
                    assert_same_host=False,
                    timeout=timeout,
                    preload_content=False,
                    decode_content=False,
                )
        except (HTTPError, ValueError) as error:
            has_answered = origin in self._lags
            raise _lasting(origin, error) or _setback(origin, error, has_answered) from None
        if len(self._lags) > _MOST_HOSTS:
            self._lags.clear()
        self._lags[origin] = max(time.monotonic() - began, 0.9 * lag)
        answer = Answer(origin, response)
        if answer.status in (408, 429) or (answer.status >= 500 and answer.status != 501):
            answer.text(1 << 16)
            pause = asked_pause(answer.headers)
            raise Setback(origin, f"HTTP {answer.status}", pause_seconds=pause)
        return answer

    def _manager_for(self, origin: str) -> urllib3.PoolManager:
        scheme, _, host = origin.partition("://")
        proxy = self._proxies.get(scheme) or self._proxies.get("all")
        if proxy and urllib.request.proxy_bypass_environment(host, self._proxies):  # type: ignore[attr-defined]
            proxy = None
        with self._lock:
            if (scheme, proxy) not in self._managers:
                trust = self._trust() if scheme == "https" else None
                self._managers[scheme, proxy] = _manager(scheme, proxy, trust)
            return self._managers[scheme, proxy]

    def _trust(self) -> ssl.SSLContext:
        """Given only a path, urllib3 would load the certificates again for each connection."""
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


def _manager(scheme: str, proxy: str | None, trust: ssl.SSLContext | None) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(ssl_context=trust, **_POOLING)
    try:
        place = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        login = {"Proxy-Authorization": basic(place)} if place.username else {}
        return urllib3.ProxyManager(
            place.geturl(), proxy_headers=login, ssl_context=trust, **_POOLING
        )
    except ValueError:
        raise StorageError(
            f"the proxy for {scheme} must have the form http://HOST:PORT; change {scheme}_proxy, "
            "or list the store's host in no_proxy"
        ) from None


def basic(place: SplitResult) -> str:
    login = f"{unquote(place.username or '')}:{unquote(place.password or '')}"
    return urllib3.make_headers(basic_auth=login.encode().decode("latin-1"))["authorization"]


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


def _root(error: BaseException) -> BaseException:
    """What urllib3 has wrapped. Its own texts may hold a URL's query."""
    inner = error.__cause__ or next((it for it in error.args if isinstance(it, Exception)), None)
    return _root(inner) if inner and isinstance(error, HTTPError) else error


def _setback(origin: str, failure: Exception, has_answered: bool) -> Setback:
    error = _root(failure)
    is_timeout = isinstance(error, TimeoutError)
    cause = (error.strerror or str(error)) if isinstance(error, OSError) else type(error).__name__
    return Setback(origin, cause, has_answered=has_answered, is_timeout=is_timeout)


def _lasting(origin: str, failure: Exception) -> StorageError | None:
    error = _root(failure)
    if isinstance(failure, LocationValueError) or isinstance(error, http.client.InvalidURL):
        return Refused("the URL or the endpoint has no valid scheme, host and port")
    if isinstance(error, ssl.SSLCertVerificationError):
        return StorageError(
            f"the certificate of {origin} is not trusted ({error.verify_message}); name its "
            "authority's certificate in SSL_CERT_FILE, or for S3 in AWS_CA_BUNDLE"
        )
    if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
        return StorageError(f"{origin} does not speak TLS; perhaps it is http://")
    if re.match("Tunnel connection failed: 40[37]", str(error)):
        return StorageError(f"the proxy refuses {origin}; check https_proxy and no_proxy")
    if not isinstance(failure, HTTPError):
        return StorageError(
            f"a request to {origin} cannot be written ({type(error).__name__}); look for a line "
            "break or another odd character in the credentials and in storage_options"
        )
    return None
