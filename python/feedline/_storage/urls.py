"""Takes URLs apart. Only in http(s) do `?`, `#` and `%` mean anything: elsewhere they are names."""

import os
import posixpath
import re
from urllib.parse import quote, unquote, urljoin

WEB = ("http", "https")
_WITHOUT_SECRETS = ("s3", "s3a", "gs", "gcs", "hf")
_SCHEME = re.compile(r"(?:\w+::)*[A-Za-z][A-Za-z0-9+.-]*://")
# The second form is a password with a bare slash in it, which no port looks like.
_WEB_USER = re.compile(r"(?<=://)(?:[^/?#]*@|[^/:\[]*:(?!\d*(?:[/?#]|$))[^@]*@)")
_USER = re.compile(r"(?<=://)(?:[^/:]*:[^/]*@|[^/:\[]*:(?!\d*(?:[/?#]|$))[^@]*@)")


def is_url(text: str) -> bool:
    return "://" in text and _SCHEME.match(text) is not None and text[:7].lower() != "file://"


def scheme_of(url: str) -> str:
    return url.partition("://")[0].lower()


def origin_of(url: str) -> str:
    """The scheme with the host or bucket, and any user and password."""
    scheme, _, rest = url.partition("://")
    return f"{scheme.lower()}://{re.split('[/?#]', rest, maxsplit=1)[0]}"


def local_path(text: str) -> str:
    if text[:7].lower() == "file://":
        text = text[16:] if text[7:].startswith("localhost/") else text[7:]
        # Path.as_uri() escapes names, and fsspec does not.
        text = text if os.path.lexists(text) else unquote(text, errors="surrogateescape")
    path = os.path.expanduser(text)
    # Behind a link, ".." is not the folder that the text shows.
    if ".." in path.split("/"):
        return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return os.path.abspath(path)


def shown(url: str) -> str:
    """Without the user, the password and the query's values."""
    scheme = scheme_of(url)
    if not is_url(url) or scheme in _WITHOUT_SECRETS:
        return url
    place, mark, query = (_WEB_USER if scheme in WEB else _USER).sub("", url).partition("?")
    names = (part.partition("=")[0] + "=" if "=" in part else "" for part in query.split("&"))
    return place + mark + "&".join(names)


def beside(url: str, relative: str) -> str:
    if relative.startswith("/") or _SCHEME.match(relative):
        return relative
    if not is_url(url):
        return os.path.join(os.path.dirname(url), relative)
    if scheme_of(url) in WEB:
        return urljoin(url, "./" + quote(relative, errors="surrogateescape"))
    scheme, _, path = url.partition("://")
    return f"{scheme}://{posixpath.normpath(posixpath.join(posixpath.dirname(path), relative))}"


def name_of(url: str) -> str:
    if is_url(url) and scheme_of(url) in WEB:
        return unquote(re.split("[?#]", url, maxsplit=1)[0].rpartition("/")[2])
    return url.rpartition("/")[2]
