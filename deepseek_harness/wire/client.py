"""An HTTP/1.1 client with verified TLS, proxies and kept connections. It follows no redirect."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from .http import ProtocolError, ResponseHead, ResponseParser, Truncated, encode_head
from .proxies import Proxy
from .tls import TlsFiles, client_context
from .urls import Origin, split_url

_READ_SIZE = 1 << 20
_MAX_IDLE_CONNECTIONS = 256


class ConnectTimeout(TimeoutError):
    pass


class IdleTimeout(TimeoutError):
    pass


class TunnelRefused(OSError):
    def __init__(self, head: ResponseHead, body: bytes) -> None:
        super().__init__(f"the proxy answered {head.status}")
        self.head, self.body = head, body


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

    def __init__(self, connection: _Connection, parser: ResponseParser | None = None) -> None:
        self.connection = connection
        self.parser = parser or ResponseParser()
        self.answered = False
        self._early = b""
        self._idle_timeout = 0.0
        self._loop = asyncio.get_running_loop()
        self._heard = self._loop.time()
        self._watchdog: asyncio.TimerHandle | None = None

    def limit_silence(self, seconds: float) -> None:
        """From now on, a read raises IdleTimeout after this long without a byte."""
        self._idle_timeout = seconds
        self._watchdog = self._watchdog or self._loop.call_later(seconds, self._check_silence)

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
        if self._watchdog:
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

    def __init__(self, files: TlsFiles, proxy_for: Callable[[Origin], Proxy | None]) -> None:
        self.proxy_for = proxy_for
        self._files = files
        self._idle: dict[Origin, list[_Connection]] = {}
        self._tls: asyncio.Future[ssl.SSLContext] | None = None

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        *,
        connect_timeout: float = 30,
    ) -> AsyncGenerator[Response]:
        """Leaving the block before the body's end drops the connection, which the server sees."""
        origin, target = split_url(url)
        own = {"Host": str(origin), "Accept-Encoding": "identity", "Content-Length": str(len(body))}
        proxy = self.proxy_for(origin) if origin.scheme == "http" else None  # https is tunnelled
        if proxy:
            target, own = f"http://{origin}{target}", own | proxy.headers
        head = encode_head(f"{method} {target} HTTP/1.1", {**own, **headers})
        response = await self._send(origin, head, body, connect_timeout)
        try:
            yield response
        finally:
            response.release()
            idle = self._idle.setdefault(origin, [])
            # tinyproxy would pass a second request on unread, with the proxy's password in it.
            if response.parser.reusable and not proxy and len(idle) < _MAX_IDLE_CONNECTIONS:
                idle.append(response.connection)
            else:
                response.connection.abort()

    async def try_connecting(self, origin: Origin, timeout: float) -> None:
        """Go as far as the proxy and TLS, and send no request."""
        (await self._connect(origin, timeout)).abort()

    async def close(self) -> None:
        for connections in self._idle.values():
            while connections:
                connections.pop().abort()
        await asyncio.sleep(0)  # transports close their sockets on the loop's next pass

    async def _send(self, origin: Origin, head: bytes, body: bytes, timeout: float) -> Response:
        connection = self._take_idle(origin)
        while True:
            reused, connection = (
                connection is not None,
                connection or await self._connect(origin, timeout),
            )
            response = Response(connection)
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
                closed = ConnectionError | Truncated | ssl.SSLEOFError
                stale = isinstance(error, closed) and not response.answered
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

    async def _connect(self, origin: Origin, timeout: float) -> _Connection:
        proxy = self.proxy_for(origin)
        first = proxy.origin if proxy else origin
        tls = await self._tls_context() if "https" in (first.scheme, origin.scheme) else None
        try:
            async with asyncio.timeout(timeout):
                connection = await _open(first, tls if first.scheme == "https" else None)
                if proxy and tls and origin.scheme == "https":
                    await _tunnel(connection, proxy, origin, tls)
        except TimeoutError:
            raise ConnectTimeout from None
        return connection

    async def _tls_context(self) -> ssl.SSLContext:
        # Loading the trusted certificates takes tens of milliseconds: once, and off the loop.
        loop = asyncio.get_running_loop()
        self._tls = self._tls or loop.run_in_executor(None, client_context, self._files)
        return await asyncio.shield(self._tls)


async def _open(origin: Origin, tls: ssl.SSLContext | None) -> _Connection:
    # A name's addresses are tried side by side, since IPv6 is often announced and not routed.
    stagger = 0.25 if ":" not in origin.host and not origin.host[-1].isdigit() else None
    host, port = origin.host, origin.port
    options: dict[str, Any] = {"ssl": tls, "limit": _READ_SIZE, "happy_eyeballs_delay": stagger}
    return _Connection(*await asyncio.open_connection(host, port, **options))


async def _tunnel(
    connection: _Connection, proxy: Proxy, origin: Origin, tls: ssl.SSLContext
) -> None:
    try:
        headers = {"Host": origin.address, **proxy.headers}
        connection.writer.write(encode_head(f"CONNECT {origin.address} HTTP/1.1", headers))
        response = Response(connection, ResponseParser(tunnel=True))
        await response.begin()
        if not 200 <= response.head.status < 300:
            raise TunnelRefused(response.head, await response.read_up_to(4096, 1))
        if response.parser.surplus:  # it would later be read as if it had come through TLS
            raise ProtocolError("the proxy sent data before the tunnel was secured")
        await connection.writer.start_tls(tls, server_hostname=origin.host)
    except BaseException:
        connection.abort()
        raise
