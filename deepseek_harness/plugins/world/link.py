"""The harness's end of the channel to one worker, whose replies are untrusted input."""

import asyncio
import itertools
from contextlib import suppress
from typing import Any

from ...core.world import WorldError
from ...schema import Json, is_object
from ...worker import frames
from ...worker.launch import Launched

_STOP_SECONDS = 5


class Link(asyncio.Protocol):
    def __init__(self, worker: Launched) -> None:
        self._worker = worker
        self._decoder = frames.Decoder()
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[tuple[Json, bytes]]] = {}
        self._transport: asyncio.Transport | None = None
        self._ending: asyncio.Future[None] | None = None

    @property
    def alive(self) -> bool:
        return self._ending is None

    @property
    def idle(self) -> bool:
        return not self._waiting

    async def connect(self) -> None:
        loop = asyncio.get_running_loop()
        self._transport, _ = await loop.create_connection(lambda: self, sock=self._worker.channel)

    async def call(
        self,
        owner: str,
        operation: str,
        arguments: Json,
        payload: bytes = b"",
        patience: float = 30,
    ) -> tuple[Any, bytes]:
        """A worker that does not answer within `patience` seconds is ended."""
        number, reply = self._send(owner, operation, arguments, payload)
        watchdog = asyncio.get_running_loop().call_later(patience, self._end, "did not answer")
        try:
            answer, data = await asyncio.shield(reply)
        except asyncio.CancelledError:
            await self._cancel(owner, number, reply)
            raise
        finally:
            watchdog.cancel()
        if "error" in answer:
            raise WorldError(str(answer.get("code")), str(answer["error"]))
        return answer.get("value"), data

    async def close(self) -> None:
        await asyncio.shield(self._end("was closed"))

    def data_received(self, data: bytes) -> None:
        try:
            for message, payload in self._decoder.feed(data):
                if not is_object(message):
                    raise ValueError("not an object")
                self._waiting.pop(message["id"]).set_result((message, payload))
        except (ValueError, KeyError, TypeError, RecursionError):
            self._end("sent nonsense")

    def connection_lost(self, exc: Exception | None) -> None:
        self._end("died")

    def _send(
        self, owner: str, operation: str, arguments: Json, payload: bytes = b""
    ) -> tuple[int, asyncio.Future[tuple[Json, bytes]]]:
        if not (self.alive and self._transport):
            raise WorldError("lost", "The worker process has ended. Try again.")
        number = next(self._ids)
        request = {"id": number, "owner": owner, "operation": operation, "arguments": arguments}
        frame = frames.encode(request, payload)
        if len(frame) > frames.MAX_FRAME_BYTES:
            raise WorldError("too_large", f"Over the limit of {frames.MAX_FRAME_BYTES >> 20} MB.")
        self._transport.write(frame)
        reply = self._waiting[number] = asyncio.get_running_loop().create_future()
        return number, reply

    async def _cancel(self, owner: str, number: int, reply: asyncio.Future[Any]) -> None:
        with suppress(WorldError):
            self._send(owner, "cancel", {"id": number})
        await asyncio.wait([reply], timeout=_STOP_SECONDS)
        if not reply.done():
            await self.close()

    def _end(self, cause: str) -> asyncio.Future[None]:
        self._ending = self._ending or asyncio.ensure_future(self._wind_up(cause))
        return self._ending

    async def _wind_up(self, cause: str) -> None:
        if self._transport:
            self._transport.abort()
            await asyncio.sleep(0)  # the transport lets go of the socket on the loop's next pass
        said = await asyncio.to_thread(self._worker.end, _STOP_SECONDS)
        problem = f"The worker process {cause}, so the outcome is unknown. {said}".strip()
        for reply in self._waiting.values():
            reply.set_result(({"code": "lost", "error": problem}, b""))
        self._waiting.clear()
