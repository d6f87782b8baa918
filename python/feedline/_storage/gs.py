"""Google Cloud Storage, by its JSON API, with google-auth's credentials."""

import copy
import json
import os
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from feedline._storage import web
from feedline._storage.connections import Answer, Connections
from feedline._storage.environment import client_call, refuse_default_endpoint
from feedline._storage.files import File, StorageError, missing_extra
from feedline._storage.options import check_options
from feedline._storage.patience import Setback
from feedline._storage.store import Body, Page, Store

_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_write"]
_REMEDY = (
    "give this host a service account that may read it, or run `gcloud auth application-default "
    "login`, or for a public bucket pass storage_options={'token': 'anon'}"
)


class GoogleStore(Store):
    def __init__(self, options: Mapping[str, Any]) -> None:
        check_options(options, "gs", "storage_options for Google Cloud Storage")
        with client_call():
            emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        if not (endpoint := options.get("endpoint_url") or emulator):
            refuse_default_endpoint("STORAGE_EMULATOR_HOST")
            endpoint = "https://storage.googleapis.com"
        place = urlsplit(endpoint if "://" in endpoint else f"http://{endpoint}")
        self._origin = f"{place.scheme}://{place.netloc.rpartition('@')[2]}"
        self._base = place.path.rstrip("/")
        self._token = options.get("token")
        if options.get("anon") or (self._token is None and emulator):
            self._token = "anon"
        payer = options.get("requester_pays")
        if payer is True and not (payer := options.get("project")):
            raise StorageError("'requester_pays' in storage_options needs the 'project' that pays")
        self._payer = {"userProject": payer} if payer else {}
        self._connections = Connections()
        self._lock = threading.Lock()
        self._credentials: Any = None

    def get(
        self, url: str, file: File | None, start: int, stop: int | None, timeout: float
    ) -> Body:
        bucket, name = _split(url)
        query = {"alt": "media"}
        if file and file.version:
            query["ifGenerationMatch"] = file.version
        # Otherwise it unpacks what was stored with gzip, and ignores the range.
        asked = web.range_headers(start, stop) | {"Accept-Encoding": "gzip"}
        path = f"/download/storage/v1/b/{_escape(bucket)}/o/{_escape(name)}"
        answer = self._send("GET", url, path, query, asked, timeout)
        if body := web.body_of(answer, file, answer.headers.get("x-goog-generation", "")):
            return body
        answer.close()
        raise web.refusal(url, answer, _REMEDY)

    def list(self, folder: str, prefix: str, is_deep: bool, page: str, timeout: float) -> Page:
        bucket, path = _split(folder)
        query = {"prefix": path + prefix, "fields": "items(name,size,generation),nextPageToken"}
        query |= {} if is_deep else {"delimiter": "/"}
        query |= {"pageToken": page} if page else {}
        answer = self._send("GET", folder, f"/storage/v1/b/{_escape(bucket)}/o", query, {}, timeout)
        try:
            listing = json.loads(answer.text())
            files = [
                (name, File(folder + name, int(item["size"]), str(item["generation"])))
                for item in listing.get("items", ())
                for name in [item["name"][len(path) :]]
            ]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise web.garbled(answer) from None
        return Page(files, listing.get("nextPageToken") or None)

    def put(self, url: str, content: bytes, timeout: float) -> None:
        bucket, name = _split(url)
        path = f"/upload/storage/v1/b/{_escape(bucket)}/o"
        query = {"uploadType": "media", "name": name}
        kind = {"Content-Type": "application/octet-stream"}
        answer = self._send("POST", url, path, query, kind, timeout, content)
        answer.text()
        if answer.status >= 300:
            raise web.refusal(url, answer, _REMEDY)

    def _send(
        self,
        method: str,
        url: str,
        path: str,
        query: dict[str, str],
        asked: dict[str, str],
        timeout: float,
        content: bytes | None = None,
    ) -> Answer:
        target = f"{self._base}{path}?{urlencode(query | self._payer, quote_via=quote)}"
        login: dict[str, str] = {}
        for _ in range(2):
            login = self._login(url, refused=login)
            answer = self._connections.send(
                method, self._origin, target, asked | login, timeout, content
            )
            if answer.status < 300 or answer.status in (412, 416):
                return answer
            answer.text(1 << 16)
            if answer.status != 401 or not login:
                break
        raise web.refusal(url, answer, _REMEDY)

    def _login(self, url: str, refused: dict[str, str]) -> dict[str, str]:
        if self._token == "anon":
            return {}
        try:
            from google.auth import exceptions
            from google.auth.transport import requests
        except ImportError:
            raise missing_extra(url, "gs") from None
        headers: dict[str, str] = {}
        with self._lock, client_call():
            try:
                credentials = self._credentials = self._credentials or _find(self._token)
                is_refused = refused.get("authorization") == f"Bearer {credentials.token}"
                if not credentials.valid or is_refused:
                    credentials.refresh(requests.Request())
                credentials.apply(headers)
            except StorageError:
                raise
            except Exception as error:
                name = type(error).__name__  # Its text may quote a key, or a server's answer.
                may_pass = getattr(error, "retryable", False) or any(
                    isinstance(it, exceptions.TransportError) for it in (error, error.__cause__)
                )
                if may_pass:
                    service = "the service that gives Google credentials"
                    raise Setback(service, name, has_answered=False) from None
                message = f"found no credentials for Google Cloud that work ({name}); {_REMEDY}"
                raise StorageError(message) from None
        return headers


def _find(token: Any) -> Any:
    """`token` as gcsfs takes it."""
    import google.auth
    import google.oauth2.credentials

    auth: Any = google.auth
    if token in (None, "google_default", "cloud"):
        return auth.default(scopes=_SCOPES)[0]
    if isinstance(token, Mapping):
        return auth.load_credentials_from_dict(dict(token), scopes=_SCOPES)[0]
    if isinstance(token, str | os.PathLike):
        if os.path.exists(path := os.path.expanduser(token)):
            return auth.load_credentials_from_file(path, scopes=_SCOPES)[0]
        if not path.startswith("ya29."):
            raise StorageError(
                "'token' in storage_options must be 'anon', 'google_default', 'cloud', an access "
                "token, credentials, or a key as a dict or as a file that this host has"
            )
        plain: Any = google.oauth2.credentials.Credentials
        return plain(token)
    return copy.copy(token)  # A refresh must not put its token into what is pickled.


def _split(url: str) -> tuple[str, str]:
    bucket, _, name = url.partition("://")[2].partition("/")
    return bucket, name


def _escape(text: str) -> str:
    return quote(text, safe="", errors="surrogateescape")
