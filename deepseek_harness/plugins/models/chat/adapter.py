"""Makes one streaming POST for each request."""

import asyncio

from .... import __version__
from ....core.errors import Failure, LlmError
from ....core.llm import Exchange
from ....core.secrets import Secrets
from ....core.stream import Raw, Sink
from ....wire.client import HttpClient, Response
from ....wire.http import ProtocolError
from ....wire.sse import SSEParser
from . import failures
from .config import Config
from .records import RecordReader
from .request import Encoder

MAX_ERROR_BYTES = 64 * 1024
MAX_STREAM_BYTES = 512 << 20
_ERROR_BODY_SECONDS = 5
_AFTER_DONE_SECONDS = 0.1


class ChatAdapter:
    def __init__(self, config: Config, key: str | None, secrets: Secrets) -> None:
        self._config = config
        self._encoder = Encoder()
        self._mask = secrets.mask_error
        self._client = HttpClient(
            connect_timeout=config.connect_timeout, idle_timeout=config.idle_timeout
        )
        self._headers = {
            "Content-Type": "application/json",
            "Accept": "text/event-stream",
            "User-Agent": f"deepseek-harness-python/{__version__}",
            **({"Authorization": f"Bearer {key}"} if key else {}),
        }

    async def close(self) -> None:
        await self._client.close()

    async def stream(self, exchange: Exchange) -> None:
        config, body = self._config, self._encoder.encode(exchange.request)
        deadline = asyncio.timeout(config.request_timeout)
        try:
            async with deadline, self._client.request("POST", config.url, self._headers, body) as r:
                await self._receive(r, exchange.send)
        except (OSError, ProtocolError) as error:
            if not deadline.expired():
                raise LlmError(failures.network_fault(error, config)) from error
            problem = f"The request took longer than {config.request_timeout:g} s."
            failure = Failure("provider_timeout", f"{problem} Raise --llm-request-timeout.")
            raise LlmError(failure) from None

    async def _receive(self, response: Response, send: Sink) -> None:
        head = response.head
        if head.status != 200:
            body = await response.read_up_to(MAX_ERROR_BYTES, _ERROR_BODY_SECONDS)
            raise LlmError(failures.refusal(head.status, head.headers, self._text(body)))
        parser, reader = SSEParser(), RecordReader(self._mask)
        opening, size, is_stream, ended = b"", 0, "event-stream" in _content_type(response), False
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
        if not is_stream:
            raise LlmError(failures.not_a_stream(_content_type(response), self._text(opening)))
        closing = reader.finish()
        if not response.parser.done:  # the body's last bytes make the connection reusable
            await response.read_up_to(1024, _AFTER_DONE_SECONDS)
        send(closing)

    def _text(self, body: bytes) -> str:
        return self._mask(body.decode(errors="replace"))


def _content_type(response: Response) -> str:
    return response.head.headers.get("content-type", "")
