"""Replies as each protocol frames them."""

import json

from deepseek_harness.core.messages import Reasoning, Text, ToolCall
from deepseek_harness.core.stream import Usage
from deepseek_harness.testing import DONE, record

NO_USAGE = Usage()


def chat_stream(blocks, usage=NO_USAGE, cut=False):
    def delta(index, block):
        if not isinstance(block, ToolCall):
            return {"content" if isinstance(block, Text) else "reasoning_content": block.text}
        function = {"name": block.name, "arguments": block.arguments}
        return {"tool_calls": [{"index": index, "id": block.id, "function": function}]}

    counts = {"prompt_tokens": usage.input + usage.cached, "completion_tokens": usage.output}
    counts["prompt_cache_hit_tokens"] = usage.cached
    called = any(isinstance(block, ToolCall) for block in blocks)
    end = record({}, "length" if cut else "tool_calls" if called else "stop", usage=counts) + DONE
    return [*(record(delta(*each)) for each in enumerate(blocks)), end]


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def messages_stream(blocks, usage=NO_USAGE, cut=False):
    counts = {"input_tokens": usage.input, "cache_read_input_tokens": usage.cached}
    pieces = [event("message_start", message={"usage": {**counts, "output_tokens": 1}})]
    pieces += [event("ping"), event("from_the_future")]
    for index, block in enumerate(blocks):
        if isinstance(block, ToolCall):
            start = {"type": "tool_use", "id": block.id, "name": block.name, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": block.arguments}]
        elif isinstance(block, Reasoning):
            start = {"type": "thinking", "thinking": ""}
            deltas = [{"type": "thinking_delta", "thinking": block.text}]
            deltas += [{"type": "signature_delta", "signature": f"signed {block.text}"}]
        elif isinstance(block, Text):
            start, deltas = (
                {"type": "text", "text": ""},
                [{"type": "text_delta", "text": block.text}],
            )
        else:
            start, deltas = block, []
        pieces += [event("content_block_start", index=index, content_block=start)]
        pieces += [event("content_block_delta", index=index, delta=each) for each in deltas]
        pieces += [event("content_block_stop", index=index)]
    called = any(isinstance(block, ToolCall) for block in blocks)
    delta = {"stop_reason": "max_tokens" if cut else "tool_use" if called else "end_turn"}
    end = event("message_delta", delta=delta, usage={"output_tokens": usage.output})
    return [*pieces, end + event("message_stop")]
