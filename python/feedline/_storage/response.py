"""Reads a response's head. http.client uses the email parser, at a third of a small read's CPU."""

import http.client
import re

_MOST_LINES = 200
_MOST_LINE_BYTES = 1 << 16
_STATUS = re.compile(r"HTTP/1\.([01]) +([1-9][0-9][0-9])(?: |$)")
_LENGTH = re.compile("[0-9]{1,19}")


class Response(http.client.HTTPResponse):
    fields: dict[str, str]  # By their names in lower case.

    def begin(self) -> None:
        self._lines_left = _MOST_LINES
        while True:
            if not (found := _STATUS.match(self._line())):
                raise http.client.BadStatusLine("")
            self.status, self.fields = int(found[2]), {}
            while line := self._line():
                name, _, value = line.partition(":")
                self.fields.setdefault(name.lower(), value.strip(" \t"))
            if self.status >= 200:
                break
        self.chunked = self.fields.get("transfer-encoding", "").lower() == "chunked"
        self.chunk_left = self.length = None
        if self.status in (204, 304):
            self.length = 0
        elif not self.chunked and _LENGTH.fullmatch(text := self.fields.get("content-length", "")):
            self.length = int(text)
        connection = self.fields.get("connection", "").lower()
        is_kept = "close" not in connection if found[1] == "1" else "keep-alive" in connection
        self.will_close = not is_kept or (self.length is None and not self.chunked)

    def _line(self) -> str:
        line = self.fp.readline(_MOST_LINE_BYTES)
        self._lines_left -= 1
        if len(line) == _MOST_LINE_BYTES or self._lines_left < 0:
            raise http.client.LineTooLong("head")
        if not line.endswith(b"\n"):
            raise http.client.RemoteDisconnected("closed with no answer")
        return line.rstrip(b"\r\n").decode("latin-1")
