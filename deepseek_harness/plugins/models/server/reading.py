"""What the readers of both protocols share, and the one table of what they put up with."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ....core.errors import Failure, LlmError
from ....core.messages import ToolCall, parse_arguments
from ....core.stream import Composer, Finish, StreamEvent, Usage
from ....schema import Json
from ....wire.sse import ServerEvent
from .config import Config
from .failures import broken, stream_error

DEVIATIONS = {
    "no_choices": "a record has neither a choice nor usage",
    "no_delta": "a choice has no delta",
    "blank_fields": "a tool call's id or name is blank on a later fragment",
    "no_id": "a tool call has no id of its own",
    "odd_index": "a tool call's index is missing, used again or out of order",
    "stop_with_calls": "it ends with `stop` although it has tool calls",
    "no_arguments": "a tool call's arguments are empty",
    "bad_arguments": "a tool call's arguments are not a JSON object",
    "second_finish": "it finishes twice",
    "blank_finish": "a finish reason is blank",
    "no_end_mark": "it lacks its closing record",
    "inline_thinking": "the reasoning stands in <think> tags in the text",
}
"""Real servers do all of these. With `strict`, each is a protocol failure."""

FINISHES = {
    **dict.fromkeys(("stop", "tool_calls", "end_turn", "tool_use", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_context_window_exceeded"), "max-tokens"),
}
"""Any other reason is a failure, and these are worth another try:"""
_INTERRUPTIONS = (
    "insufficient_system_resource aborted abort error server_interrupted pause_turn".split()
)


class Reader(ABC):
    """Turns one response's events into neutral ones. Raises LlmError if it cannot be trusted."""

    def __init__(self, config: Config, mask: Callable[[str], str]) -> None:
        self.done = False
        self.usage: Usage | None = None
        self.composer = Composer()
        self._config = config
        self._mask = mask
        self._reason = ""

    def feed(self, events: list[ServerEvent]) -> list[StreamEvent]:
        try:
            for record in self._parse(events):
                if record.get("error") or record.get("object") == "error":
                    raise self._failed(json.dumps(record, ensure_ascii=False))
                self._read(record)
            return self.composer.take()
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as fault:
            raise broken(f"a record has an unexpected shape ({fault})") from fault

    def finish(self) -> list[StreamEvent]:
        """The closing events, once the stream has ended."""
        if not self._reason and not (self.done and self._config.infer_finish):
            raise broken("it ended without a finish reason")
        if not self.done:
            self._tolerate("no_end_mark")
        if (reason := FINISHES.get(self._reason or "stop")) is None:
            message = f"The server stopped the reply, with the reason {self._reason[:100]!r}."
            raise LlmError(Failure("provider_stopped", message, self._reason in _INTERRUPTIONS))
        if reason == "stop":
            self._check_calls()
        state = self._conclude()
        return [*self.composer.end(), Finish("stop" if reason == "stop" else "max-tokens", state)]

    @abstractmethod
    def _read(self, record: Json) -> None: ...

    @abstractmethod
    def _conclude(self) -> Json | None:
        """Make any last change to the blocks, and give the replay state."""

    def _tolerate(self, deviation: str) -> None:
        if self._config.strict:
            raise broken(f"{DEVIATIONS[deviation]}, and `strict` is set")

    def _end_with(self, reason: str) -> None:
        """The first reason stands, unless a later one is worse news."""
        if not self._reason:
            self._reason = reason
            return
        self._tolerate("second_finish")
        if FINISHES.get(self._reason) == "stop" and FINISHES.get(reason) != "stop":
            self._reason = reason

    def _check_calls(self) -> None:
        calls = [block for d in self.composer.drafts if isinstance(block := d.whole, ToolCall)]
        announced = self._reason in ("tool_calls", "tool_use")
        if not all(call.name for call in calls):
            raise broken("a tool call has no name")
        if announced and not calls:
            raise broken("it announces tool calls and holds none")
        if calls and self._reason and not announced:
            self._tolerate("stop_with_calls")
        if len({call.id for call in calls} - {""}) < len(calls):
            self._tolerate("no_id")
        for call in calls if self._config.strict else ():
            try:
                parse_arguments(call.arguments)
            except ValueError:
                self._tolerate("bad_arguments")

    def _parse(self, events: list[ServerEvent]) -> list[Any]:
        texts: list[str] = []
        for name, data in events:
            if name == "error":
                raise self._failed(data)
            if data.startswith("[DONE]"):
                self.done = True
                break
            if data and name != "ping":
                texts.append(data)
        # One call for the whole batch is about twice as fast as one for each record.
        try:
            records = json.loads(f"[{','.join(texts)}]")
        except (ValueError, RecursionError):
            raise broken("a record is not JSON") from None
        if len(records) != len(texts):
            raise broken("a record is not one JSON value")
        return records

    def _failed(self, record: str) -> LlmError:
        return LlmError(stream_error(self._mask(record)))
