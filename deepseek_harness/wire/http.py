"""HTTP/1.1 messages (RFC 9112): bytes in, head and body out. The caller owns the socket."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Protocol

MAX_HEAD_BYTES = 256 * 1024
_MAX_CHUNK_LINE = 8 * 1024
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_FIELD_VALUE = re.compile(r"[\t -~]*")
_STATUS_LINE = re.compile(r"HTTP/1\.([01]) ([1-5][0-9][0-9])(?: .*)?")
_HEAD_END = re.compile(rb"\r?\n\r?\n")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,15})[ \t]*(?:;[^\r\n]*)?\r\n")


class ProtocolError(Exception):
    """The peer's bytes are not valid HTTP."""


class Truncated(ProtocolError):
    """The connection ended inside a message."""


def encode_head(start_line: str, headers: Mapping[str, str]) -> bytes:
    """Raises ValueError, without quoting the value, for one that could break out of its line."""
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name) or not _FIELD_VALUE.fullmatch(value):
            raise ValueError(f"the header {name!r} holds a character that HTTP does not allow")
    if not _FIELD_VALUE.fullmatch(start_line):
        raise ValueError("the address holds a character that HTTP does not allow")
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{start_line}\r\n{fields}\r\n".encode("ascii")


def parse_head(head: bytes) -> tuple[str, dict[str, str]]:
    """The start line, and the fields by lower-case name. Repeated fields are joined by commas."""
    start_line, *lines = (line.removesuffix("\r") for line in head.decode("latin-1").split("\n"))
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon or not _TOKEN.fullmatch(name):
            raise ProtocolError("a header line is malformed")
        name, value = name.lower(), value.strip(" \t")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return start_line, headers


class Body(Protocol):
    """Takes the framing off a message body."""

    done: bool
    surplus: bytes
    """What came after the body's end."""

    def feed(self, data: bytes) -> bytes: ...


class SizedBody:
    def __init__(self, size: int) -> None:
        self._left = size
        self.done = size == 0
        self.surplus = b""

    def feed(self, data: bytes) -> bytes:
        body = data[: self._left]
        self.surplus += data[self._left :]
        self._left -= len(body)
        self.done = self._left == 0
        return body


class OpenBody:
    """A body that only the end of the connection ends."""

    done = False
    surplus = b""

    def feed(self, data: bytes) -> bytes:
        return data


class ChunkedBody:
    def __init__(self) -> None:
        self.done = False
        self.surplus = b""  # until the end, an unfinished line
        self._left: int | None = None  # of the current chunk; None between chunks
        self._in_trailer = False

    def feed(self, data: bytes) -> bytes:
        data = self.surplus + data
        pieces: list[bytes] = []
        at = 0
        while not self._in_trailer:
            if self._left is None:
                if not (size := _CHUNK_SIZE.match(data, at)):
                    if b"\n" in data[at:] or len(data) - at > _MAX_CHUNK_LINE:
                        raise ProtocolError("a chunk's size is malformed")
                    break
                self._left, at = int(size[1], 16), size.end()
                if self._left == 0:
                    self._in_trailer = True
                    break
            piece = data[at : at + self._left]
            pieces.append(piece)
            at += len(piece)
            self._left -= len(piece)
            if self._left or len(data) < at + 2:
                break
            if not data.startswith(b"\r\n", at):
                raise ProtocolError("a chunk is longer than it says")
            self._left, at = None, at + 2
        self.surplus = data[at:]
        if self._in_trailer and not self.done:
            self._skip_trailer()
        return b"".join(pieces)

    def _skip_trailer(self) -> None:
        _, end, rest = (b"\r\n" + self.surplus).partition(b"\r\n\r\n")
        if end:
            self.done, self.surplus = True, rest
        elif len(self.surplus) > MAX_HEAD_BYTES:
            raise ProtocolError("the trailer is too long")


def framed_body(headers: Mapping[str, str]) -> Body | None:
    """The body that these headers announce, if any. Ambiguous framing is refused."""
    coding, length = headers.get("transfer-encoding"), headers.get("content-length")
    if coding is not None:
        if coding.lower() != "chunked" or length is not None:
            raise ProtocolError("the body's framing is ambiguous")
        return ChunkedBody()
    if length is None:
        return None
    if not re.fullmatch(r"[0-9]{1,18}", length):
        raise ProtocolError("Content-Length is malformed")
    return SizedBody(int(length))


class ResponseHead(NamedTuple):
    status: int
    headers: Mapping[str, str]
    keep_alive: bool


class ResponseParser:
    """Reads one response, passing over interim (1xx) ones."""

    def __init__(self, *, tunnel: bool = False) -> None:
        """With `tunnel` it answers a CONNECT, and has no body if it succeeds."""
        self._tunnel = tunnel
        self.head: ResponseHead | None = None
        self._buffer = b""
        self._body: Body = OpenBody()

    @property
    def done(self) -> bool:
        return self._body.done

    @property
    def surplus(self) -> bytes:
        return self._body.surplus if self.done else b""

    @property
    def reusable(self) -> bool:
        """Whether the connection can carry another request."""
        return bool(self.head and self.head.keep_alive and self.done and not self.surplus)

    def feed(self, data: bytes) -> bytes:
        """Return the part of the body that `data` holds."""
        while self.head is None:
            self._buffer += data
            if not b"HTTP/".startswith(self._buffer[:5]):
                raise ProtocolError(f"the answer is not HTTP; it begins {self._buffer[:24]!r}")
            if not (end := _HEAD_END.search(self._buffer, 0, MAX_HEAD_BYTES)):
                if len(self._buffer) > MAX_HEAD_BYTES:
                    raise ProtocolError(f"the headers are longer than {MAX_HEAD_BYTES} bytes")
                return b""
            self._read_head(self._buffer[: end.start()])
            data, self._buffer = self._buffer[end.end() :], b""
        return self._body.feed(data)

    def close(self) -> None:
        """The connection has ended. Raises Truncated unless that completes the response."""
        if self.head is None:
            raise Truncated("the connection closed without an answer")
        if not self.done and not isinstance(self._body, OpenBody):
            raise Truncated("the connection closed in the middle of the answer")
        self.head = self.head._replace(keep_alive=False)
        self._body.done = True

    def _read_head(self, head: bytes) -> None:
        status_line, headers = parse_head(head)
        if not (match := _STATUS_LINE.fullmatch(status_line)):
            raise ProtocolError("the status line is malformed")
        status = int(match[2])
        if status >= 200:
            closes = match[1] == "0" or "close" in headers.get("connection", "").lower()
            self.head = ResponseHead(status, headers, keep_alive=not closes)
            empty = status in (204, 304) or (self._tunnel and status < 300)
            self._body = SizedBody(0) if empty else framed_body(headers) or self._body
