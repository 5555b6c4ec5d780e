"""`dshpy sessions verify`: checks a log, or prints the exact request of one of its steps."""

import argparse
import re
import zlib
from binascii import a2b_base64
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...core.errors import ConfigError
from ...core.events import CHUNK, Event, Lines, header_in
from ...core.history import History
from ...core.llm import LLM, Request
from ...core.sessions import SESSIONS
from ...kernel import Context, log
from .output import Output

_CUT_SHORT = ("aborted", "interrupted")


class Checked(NamedTuple):
    history: History
    lines: int
    requests: int
    problems: list[tuple[int, str]]
    """Each with the number of its line."""


def verify(ctx: Context, session_id: str, options: argparse.Namespace, output: Output) -> int:
    store = ctx.get(SESSIONS)
    if options.step:
        request, protocol = _request_of(store.read(session_id), options.step)
        if encoder := ctx.get(LLM).encoders.get(ctx, protocol):
            output.save(None, [encoder.value(request)])
        else:
            output.json(
                {**request.header.to_json(), "messages": [m.to_json() for m in request.messages]}
            )
        return 0
    history, lines, requests, problems = check(lambda: store.read(session_id))
    if options.json:
        found = [{"line": line, "problem": problem} for line, problem in problems]
        output.json(
            {"id": session_id, "ok": not problems, "open": history.in_turn, "problems": found}
        )
    else:
        verdict = (
            "All else is whole, and the session can be continued." if problems else "No faults."
        )
        state = f" Turn {history.turn} is running, or was cut short." * history.in_turn
        counts = f"{lines:,} lines, {requests:,} requests. {verdict}{state}"
        output.text("\n".join([*(f"Line {line} {problem}." for line, problem in problems), counts]))
    return int(bool(problems))


def check(read: Callable[[], Iterable[bytes]]) -> Checked:
    history, lines = History(), Lines(read())
    requests = sum(event.type.startswith("assistant/") for event in history.fold(lines))
    problems = sorted([*((n, "is damaged") for n in lines.damaged), *_flaws(read())])
    return Checked(history, lines.number, requests, problems)


def _flaws(stored: Iterable[bytes]) -> list[tuple[int, str]]:
    """What resuming does not look for: lines that are gone, and the inside of raw records."""
    flaws: list[tuple[int, str]] = []
    expected: int | None = 0
    for number, line in enumerate(stored, 1):
        try:
            event = Event.decode(line.decode())
        except (ValueError, RecursionError):
            is_header = number == 1 and header_in(line)
            expected = expected if is_header or not line.strip() else None
            continue
        if number == 1:
            flaws.append((1, "should be the header"))
        if expected not in (None, event.seq):
            flaws.append((number, f"is event {event.seq}, where {expected} should be"))
        expected = event.seq + 1
        try:
            if event.type == CHUNK:
                zlib.decompress(a2b_base64(event.data["records"]))
        except (KeyError, TypeError, ValueError, zlib.error):
            flaws.append((number, "has raw records that cannot be unpacked"))
    return flaws


def _request_of(stored: Iterable[bytes], step: str) -> tuple[Request, str]:
    """The last request of step N of the session, or of step TURN.N."""
    if not re.fullmatch(r"\d+(\.\d+)?", step):
        raise ConfigError("--step takes a step's number in the session, or TURN.STEP such as 2.1.")
    history, count, found = History(), 0, None
    unanswered, last = None, ""
    for event in history.fold(Lines(stored)):
        count += event.type == "step/start"
        if history.header and step in (str(count), f"{history.turn}.{history.step}"):
            if event.type in ("assistant/message", "assistant/attempt"):
                found = _request_in(history)
            elif event.type == "step/end" and last != "compaction/request":
                unanswered = _request_in(history)
            # A request that fails is logged, so a step that failed without one sent nothing.
            elif event.type == "turn/end" and event.data["reason"]["kind"] not in _CUT_SHORT:
                unanswered = None
        last = event.type
    if not (request := found or unanswered):
        raise ConfigError(f"Step {step} made no request. The session has {count} steps.")
    if not found:
        log.warning("Step %s was cut short, so this request may not have been sent.", step)
    return request


def _request_in(history: History) -> tuple[Request, str]:
    return history.request(), str(history.origin.get("protocol"))
