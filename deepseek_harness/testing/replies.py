"""Replies for the scripted server, in the chat/completions format."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ..schema import Json

DONE = b"data: [DONE]\n\n"
HOLD = None
"""As a piece of a reply: send no more, and wait until the client drops the connection."""

USAGE = {"prompt_tokens": 100, "prompt_cache_hit_tokens": 60, "completion_tokens": 7}


class Reply(NamedTuple):
    pieces: Iterable[bytes | Callable[[], object] | None]
    """Bytes go out in one write each. A function is called, and may block."""
    status: int = 200
    headers: Mapping[str, str] = {}
    hang_up: bool = False
    """Drop the connection in place of ending the body."""


def record(delta: Json | None = None, finish: str | None = None, **fields: Any) -> bytes:
    """One server-sent record. With neither a delta nor a finish reason it has no choice."""
    choice = {"index": 0, "delta": delta or {}, "finish_reason": finish}
    body = {"choices": [choice] if delta is not None or finish else [], **fields}
    return f"data: {json.dumps(body)}\n\n".encode()


def say(*fragments: str, finish: str = "stop") -> Reply:
    return _reply([{"content": fragment} for fragment in fragments], finish)


def call(name: str, /, **arguments: Any) -> Reply:
    return calls((name, arguments))


def calls(*wanted: tuple[str, Json | str]) -> Reply:
    """Ask for several tools. Arguments given as a string are sent as they are."""
    deltas: list[Json] = []
    for index, (name, arguments) in enumerate(wanted):
        raw = arguments if isinstance(arguments, str) else json.dumps(arguments)
        head = {"id": f"call_{os.urandom(4).hex()}", "function": {"name": name, "arguments": ""}}
        halves = raw[: len(raw) // 2], raw[len(raw) // 2 :]
        fragments = [head, *({"function": {"arguments": half}} for half in halves)]
        deltas += ({"tool_calls": [{"index": index, **fragment}]} for fragment in fragments)
    return _reply(deltas, "tool_calls")


def refuse(status: int, message: str, headers: Mapping[str, str] | None = None) -> Reply:
    body = json.dumps({"error": {"message": message}}).encode()
    return Reply([body], status, {"Content-Type": "application/json", **(headers or {})})


def counted(reply: Reply, prompt_tokens: int) -> Reply:
    """The reply with a true count in place of the fixed one."""
    fixed, true = (
        json.dumps(each).encode() for each in (USAGE, {**USAGE, "prompt_tokens": prompt_tokens})
    )
    return reply._replace(
        pieces=(p.replace(fixed, true) if isinstance(p, bytes) else p for p in reply.pieces)
    )


def _reply(deltas: list[Json], finish: str) -> Reply:
    records = [record({"role": "assistant", "reasoning_content": "Hm."}), *map(record, deltas)]
    return Reply([b"".join([*records, record({}, finish, usage=USAGE), DONE])])
