"""The Hugging Face Hub. A file's version is a commit, so a push during a run changes nothing."""

import json
import os
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from feedline._storage import web
from feedline._storage.connections import Answer, Connections
from feedline._storage.environment import client_call, refuse_default_endpoint
from feedline._storage.files import File, Missing, StorageError
from feedline._storage.options import check_options
from feedline._storage.store import Body, Page, Store
from feedline._storage.urls import origin_of

_URL = re.compile(
    r"hf://(?:(?P<kind>datasets|spaces|models)/|(?!datasets/|spaces/))(?P<name>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.ASCII | re.DOTALL,
)
_NEXT = re.compile(r'<([^>]*)>\s*;\s*rel="?next')
_TOKEN_SECONDS = 60.0
_MOST_LINKS = 4096
_REMEDY = (
    "check its name, and if it is private or gated, run `hf auth login` or set HF_TOKEN on this "
    "host, and accept its terms on the Hub"
)


class _Place(NamedTuple):
    kind: str
    name: str
    revision: str
    path: str


class HubStore(Store):
    def __init__(self, options: Mapping[str, Any]) -> None:
        check_options(options, "hf", "storage_options for hf://")
        with client_call():
            from huggingface_hub import get_token

            endpoint = options.get("endpoint") or os.environ.get("HF_ENDPOINT")
        if not endpoint:
            refuse_default_endpoint("HF_ENDPOINT")
        self._endpoint = (endpoint or "https://huggingface.co").rstrip("/")
        self._given_token, self._get_token = options.get("token"), get_token
        self._token: tuple[float, str | None] = (0.0, None)
        self._connections = Connections()
        self._commits: dict[tuple[str, ...], str] = {}
        self._pages: dict[tuple[str, str], Page] = {}
        # The Hub limits how often it is asked where a file is, and its CDN does not.
        self._links: dict[str, str] = {}

    def get(
        self, url: str, file: File | None, start: int, stop: int | None, timeout: float
    ) -> Body:
        place = _parse(url)
        if not place.path:
            raise Missing(f"{url!r} is a repository, and not a file")
        commit = file.version if file and file.version else self._commit(url, place, timeout)
        repository = place.name if place.kind == "models" else f"{place.kind}/{place.name}"
        address = f"{self._endpoint}/{repository}/resolve/{commit}/{quote(place.path)}"
        asked = web.range_headers(start, stop)
        if link := self._links.get(address):
            try:
                answer, _ = web.follow(self._connections, link, asked, {}, timeout)
                if body := web.body_of(answer, file, commit):
                    return body
                answer.text(1 << 16)  # It has expired.
            except BaseException:
                self._links.pop(address, None)
                raise
        answer, link = web.follow(self._connections, address, asked, self._login(), timeout)
        if not (body := web.body_of(answer, file, commit)):
            answer.text(1 << 16)
            raise web.refusal(url, answer, _REMEDY)
        if origin_of(link) != origin_of(address):
            if len(self._links) >= _MOST_LINKS:
                self._links.clear()
            self._links[address] = link
        return body

    def stat_again(self, file: File, timeout: float) -> File:
        body = self.get(file.url, file, 0, 1 if file.size else None, timeout)
        body.source.close()
        return file._replace(size=file.size if body.size is None else body.size)

    def list(self, folder: str, prefix: str, is_deep: bool, page: str, timeout: float) -> Page:
        place = _parse(folder)
        commit = self._commit(folder, place, timeout)
        path = f"/{quote(place.path.rstrip('/'), safe='')}" if place.path else ""
        address = page or f"{self._api(place)}/tree/{commit}{path}?recursive={str(is_deep).lower()}"
        if known := self._pages.get((folder, address)):
            return known
        answer = self._ask(folder, address, timeout)
        try:
            files = [
                (name, File(folder + name, int(entry["size"]), commit))
                for entry in json.loads(answer.text())
                if entry["type"] == "file"
                for name in [entry["path"][len(place.path) :]]
            ]
        except (ValueError, LookupError, TypeError):
            raise web.garbled(answer) from None
        following = None
        if found := _NEXT.search(answer.headers.get("link", "")):
            # A mirror may name the Hub itself here, which must not get the mirror's token.
            following = f"{address.partition('?')[0]}?{found[1].partition('?')[2]}"
        return self._pages.setdefault((folder, address), Page(files, following))

    def _commit(self, url: str, place: _Place, timeout: float) -> str:
        if place[:3] not in self._commits:
            revision = quote(place.revision, safe="")
            answer = self._ask(url, f"{self._api(place)}/revision/{revision}?expand=sha", timeout)
            try:
                commit = quote(json.loads(answer.text())["sha"], safe="")
            except (ValueError, LookupError, TypeError):
                raise web.garbled(answer) from None
            self._commits.setdefault(place[:3], commit)
        return self._commits[place[:3]]

    def _api(self, place: _Place) -> str:
        return f"{self._endpoint}/api/{place.kind}/{place.name}"

    def _ask(self, url: str, address: str, timeout: float) -> Answer:
        answer, _ = web.follow(self._connections, address, {}, self._login(), timeout)
        if answer.status != 200:
            answer.text(1 << 16)
            raise web.refusal(url, answer, _REMEDY)
        return answer

    def _login(self) -> dict[str, str]:
        token = self._given_token
        if token is None or token is True:
            if time.monotonic() >= self._token[0]:
                try:
                    with client_call():
                        self._token = time.monotonic() + _TOKEN_SECONDS, self._get_token()
                except Exception as error:
                    raise StorageError(
                        f"cannot get this host's token for the Hub ({type(error).__name__}); "
                        "run `hf auth login`, or set HF_TOKEN"
                    ) from None
            token = self._token[1]
        return {"authorization": f"Bearer {token}"} if token else {}


def _parse(url: str) -> _Place:
    if not (found := _URL.fullmatch(url)):
        raise StorageError(f"{url!r} must have the form hf://datasets/OWNER/NAME[@REVISION]/PATH")
    revision = unquote(found["revision"] or "main")
    revision = "refs/convert/parquet" if revision == "~parquet" else revision
    return _Place(found["kind"] or "models", found["name"], revision, found["path"] or "")
