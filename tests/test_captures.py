"""What real llama-server and Ollama sent."""

import json
import random
from pathlib import Path

import pytest
from support import NO_RETRY, pieces_of

from deepseek_harness.core.messages import Reasoning, Text, ToolCall
from deepseek_harness.core.stream import Assembler
from deepseek_harness.plugins.models.server import Config
from deepseek_harness.plugins.models.server.protocols import protocol
from deepseek_harness.testing import Reply
from deepseek_harness.wire.sse import SSEParser

CAPTURES = Path(__file__).parent / "fixtures/captures"
PATHS = {"tool-call-one": ["notes.txt"], "tool-call-two": ["a.txt", "b.txt"]}
PATHS |= {"anthropic-tool-use": ["notes.txt"], "ollama/tool-choice-none": ["notes.txt"]}
CUT = ("finish-length", "tool-call-cut-by-length", "context-overflow")
CUT += ("llama-server/tool-choice-required", "llama-server/unknown-model")


def name_of(path):
    return f"{path.parent.name}/{path.stem}"


def assembled(kind, pieces):
    config = Config("m", base_url="http://localhost", protocol=kind)
    parser, reader, reply = SSEParser(), protocol(kind).reader(config, str), Assembler()
    for piece in pieces:
        reply.push(reader.feed(parser.feed(piece)))
    reply.push(reader.finish())
    return reply.content(), reply.outcome.reason, reader.usage


@pytest.mark.parametrize("path", sorted(CAPTURES.glob("*/*.sse")), ids=name_of)
def test_recorded_streams_assemble_however_they_are_split(path):
    data, draw, names = path.read_bytes(), random.Random(4), {path.stem, name_of(path)}
    kind = "anthropic" if "anthropic" in path.stem else "chat"
    records = [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")]
    deltas = [part.get("delta", {}) for each in records for part in each.get("choices", [each])]
    blocks, reason, _ = whole = assembled(kind, [data])

    def said(*fields):
        return "".join(delta.get(field) or "" for delta in deltas for field in fields)

    def joined(kind):
        return "".join(block.text for block in blocks if isinstance(block, kind))

    paths = [json.loads(b.arguments)["path"] for b in blocks if isinstance(b, ToolCall)]
    assert paths == next((PATHS[name] for name in names & PATHS.keys()), [])
    assert joined(Text) == said("content", "text")
    assert joined(Reasoning) == said("reasoning", "reasoning_content", "thinking")
    assert reason == ("max-tokens" if names & set(CUT) else "stop")
    assert assembled(kind, [bytes([byte]) for byte in data]) == whole
    for ending in (b"\n", b"\r\n", b"\r"):
        saved = data.replace(b"\n", ending)
        assert all(assembled(kind, pieces_of(saved, draw)) == whole for _ in range(20))


def test_the_last_count_of_a_messages_stream_stands():
    usage = assembled("anthropic", [(CAPTURES / "ollama/anthropic-tool-use.sse").read_bytes()])[2]
    assert (usage.input, usage.output) == (284, 31)


@pytest.mark.parametrize(
    ("name", "status", "code"),
    [
        ("llama-server/context-overflow.json", 400, "context_overflow"),
        ("llama-server/anthropic-context-overflow.json", 400, "context_overflow"),
        ("llama-server/error-bad-request-invalid-json.json", 500, "provider_rejected"),
        ("llama-server/error-bad-request-no-messages.json", 400, "provider_rejected"),
        ("llama-server/error-bad-tool-arguments-in-history.json", 500, "provider_rejected"),
        ("llama-server/tool-choice-none.sse", 200, "tool_markup"),
        ("ollama/error-bad-request-invalid-json.json", 400, "provider_rejected"),
        ("ollama/error-bad-request-no-messages.json", 400, "provider_rejected"),
        ("ollama/error-bad-tool-arguments-in-history.json", 400, "provider_rejected"),
        ("ollama/unknown-model.json", 404, "provider_rejected"),
        ("ollama/tool-choice-required.sse", 200, "empty_reply"),
        ("ollama/context-overflow.sse", 200, "context_truncated"),
    ],
)
async def test_recorded_failures_are_named(desk, name, status, code):
    rows = {**NO_RETRY, "compaction": {"disabled": True}}
    async with desk.agent(Reply([(CAPTURES / name).read_bytes()], status), rows=rows) as scene:
        result = await scene.ask("word " * 5000)
    failure = result.ending.error
    assert (result.text, failure.code, failure.retryable) == ("", code, code in RETRIED)
    assert failure.window == (4096 if code == "context_overflow" else None)
    assert ("OLLAMA_CONTEXT_LENGTH" in failure.message) == (code == "context_truncated")


RETRIED = ("tool_markup", "empty_reply")
