"""Makes one streaming POST for each request."""

import asyncio

from ....core.errors import Failure, LlmError
from ....core.llm import Exchange
from ....core.stream import Raw, Sink
from ....wire.client import Response
from ....wire.http import ProtocolError
from ....wire.sse import SSEParser
from . import failures
from .connection import Connection
from .protocols import protocol
from .reading import Reader
from .truncation import check_truncation

MAX_STREAM_BYTES = 512 << 20
_AFTER_DONE_SECONDS = 0.1


class ServerAdapter:
    def __init__(self, connection: Connection) -> None:
        self.protocol = protocol(connection.config.protocol)
        self._connection = connection
        self._config = connection.config

    async def stream(self, exchange: Exchange) -> None:
        config, body = self._config, self.protocol.encode(exchange.request)
        reader = self.protocol.reader(config, self._connection.mask)
        total, first = (
            asyncio.timeout(config.request_timeout),
            asyncio.timeout(config.first_token_timeout),
        )
        try:
            async with total, first, self._connection.post(body) as response:
                await self._connection.require_success(response)
                await self._receive(response, reader, exchange.send, first)
                closing = reader.finish()
                if not response.parser.done:  # the body's last bytes make the connection reusable
                    await response.read_up_to(1024, _AFTER_DONE_SECONDS)
        except (OSError, ProtocolError) as error:
            if total.expired():
                seconds = config.request_timeout
                problem = f"The request took over {seconds:g} s. Raise --llm-request-timeout."
            elif first.expired():
                seconds = config.first_token_timeout
                problem = f"No token came within {seconds:g} s. Raise first_token_timeout."
            else:
                raise LlmError(self._connection.fault(error)) from error
            # Not retried: a server that is this slow would only begin its work again.
            raise LlmError(Failure("provider_timeout", problem)) from None
        if reader.usage and not (facts := self._connection.facts).refuses:
            check_truncation(exchange.request, len(body), reader.usage, facts)
        exchange.send(closing)

    async def _receive(
        self, response: Response, reader: Reader, send: Sink, first: asyncio.Timeout
    ) -> None:
        parser, kind = SSEParser(), response.head.headers.get("content-type", "")
        opening, size, is_stream, ended = b"", 0, "event-stream" in kind, False
        while not (ended or reader.done):
            data = await response.read()
            opening, size, ended = opening + data[: 4096 - len(opening)], size + len(data), not data
            if size > MAX_STREAM_BYTES:
                message = f"The reply's stream is longer than {MAX_STREAM_BYTES >> 20} MB."
                raise LlmError(Failure("provider_protocol", message))
            if events := parser.close() if ended else parser.feed(data):
                is_stream = True
                send([Raw([record for _, record in events])])
                send([*reader.feed(events), *([reader.usage] if reader.usage else ())])
            if reader.composer.drafts and first.when() is not None and not first.expired():
                first.reschedule(None)
                response.limit_silence(self._config.idle_timeout)
        if not is_stream:
            text = self._connection.mask(opening.decode(errors="replace"))
            raise LlmError(failures.wrong_kind(kind, text, "an event stream"))
