"""Files at http(s) URLs, and the part of HTTP that the other stores share: ranges and redirects."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from feedline._storage.connections import Answer, Connections, basic
from feedline._storage.files import File, Missing, Refused, StorageError, changed
from feedline._storage.options import check_options
from feedline._storage.patience import Setback
from feedline._storage.store import Body, Store
from feedline._storage.urls import WEB, shown

_MOST_REDIRECTS = 10
_CONTENT_RANGE = re.compile(r"bytes[ =]([0-9]{1,19})-[0-9]+/([0-9]{1,19}|\*)")
# Any other word in lower case may be another store's secret, or a slip for one.
_HEADER_NAME = re.compile(r"[A-Z][A-Za-z0-9-]*|[a-z]+-[A-Za-z0-9-]+|authorization|cookie|referer")
_OURS = ("range", "if-match", "accept-encoding")


class WebStore(Store):
    can_list = False

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._headers = _headers_in(options)
        self._connections = Connections()

    def get(
        self, url: str, file: File | None, start: int, stop: int | None, timeout: float
    ) -> Body:
        asked = range_headers(start, stop, file.version if file else "")
        answer, _ = follow(self._connections, url, asked, self._headers, timeout)
        if answer.status == 412 and file and "If-Match" in asked:
            # Some servers refuse their own tags. The answer's tag is compared anyway.
            answer.text(1 << 16)
            answer, _ = follow(
                self._connections, url, range_headers(start, stop), self._headers, timeout
            )
            if not version_of(answer):
                answer.close()
                raise changed(file)
        if body := body_of(answer, file, version_of(answer)):
            return body
        answer.text(1 << 16)
        raise refusal(
            url, answer, "if it needs a login, pass storage_options={'Authorization': ...}"
        )


def range_headers(start: int, stop: int | None, version: str = "") -> dict[str, str]:
    headers = {} if stop is None else {"Range": f"bytes={start}-{stop - 1}"}
    if version.startswith('"'):  # A weak tag matches nothing, and a date is no tag.
        headers["If-Match"] = version
    return headers


def version_of(answer: Answer) -> str:
    return (answer.headers.get("etag") or answer.headers.get("last-modified", "")).strip()


def body_of(answer: Answer, file: File | None, version: str) -> Body | None:
    """None for an error that the store's own code must explain."""
    if answer.status == 200:
        return Body(answer, 0, answer.length, version)
    if answer.status == 206:
        if found := _CONTENT_RANGE.match(answer.headers.get("content-range", "")):
            return Body(answer, int(found[1]), None if found[2] == "*" else int(found[2]), version)
        answer.close()
        raise Refused(f"{answer.origin} sent part of a file, and did not say which")
    if answer.status in (412, 416) and file is not None:
        answer.close()
        raise changed(file)
    if answer.status == 416:  # It lacks even a first byte. A request for all of it will tell.
        answer.close()
        return Body(answer, 0, None, version)
    return None


def refusal(url: str, answer: Answer, remedy: str, code: str = "") -> StorageError:
    """Never with the answer's own words, which may quote the request's credentials."""
    said = f"HTTP {answer.status}{code and ' '}{code} from {answer.origin}"
    if answer.status in (404, 410):
        return Missing(f"{shown(url)!r} is not there ({said})")
    if answer.status == 407:
        return StorageError(f"the proxy wants a login for {shown(url)!r}; give it in http_proxy")
    if answer.status in (400, 401, 403):
        return Refused(f"access to {shown(url)!r} is denied ({said}); {remedy}")
    return Refused(f"the request for {shown(url)!r} is refused ({said})")


def follow(
    connections: Connections,
    url: str,
    headers: Mapping[str, str],
    private: Mapping[str, str],
    timeout: float,
) -> tuple[Answer, str]:
    """A GET, and the URL where it ended. `private` headers go only to the first host."""
    first, home = url, None
    for _ in range(_MOST_REDIRECTS + 1):
        try:
            place = urlsplit(url)
            _ = place.port
        except ValueError:
            break
        if place.scheme not in WEB:
            break
        origin = f"{place.scheme}://{place.netloc.rpartition('@')[2].lower()}"
        home = home or origin
        if origin not in (home, home.replace("http:", "https:", 1)):
            private = {}
        if place.username is not None:
            private, home = {"authorization": basic(place), **private}, origin
        target = (place.path or "/") + (place.query and "?") + place.query
        target = quote(target, safe="%/:?@!$&'()*+,;=[]", errors="surrogateescape")
        sent = {"user-agent": "feedline", **private, **headers}
        answer = connections.send("GET", origin, target, sent, timeout)
        if answer.status not in (301, 302, 303, 307, 308) or "location" not in answer.headers:
            return answer, url
        answer.text(1 << 16)
        # The header has been read as Latin-1.
        location = answer.headers["location"].encode("latin-1").decode(errors="surrogateescape")
        try:
            url = urljoin(origin + target, location.strip())
        except ValueError:
            break
    raise Refused(f"{shown(first)!r} is no valid URL, or its redirects lead to no file")


def garbled(answer: Answer) -> Setback:
    return Setback(
        answer.origin, "its answer is not what this kind of store sends", has_answered=False
    )


def _headers_in(options: Mapping[str, Any]) -> dict[str, str]:
    """pandas takes each option for a header, and fsspec takes them as `headers`."""
    plain = {
        name: value
        for name, value in options.items()
        if _HEADER_NAME.fullmatch(name) and isinstance(value, str)
    }
    rest = {name: value for name, value in options.items() if name not in plain}
    check_options(rest, ("headers", "client_kwargs"), "storage_options for http(s)")
    client = options.get("client_kwargs") or {}
    check_options(client, ("headers", "trust_env"), "client_kwargs for http(s)")
    headers = {}
    for given in (client.get("headers") or {}, options.get("headers") or {}, plain):
        if not isinstance(given, Mapping):
            raise StorageError(f"'headers' must be a dict, got a {type(given).__name__}")
        for name, value in given.items():
            if not isinstance(value, str) or not re.fullmatch(r"[\t -~\x80-\xff]*", value):
                raise StorageError(f"the header {name!r} must be one line of Latin-1 text")
            if name.lower() not in _OURS:
                headers[name.lower()] = value
    return headers
