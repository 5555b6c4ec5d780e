"""A chat/completions server on loopback that follows a script, and is as strict as real ones."""

import json
import socket
import ssl
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import parse_headers
from io import BufferedReader
from time import perf_counter
from typing import NamedTuple, Self

from ..schema import Json
from .replies import Reply, counted, refuse, say


class Received(NamedTuple):
    path: str
    headers: dict[str, str]
    """By lower-case name."""
    raw: bytes
    body: Json
    time: float
    """When it had been read, by `time.perf_counter`."""

    @property
    def messages(self) -> list[Json]:
        return self.body["messages"]

    @property
    def tokens(self) -> int:
        return len(self.raw) // 4

    @property
    def results(self) -> list[str]:
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    @property
    def text(self) -> str:
        return "\n".join(map(_text_of, self.messages))


def _text_of(message: Json) -> str:
    content = message["content"]
    return (
        content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
    )


Move = Reply | Callable[[Received], Reply]


class ModelServer:
    """Answers each request with the next move of `script`, and after that with `then`."""

    def __init__(
        self,
        *script: Move,
        then: Move | None = None,
        summary: Move | None = None,
        window: int | None = None,
        tls: ssl.SSLContext | None = None,
        pages: Mapping[str, Json | Reply] | None = None,
        host: str = "127.0.0.1",
    ) -> None:
        """`summary` answers requests for one. Past `window`, at four bytes a token, it refuses.

        `pages` answer, by path, whatever is not a request to the model.
        """
        self.pages = dict(pages or {})
        self.visits: list[Received] = []
        self.summary_requests: list[Received] = []
        self.overflows = 0
        self._summary, self._window = summary or say("A summary."), window
        self.script = list(script)
        self.requests: list[Received] = []
        self.refusals: list[str] = []
        """Why requests were refused. A correct client leaves it empty."""
        self.holding, self.dropped = threading.Event(), threading.Event()
        """Set when a reply reaches HOLD, and when the client then drops the connection."""
        self.connections: list[socket.socket] = []
        self._then = then or say("done")
        self._tls = tls
        family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        self._listener = socket.create_server((host, 0), backlog=1024, family=family)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self.url = f"http{'s' * bool(tls)}://{name}:{self._listener.getsockname()[1]}/v1"

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
            self._acceptor.join()
        self.drop_connections()

    def drop_connections(self) -> None:
        for connection in list(self.connections):  # not those that a client opens meanwhile
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self._tls:
                    peer = self._tls.wrap_socket(peer, True, do_handshake_on_connect=False)
                self.connections.append(peer)
                threading.Thread(target=self._converse, args=(peer,), daemon=True).start()

    def _converse(self, peer: socket.socket) -> None:
        with suppress(OSError), peer, peer.makefile("rb") as reader:
            while (request := _read(reader)) and self._send(peer, self._answer(request)):
                pass

    def _answer(self, request: Received) -> Reply:
        path = request.path.partition("?")[0]
        if not path.endswith("/chat/completions") and (
            path in self.pages or "messages" not in request.body
        ):
            self.visits.append(request)
            page = self.pages.get(path, refuse(404, "There is no such path."))
            return page if isinstance(page, Reply) else Reply([json.dumps(page).encode()])
        if path.endswith("/chat/completions") and (objection := _objection(request.messages)):
            self.refusals.append(objection)
            return refuse(400, objection)
        if self._window and request.tokens > self._window:
            self.overflows += 1
            return refuse(400, f"This model's maximum context length is {self._window} tokens.")
        if _text_of(request.messages[-1]).startswith("Summarize"):
            self.summary_requests.append(request)
            move = self._summary
        else:
            self.requests.append(request)
            move = self.script.pop(0) if self.script else self._then
        reply = move if isinstance(move, Reply) else move(request)
        return counted(reply, request.tokens) if self._window else reply

    def _send(self, peer: socket.socket, reply: Reply) -> bool:
        """False if the connection is over."""
        usual = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
        fields = "".join(
            f"{name}: {value}\r\n" for name, value in {**usual, **reply.headers}.items()
        )
        peer.sendall(f"HTTP/1.1 {reply.status} Scripted\r\n{fields}\r\n".encode())
        for piece in reply.pieces:
            if piece is None:
                self.holding.set()
                with suppress(OSError):
                    peer.recv(1)
                self.dropped.set()
                return False
            if not isinstance(piece, bytes):
                piece()
            elif piece:
                peer.sendall(b"%x\r\n%b\r\n" % (len(piece), piece))
        if not reply.hang_up:
            peer.sendall(b"0\r\n\r\n")
        return not reply.hang_up


def _read(reader: BufferedReader) -> Received | None:
    line = reader.readline()
    headers = {name.lower(): value for name, value in parse_headers(reader).items()}
    raw = reader.read(size := int(headers.get("content-length", 0)))
    if not line or len(raw) < size:
        return None
    read = perf_counter()
    return Received(line.split()[1].decode(), headers, raw, json.loads(raw or "{}"), read)


def _objection(messages: list[Json]) -> str | None:
    """Why DeepSeek, Ollama or llama.cpp would refuse this history."""
    owed: list[str] = []
    for message in messages:
        if not isinstance(message.get("content"), str | list if message["role"] == "user" else str):
            return "content must be a string, or a user's parts"
        if message["role"] == "tool":
            if owed[:1] != [message["tool_call_id"]]:
                return "a result must answer the next open call"
            del owed[0]
        elif owed:
            break
        elif message["role"] == "assistant":
            if objection := _objection_to_reply(message):
                return objection
            owed = [call["id"] for call in message.get("tool_calls", ())]
    try:
        json.dumps(messages, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        return "the text holds a lone surrogate"
    return "every call needs its result" if owed else None


def _objection_to_reply(message: Json) -> str | None:
    calls: list[Json] = message.get("tool_calls", [])
    if not message.keys() & {"reasoning_content", "reasoning"}:
        return "reasoning must be passed back"
    if message.get("tool_calls") == [] or len({call["id"] for call in calls} - {""}) < len(calls):
        return "calls need ids of their own"
    try:
        for call in calls:
            json.loads(call["function"]["arguments"])
    except ValueError:
        return "arguments must be JSON"
    return None
