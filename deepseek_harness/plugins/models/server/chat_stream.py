"""Reads the records of a chat/completions stream."""

from collections.abc import Callable

from ....core.messages import Reasoning, Text, ToolCall, parse_arguments
from ....core.stream import Draft, StreamEvent, Usage
from ....schema import Json
from .config import Config
from .failures import broken
from .reading import Reader


class RecordReader(Reader):
    def __init__(self, config: Config, mask: Callable[[str], str]) -> None:
        super().__init__(config, mask)
        self._text: Draft | None = None
        self._reasoning: Draft | None = None
        self._replay_state: Json | None = None
        self._calls: dict[object, Draft] = {}
        self._last_index: object = 0
        self._chosen = False

    def finish(self) -> list[StreamEvent]:
        if not self._chosen:
            raise broken("it has no choice")
        if any(not draft.parts for draft in self._calls.values()):
            self._tolerate("no_arguments")
        return super().finish()

    def _read(self, record: Json) -> None:
        choices = record.get("choices")
        if usage := record.get("usage"):
            self.usage = _usage(usage, record.get("timings") or {})
        elif not choices:
            self._tolerate("no_choices")
        for choice in choices or ():
            self._read_choice(choice)

    def _read_choice(self, choice: Json) -> None:
        self._chosen = True
        if choice.get("index"):
            raise broken("it has more than one choice")
        if (delta := choice.get("delta")) is None:
            self._tolerate("no_delta")
        else:
            self._read_delta(delta)
        if reason := choice.get("finish_reason"):
            self._end_with(str(reason))
        elif reason == "":
            self._tolerate("blank_finish")

    def _read_delta(self, delta: Json) -> None:
        text, calls = delta.get("content"), delta.get("tool_calls")
        thought = delta.get("reasoning_content") or delta.get("reasoning")
        if self._reason and (text or calls or thought):
            raise broken("content came after the finish")
        if thought:
            if self._reasoning is None:
                self._reasoning = self.composer.start(Reasoning(""))
                if not delta.get("reasoning_content"):
                    self._replay_state = {"reasoningField": "reasoning"}
            self._reasoning.parts.append(thought)
        if text:
            self._text = self._text or self.composer.start(Text(""))
            self._text.parts.append(text)
        for fragment in calls or ():
            self._read_fragment(fragment)

    def _read_fragment(self, fragment: Json) -> None:
        """The index is only a label, and the first id and name that are not blank stand."""
        function: Json = fragment.get("function") or {}
        call_id, name = (fragment.get("id") or "").strip(), (function.get("name") or "").strip()
        index = self._label(fragment.get("index"), call_id)
        draft = self._calls.get(index)
        if draft is None or (name and _is_another_call(draft, call_id, function)):
            if fragment.get("index") != len(self._calls) or draft:
                self._tolerate("odd_index")
            draft = self._calls[index] = self.composer.start(ToolCall(call_id, name, ""))
        elif "" in (fragment.get("id"), function.get("name")):
            self._tolerate("blank_fields")
        if (call_id or name) and isinstance(known := draft.block, ToolCall):
            draft.block = ToolCall(known.id or call_id, known.name or name, "")
            if call_id not in ("", draft.block.id) or name not in ("", draft.block.name):
                raise broken("fragments of one tool call contradict each other")
        if arguments := function.get("arguments"):
            draft.parts.append(arguments)

    def _label(self, index: object, call_id: str) -> object:
        """Without an index the id tells calls apart, and with neither the last call goes on."""
        if index is not None or call_id:
            self._last_index = call_id if index is None else index
        return self._last_index

    def _conclude(self) -> Json | None:
        text = "".join(self._text.parts).lstrip() if self._text and not self._reasoning else ""
        if self._text and text.startswith("<think>"):
            self._tolerate("inline_thinking")
            thought, _, answer = text.removeprefix("<think>").partition("</think>")
            self._text.parts[:] = [answer.lstrip()]
            self.composer.start(Reasoning("")).parts.append(thought.strip())
        return self._replay_state


def _is_another_call(draft: Draft, call_id: str, function: Json) -> bool:
    """Some servers give every call the same index, or none. A name after a whole call tells."""
    if not isinstance(draft.block, ToolCall):
        return False
    if call_id in ("", draft.block.id) and not (draft.parts and function.get("arguments")):
        return False  # it only repeats the name
    try:
        parse_arguments("".join(draft.parts))
    except ValueError:
        return False
    return bool(draft.parts or draft.block.id)


def _usage(usage: Json, timings: Json) -> Usage:
    details: Json = usage.get("prompt_tokens_details") or {}
    hits = usage.get("prompt_cache_hit_tokens") or details.get("cached_tokens")
    cached = int(hits or timings.get("cache_n") or 0)
    fresh = max(int(usage.get("prompt_tokens") or 0) - cached, 0)
    return Usage(fresh, cached, int(usage.get("completion_tokens") or 0))
