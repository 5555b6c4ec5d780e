"""Reads the events of an Anthropic Messages stream."""

import json
from collections.abc import Callable

from ....core.messages import Reasoning, Text, ToolCall
from ....core.stream import Draft, Usage
from ....schema import Json
from .config import Config
from .failures import broken
from .reading import Reader

_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}


class EventReader(Reader):
    def __init__(self, config: Config, mask: Callable[[str], str]) -> None:
        super().__init__(config, mask)
        self._blocks: dict[int, Draft | None] = {}  # None for a kind that we do not know
        self._thinking: dict[int, Json] = {}  # what goes back with each block of reasoning
        self._inputs: dict[int, Json] = {}
        self._counts: Json = {}

    def _read(self, record: Json) -> None:
        kind = record.get("type")
        if kind in ("content_block_start", "content_block_delta") and self._reason:
            raise broken("content came after the finish")
        if kind == "content_block_delta":
            self._extend(record["index"], record["delta"])
        elif kind == "content_block_start":
            self._start(record["index"], record["content_block"])
        elif kind == "message_start":
            self._count(record["message"].get("usage") or {})
        elif kind == "message_delta":
            self._count(record.get("usage") or {})
            if reason := record["delta"].get("stop_reason"):
                self._end_with(str(reason))
        elif kind == "message_stop":
            self.done = True

    def _start(self, index: int, block: Json) -> None:
        if index in self._blocks:
            raise broken("two blocks have one index")
        kind, draft = block["type"], None
        if kind == "text":
            draft = self.composer.start(Text(""))
        elif kind == "tool_use":
            draft = self.composer.start(
                ToolCall(str(block.get("id") or ""), str(block["name"]), "")
            )
            self._inputs[index] = block.get("input") or {}
        elif kind in ("thinking", "redacted_thinking"):
            draft = self.composer.start(Reasoning(""))
            hidden = kind == "redacted_thinking"
            self._thinking[index] = (
                {"data": block["data"]} if hidden else {"signature": block.get("signature") or ""}
            )
        if draft and (opening := block.get("text") or block.get("thinking")):
            draft.parts.append(opening)
        self._blocks[index] = draft

    def _extend(self, index: int, delta: Json) -> None:
        draft = self._blocks[index]
        if draft and (field := _DELTAS.get(delta["type"])):
            draft.parts.append(delta[field])
        elif delta["type"] == "signature_delta":
            self._thinking[index]["signature"] += delta["signature"]

    def _count(self, usage: Json) -> None:
        """Counts are running totals, and the input leaves out what the cache read or wrote."""
        self._counts |= {name: count for name, count in usage.items() if type(count) is int}
        names = "input_tokens cache_creation_input_tokens cache_read_input_tokens output_tokens"
        fresh, written, cached, output = (self._counts.get(name, 0) for name in names.split())
        self.usage = Usage(fresh + written, cached, output)

    def _conclude(self) -> Json | None:
        for index, whole in self._inputs.items():
            if (draft := self._blocks[index]) and not any(draft.parts):
                draft.parts.append(json.dumps(whole, ensure_ascii=False))
        return {"thinking": list(self._thinking.values())} if self._thinking else None
