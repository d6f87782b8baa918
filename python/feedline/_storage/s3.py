"""S3, and the stores that imitate it."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote_plus
from xml.etree import ElementTree

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest

from feedline._storage import web
from feedline._storage.connections import Answer, Connections
from feedline._storage.environment import client_call
from feedline._storage.files import File, StorageError
from feedline._storage.patience import Setback
from feedline._storage.s3_session import LOGIN_REMEDY, Session
from feedline._storage.store import Body, Page, Store

_PASSING = ("RequestTimeout", "SlowDown", "OperationAborted", "IncompleteBody")
_STALE_KEYS = ("ExpiredToken", "InvalidToken", "InvalidAccessKeyId", "InvalidTokenId")
_REMEDIES = {
    "AccessDenied": "these credentials need s3:GetObject, and s3:ListBucket for folders and "
    "patterns; a bucket may also need storage_options={'requester_pays': True}",
    "ExpiredToken": "log in again, or use a profile or a role, which are renewed",
    "InvalidObjectState": "restore it from its archive",
    "RequestTimeTooSkewed": "set this host's clock",
}


class S3Store(Store):
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._session = Session(options)
        self._connections = Connections(self._session.verify, self._session.proxies)
        self._payer = {"x-amz-request-payer": "requester"} if options.get("requester_pays") else {}

    def get(
        self, url: str, file: File | None, start: int, stop: int | None, timeout: float
    ) -> Body:
        asked = web.range_headers(start, stop, file.version if file else "")
        answer = self._send("GET", url, {}, asked, timeout)
        if body := web.body_of(answer, file, answer.headers.get("etag", "")):
            return body
        answer.close()
        raise web.refusal(url, answer, LOGIN_REMEDY)

    def list(self, folder: str, prefix: str, is_deep: bool, page: str, timeout: float) -> Page:
        scheme, _, bucket, path = folder.split("/", 3)
        query = {"list-type": "2", "encoding-type": "url", "prefix": path + prefix}
        query |= {} if is_deep else {"delimiter": "/"}
        query |= {"continuation-token": page} if page else {}
        answer = self._send("GET", folder, query, {}, timeout)
        try:
            tree = ElementTree.fromstring(answer.text())
            space, _, kind = tree.tag.rpartition("}")
            if kind != "ListBucketResult":
                raise ValueError
            space += space and "}"
            is_escaped = tree.findtext(f"{space}EncodingType") == "url"
            files = []
            for entry in tree.iterfind(f"{space}Contents"):
                key = entry.findtext(f"{space}Key", "")
                key = unquote_plus(key) if is_escaped else key
                size, tag = int(entry.findtext(f"{space}Size", "")), entry.findtext(f"{space}ETag")
                files.append((key[len(path) :], File(f"{scheme}//{bucket}/{key}", size, tag or "")))
        except (ElementTree.ParseError, ValueError):
            raise web.garbled(answer) from None
        if tree.findtext(f"{space}IsTruncated") != "true":
            return Page(files, None)
        if not (following := tree.findtext(f"{space}NextContinuationToken")):
            raise StorageError(f"{answer.origin} lists only part of {folder!r}; name the files")
        return Page(files, following)

    def put(self, url: str, content: bytes, timeout: float) -> None:
        answer = self._send("PUT", url, {}, {}, timeout, content)
        answer.text()
        if answer.status >= 300:
            raise web.refusal(url, answer, LOGIN_REMEDY)

    def _send(
        self,
        method: str,
        url: str,
        query: Mapping[str, str],
        asked: Mapping[str, str],
        timeout: float,
        content: bytes | None = None,
    ) -> Answer:
        """With a query, the request is for the bucket."""
        name, _, key = url.partition("://")[2].partition("/")
        text = "&".join(f"{it}={quote(query[it], safe='')}" for it in sorted(query))
        for is_last in (False, False, True):
            bucket = self._session.bucket(name)
            path = f"{bucket.path}/{quote(key, errors='surrogateescape')}"
            path = (bucket.path or "/") if query else path
            target = f"{path}?{text}" if text else path
            headers = {"host": bucket.origin.partition("://")[2], **self._payer}
            if keys := None if self._session.is_anonymous else self._session.keys():
                request = AWSRequest(method, bucket.origin + target, headers, content)
                with client_call():
                    S3SigV4Auth(keys, "s3", bucket.region).add_auth(request)
                headers = dict(request.headers.items())
            answer = self._connections.send(
                method, bucket.origin, target, {**headers, **asked}, timeout, content
            )
            if answer.status < 300 or answer.status in (412, 416):
                return answer
            said = answer.text(1 << 16).decode("latin-1")
            code = _element("Code", said)
            region = answer.headers.get("x-amz-bucket-region") or _element("Region", said)
            if code in _PASSING:
                raise Setback(answer.origin, code)
            if is_last:
                break
            if region and region != bucket.region and answer.status != 404:
                self._session.bucket(name, region)
            elif not (keys and code in _STALE_KEYS and self._session.renew(keys)):
                break
        remedy = _REMEDIES.get(code, LOGIN_REMEDY) if keys else LOGIN_REMEDY
        raise web.refusal(url, answer, remedy, code)


def _element(name: str, text: str) -> str:
    found = re.search(f"<{name}>([A-Za-z0-9.-]{{1,64}})</{name}>", text)
    return found[1] if found else ""
