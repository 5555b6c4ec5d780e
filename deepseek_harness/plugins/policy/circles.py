"""Warns, and then stops, a model that goes round in circles."""

import re
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

from ...core.agents import Agent
from ...core.errors import Failure, LlmError
from ...core.events import Ending
from ...core.llm import STREAM, Exchange
from ...core.messages import Message, Reasoning, Text, ToolCall, parse_arguments, user_message
from ...core.steps import PRE_STEP, REQUEST_FAILED, Attempt, Step, reject
from ...core.stream import BlockStart, Delta, StreamEvent
from ...kernel import Context, Next

WARN_AFTER, STOP_AFTER = (3, 7), 10  # steps in a row that brought nothing new
REPEATED_CHARACTERS = 8000
CODE = "going_in_circles"
WARNING = (
    "You are repeating calls that you have made before, and getting the same results. "
    "Take another approach, or stop and report what blocks you."
)
PHRASE_WARNING = "Your last reply repeated one phrase without end, and was dropped. Answer briefly."

# What is never twice the same, though nothing has changed: addresses, our files, a test run's time.
_NAMES, _DURATION = r"0x[0-9a-f]{6,16}|dshpy-output/\w+", r"\d{1,9}(?:\.\d+)? ?m?s\b"
_REMARKS = ("description", "justification")


class Track:
    """What one turn has seen."""

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.stale = 0
        self.babbled = False


def apply(ctx: Context) -> None:
    tracks = WeakKeyDictionary[Agent, Track]()

    async def check_calls(step: Step, next: Next[Step, Step | Ending]) -> Step | Ending:
        if step.number == 1 or step.agent not in tracks:
            tracks[step.agent] = Track()
            return await next(step)
        track, outcomes = tracks[step.agent], _last_outcomes(step.agent.session.history.messages)
        steered = any(message.source["kind"] == "user" for message in step.messages)
        track.stale = track.stale + 1 if outcomes <= track.seen and not steered else 0
        track.seen |= outcomes
        if track.stale >= STOP_AFTER:
            return reject("The model kept repeating itself after a warning, and was stopped.", CODE)
        warning = [user_message(WARNING, CODE)] * (track.stale in WARN_AFTER)
        return await next(step._replace(messages=(*step.messages, *warning)))

    def warn_once(attempt: Attempt) -> bool | None:
        track = tracks.get(attempt.agent)
        if attempt.failure.code != CODE or not track or track.babbled:
            return None
        track.babbled = True
        attempt.agent.session.append("user/message", user_message(PHRASE_WARNING, CODE).to_json())
        return True

    ctx.on(PRE_STEP, check_calls, order=-250)
    ctx.on(STREAM, _check_phrases)
    ctx.on(REQUEST_FAILED, warn_once)


def _last_outcomes(messages: Sequence[Message]) -> set[int]:
    """A fingerprint for each call of the last step with its result, or else for its text."""
    results: dict[str, str] = {}
    for message in reversed(messages):
        if message.role == "assistant":
            pairs = [(_essence(call), results.get(call.id)) for call in message.calls]
            return set(map(hash, pairs or [message.text]))
        text = message.text
        text = re.sub(_NAMES, "", text) if "0x" in text or "dshpy-output" in text else text
        results[message.call_id] = re.sub(_DURATION, "", text[-200:]) + text[:-200]
    return set()


def _essence(call: ToolCall) -> str:
    with suppress(ValueError):
        arguments = parse_arguments(call.arguments)
        return repr(
            [call.name, *((k, arguments[k]) for k in sorted(arguments) if k not in _REMARKS)]
        )
    return call.name + call.arguments


async def _check_phrases(exchange: Exchange, next: Next[Exchange, None]) -> None:
    tails: dict[int, str] = {}  # of prose only: a file's content may rightly repeat itself

    def send(events: Sequence[StreamEvent]) -> None:
        exchange.send(events)
        for event in events:
            if isinstance(event, BlockStart) and isinstance(event.block, Text | Reasoning):
                tails[event.slot] = ""
            elif isinstance(event, Delta) and event.slot in tails:
                tails[event.slot] = tail = tails[event.slot] + event.text
                if len(tail) >= REPEATED_CHARACTERS + 1000:  # so a check comes every 1,000
                    tails[event.slot] = tail = tail[-REPEATED_CHARACTERS:]
                    if _is_periodic(tail):
                        raise LlmError(Failure(CODE, "The model repeated one phrase without end."))

    await next(exchange._replace(send=send))


def _is_periodic(text: str) -> bool:
    """Whether it is one piece, of at most a quarter of its length, over and over."""
    return 0 < (period := text.find(text[: len(text) // 2], 1)) <= len(text) // 4 and (
        text[period:] == text[:-period]
    )
