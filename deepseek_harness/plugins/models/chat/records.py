"""Reads the records of a chat/completions stream as events of the neutral stream protocol."""

import json
from collections.abc import Callable
from typing import Any

from ....core.errors import Failure, LlmError
from ....core.messages import Reasoning, Text, ToolCall, parse_arguments
from ....core.stream import Composer, Draft, Finish, StreamEvent, Usage
from ....schema import Json
from ....wire.sse import ServerEvent
from .failures import broken, stream_error

DONE = "[DONE]"
_INTERRUPTIONS = ("insufficient_system_resource", "aborted", "abort", "error", "server_interrupted")


class RecordReader:
    """Raises LlmError for a stream that failed or cannot be trusted."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self.done = False
        self.usage: Usage | None = None
        self._mask = mask
        self._composer = Composer()
        self._text: Draft | None = None
        self._reasoning: Draft | None = None
        self._replay_state: Json | None = None
        self._calls: dict[object, Draft] = {}
        self._last_index: object = 0
        self._chosen = False
        self._reason = ""

    def feed(self, events: list[ServerEvent]) -> list[StreamEvent]:
        try:
            for record in self._parse(events):
                if record.get("error") or record.get("object") == "error":
                    raise self._failed(json.dumps(record, ensure_ascii=False))
                if usage := record.get("usage"):
                    self.usage = _usage(usage)
                for choice in record.get("choices") or ():
                    self._read_choice(choice)
            return self._composer.take()
        except (AttributeError, TypeError, ValueError, OverflowError) as fault:
            raise broken(f"a record has an unexpected shape ({fault})") from fault

    def finish(self) -> list[StreamEvent]:
        """The closing events, once the stream has ended."""
        if not self._chosen:
            raise broken("it has no choice")
        if not self._reason:
            raise broken("it ended without a finish reason")
        if self._reason == "length":
            return [*self._composer.end(), Finish("max-tokens", self._replay_state)]
        if self._reason not in ("stop", "tool_calls"):
            message = f"The server stopped the reply, with the reason {self._reason[:100]!r}."
            raise LlmError(Failure("provider_stopped", message, self._reason in _INTERRUPTIONS))
        calls = [d.block for d in self._composer.drafts if isinstance(d.block, ToolCall)]
        if not all(call.name for call in calls):
            raise broken("a tool call has no name")
        if self._reason == "tool_calls" and not calls:
            raise broken("it announces tool calls and holds none")
        return [*self._composer.end(), Finish("stop", self._replay_state)]

    def _parse(self, events: list[ServerEvent]) -> list[Any]:
        texts: list[str] = []
        for name, data in events:
            if name == "error":
                raise self._failed(data)
            if data.startswith(DONE):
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

    def _read_choice(self, choice: Json) -> None:
        self._chosen = True
        if choice.get("index"):
            raise broken("it has more than one choice")
        delta: Json = choice.get("delta") or {}
        text, calls = delta.get("content"), delta.get("tool_calls")
        thought = delta.get("reasoning_content") or delta.get("reasoning")
        if self._reason and (text or calls or thought):
            raise broken("content came after the finish")
        if thought:
            if self._reasoning is None:
                self._reasoning = self._composer.start(Reasoning(""))
                if not delta.get("reasoning_content"):
                    self._replay_state = {"reasoningField": "reasoning"}
            self._reasoning.parts.append(thought)
        if text:
            self._text = self._text or self._composer.start(Text(""))
            self._text.parts.append(text)
        for fragment in calls or ():
            self._read_fragment(fragment)
        if reason := choice.get("finish_reason"):
            if self._reason:
                raise broken("it finishes twice")
            self._reason = str(reason)

    def _read_fragment(self, fragment: Json) -> None:
        """The index is only a label, and the first id and name that are not blank stand."""
        function: Json = fragment.get("function") or {}
        call_id, name = (fragment.get("id") or "").strip(), (function.get("name") or "").strip()
        if (index := fragment.get("index")) is not None:
            self._last_index = index
        draft = self._calls.get(self._last_index)
        if draft is None or (name and _is_another_call(draft, call_id, function)):
            draft = self._calls[self._last_index] = self._composer.start(
                ToolCall(call_id, name, "")
            )
        elif (call_id or name) and isinstance(known := draft.block, ToolCall):
            draft.block = ToolCall(known.id or call_id, known.name or name, "")
            if call_id not in ("", draft.block.id) or name not in ("", draft.block.name):
                raise broken("fragments of one tool call contradict each other")
        if arguments := function.get("arguments"):
            draft.parts.append(arguments)

    def _failed(self, record: str) -> LlmError:
        return LlmError(stream_error(self._mask(record)))


def _is_another_call(draft: Draft, call_id: str, function: Json) -> bool:
    """Some servers give every call the same index, or none. A name after a whole call tells."""
    if not isinstance(draft.block, ToolCall) or not draft.parts:
        return False
    if draft.block.id == call_id != "" or not (call_id or function.get("arguments")):
        return False  # it only repeats the name
    try:
        parse_arguments("".join(draft.parts))
    except ValueError:
        return False
    return True


def _usage(usage: Json) -> Usage:
    details: Json = usage.get("prompt_tokens_details") or {}
    cached = int(usage.get("prompt_cache_hit_tokens") or details.get("cached_tokens") or 0)
    fresh = max(int(usage.get("prompt_tokens") or 0) - cached, 0)
    return Usage(fresh, cached, int(usage.get("completion_tokens") or 0))
