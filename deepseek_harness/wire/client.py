"""An HTTP/1.1 client with verified TLS and kept-alive connections. It follows no redirect."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from .http import ProtocolError, ResponseHead, ResponseParser, Truncated, encode_head

_READ_SIZE = 1 << 20
_MAX_IDLE_CONNECTIONS = 256
_DEFAULT_PORTS = {"http": 80, "https": 443}


class ConnectTimeout(TimeoutError):
    pass


class IdleTimeout(TimeoutError):
    pass


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        """As the Host header has it."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"


@lru_cache(64)
def split_url(url: str) -> tuple[Origin, str]:
    """A URL's origin and request target. Raises ValueError, which never quotes the URL."""
    try:
        parts = urlsplit(url)
        port, host = parts.port, parts.hostname or ""
        host = host if host.isascii() else host.encode("idna").decode()
    except ValueError:
        raise ValueError("has a malformed host or port") from None
    if parts.scheme not in _DEFAULT_PORTS or not host:
        raise ValueError("must begin with http:// or https:// and a host name")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user name or password")
    if port == 0 or " " in host or not host.isprintable():
        raise ValueError("has a malformed host or port")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    origin = Origin(parts.scheme, host, port or _DEFAULT_PORTS[parts.scheme])
    return origin, quote(target, safe="%/?:@!$&'()*+,;=~")


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    @property
    def usable(self) -> bool:
        unsent = self.writer.transport.get_write_buffer_size
        return not (self.writer.is_closing() or self.reader.at_eof() or unsent())

    def abort(self) -> None:
        # A polite close would wait, for up to 30 s, on a TLS peer that has gone silent.
        self.writer.transport.abort()


class Response:
    """A response whose head has arrived."""

    head: ResponseHead

    def __init__(self, connection: _Connection, idle_timeout: float) -> None:
        self.connection = connection
        self.parser = ResponseParser()
        self.answered = False
        self._early = b""
        self._idle_timeout = idle_timeout
        self._loop = asyncio.get_running_loop()
        self._heard = self._loop.time()
        self._watchdog = self._loop.call_later(idle_timeout, self._check_silence)

    async def begin(self) -> None:
        while self.parser.head is None:
            self._early = await self._receive()
        self.head = self.parser.head

    async def read(self) -> bytes:
        """All of the body that has arrived since the last call, or b"" at its end."""
        body, self._early = self._early, b""
        while not body and not self.parser.done:
            body = await self._receive()
        return body

    async def read_up_to(self, limit: int, seconds: float) -> bytes:
        """What comes of the body within these bounds. For bodies that may be lost."""
        body = b""
        with suppress(OSError, ProtocolError):
            async with asyncio.timeout(seconds):
                while len(body) < limit and (more := await self.read()):
                    body += more
        return body[:limit]

    def release(self) -> None:
        self._watchdog.cancel()

    async def _receive(self) -> bytes:
        data = await self.connection.reader.read(_READ_SIZE)
        self._heard = self._loop.time()
        if not data:
            self.parser.close()
            return b""
        self.answered = True
        return self.parser.feed(data)

    def _check_silence(self) -> None:
        # One timer that looks back now and then is far cheaper than a new one for every read.
        left = self._heard + self._idle_timeout - self._loop.time()
        if left > 0:
            self._watchdog = self._loop.call_later(left, self._check_silence)
        else:
            self.connection.reader.set_exception(IdleTimeout())


class HttpClient:
    """Raises OSError (timeouts and TLS faults among them) and ProtocolError."""

    def __init__(self, *, connect_timeout: float, idle_timeout: float) -> None:
        self._connect_timeout = connect_timeout
        self._idle_timeout = idle_timeout
        self._idle: dict[Origin, list[_Connection]] = {}
        self._tls: asyncio.Future[ssl.SSLContext] | None = None

    @asynccontextmanager
    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes = b""
    ) -> AsyncGenerator[Response]:
        """Leaving the block before the body's end drops the connection, which the server sees."""
        origin, target = split_url(url)
        own = {"Host": str(origin), "Accept-Encoding": "identity", "Content-Length": str(len(body))}
        head = encode_head(f"{method} {target} HTTP/1.1", {**own, **headers})
        response = await self._send(origin, head, body)
        try:
            yield response
        finally:
            response.release()
            idle = self._idle.setdefault(origin, [])
            if response.parser.reusable and len(idle) < _MAX_IDLE_CONNECTIONS:
                idle.append(response.connection)
            else:
                response.connection.abort()

    async def close(self) -> None:
        for connections in self._idle.values():
            while connections:
                connections.pop().abort()
        await asyncio.sleep(0)  # transports close their sockets on the loop's next pass

    async def _send(self, origin: Origin, head: bytes, body: bytes) -> Response:
        connection = self._take_idle(origin)
        while True:
            reused, connection = connection is not None, connection or await self._connect(origin)
            response = Response(connection, self._idle_timeout)
            try:
                # No drain: a server may answer, and stop reading, before the body is through.
                connection.writer.write(head)
                connection.writer.write(body)
                await response.begin()
                return response
            except BaseException as error:
                response.release()
                connection.abort()
                # A server may close an idle connection just as we use it. Try a fresh one, once.
                stale = isinstance(error, ConnectionError | Truncated) and not response.answered
                if not (reused and stale):
                    raise
                connection = None

    def _take_idle(self, origin: Origin) -> _Connection | None:
        idle = self._idle.get(origin)
        while idle:
            if (connection := idle.pop()).usable:
                return connection
            connection.abort()
        return None

    async def _connect(self, origin: Origin) -> _Connection:
        tls = await self._tls_context() if origin.scheme == "https" else None
        deadline = asyncio.timeout(self._connect_timeout)
        try:
            async with deadline:
                host, port = origin.host, origin.port
                streams = await asyncio.open_connection(host, port, ssl=tls, limit=_READ_SIZE)
        except TimeoutError:
            raise ConnectTimeout from None
        return _Connection(*streams)

    async def _tls_context(self) -> ssl.SSLContext:
        # Loading the trusted certificates takes tens of milliseconds: once, and off the loop.
        loop = asyncio.get_running_loop()
        self._tls = self._tls or loop.run_in_executor(None, ssl.create_default_context)
        return await asyncio.shield(self._tls)
