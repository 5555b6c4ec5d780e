"""What the chat/completions adapter sends, and what it makes of each kind of stream."""

import json
import random
from pathlib import Path

import pytest
from support import NO_RETRY, pieces_of

from deepseek_harness.core.messages import Reasoning, Text, ToolCall
from deepseek_harness.core.stream import Assembler, Usage
from deepseek_harness.core.tools import TOOLS
from deepseek_harness.plugins.models.chat.records import RecordReader
from deepseek_harness.testing import DONE, HOLD, Reply, call, record, say
from deepseek_harness.wire.sse import SSEParser

CAPTURES = Path(__file__).parent / "fixtures/captures"
HELLO, STOP, CALLED = record({"content": "hello"}), record({}, "stop"), record({}, "tool_calls")


def part(index, id, name, arguments):
    fragment = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return record({"tool_calls": [fragment]})


async def test_the_request_has_the_prompt_then_the_history_then_the_tools(desk):
    script = [call("glob", pattern="*"), Reply([HELLO, STOP, DONE])]
    async with desk.agent(*script, rows={"model": {"options": {"temperature": 0}}}) as scene:
        await scene.ask("First.")
        await scene.ask("Second.")
        request = scene.server.requests[-1]
        specs = [
            e.value.spec for e in scene.runtime.ctx.get(TOOLS).snapshot(scene.agent.ctx).values()
        ]
    system, _, first, asked, result, answer, second = request.messages
    [made] = asked["tool_calls"]
    assert request.path == "/v1/chat/completions" and "authorization" not in request.headers
    assert (request.body["model"], request.body["stream"]) == ("test", True)
    assert request.body["temperature"] == 0
    assert system["role"] == "system" and "Verify." in system["content"]
    assert (first["content"], second) == ("First.", {"role": "user", "content": "Second."})
    assert (asked["content"], asked["reasoning_content"]) == ("", "Hm.")
    assert made["function"] == {"name": "glob", "arguments": '{"pattern": "*"}'}
    assert result["tool_call_id"] == made["id"]
    assert answer == {"role": "assistant", "content": "hello", "reasoning_content": ""}
    assert request.body["tools"] == [{"type": "function", "function": s._asdict()} for s in specs]


async def test_reasoning_goes_back_under_the_name_it_came_with(desk):
    async with desk.agent(Reply([record({"reasoning": "so"}), HELLO, STOP, DONE])) as scene:
        await scene.ask()
        await scene.ask()
        replayed = scene.server.requests[-1].messages[-2]
    assert replayed == {"role": "assistant", "content": "hello", "reasoning": "so"}


READ_A, READ_B = ("read", '{"file_path":"a"}'), ("read", '{"file_path":"b"}')


@pytest.mark.parametrize(
    "fragments",
    [
        pytest.param(
            [
                part(0, "1", "read", '{"file_'),
                part(1, "2", "read", '{"file_path"'),
                part(0, "", "", 'path":"a"}'),
                part(1, None, None, ':"b"}'),
            ],
            id="interleaved, with blank ids and names",
        ),
        pytest.param(
            [part(0, "1", "read", "{"), part(0, "1", "read", READ_A[1][1:]), part(1, "2", *READ_B)],
            id="id and name repeated",
        ),
        pytest.param([part(0, "1", *READ_A), part(0, "2", *READ_B)], id="one index"),
        pytest.param([part(None, "1", *READ_A), part(None, "2", *READ_B)], id="no index"),
        pytest.param([part(None, None, *READ_A), part(None, None, *READ_B)], id="neither"),
        pytest.param([part(1, None, *READ_A), part(2, None, *READ_B)], id="no id"),
        pytest.param([part(0, "1", *READ_A), part(1, "1", *READ_B)], id="one id"),
    ],
)
async def test_fragments_assemble_into_calls(desk, fragments):
    desk.write("a", "A")
    desk.write("b", "B")
    assert await desk.use(Reply([*fragments, CALLED, DONE])) == ["1\tA", "1\tB"]


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param(Reply([record(), HELLO, STOP, record(usage={}), DONE]), id="no choices"),
        pytest.param(Reply([HELLO, STOP, record({"content": ""}), DONE]), id="empty delta at last"),
        pytest.param(
            Reply([b": wait\n\ndata:\n\n", HELLO, record({}, ""), STOP, DONE]), id="blanks"
        ),
        pytest.param(Reply([HELLO, STOP]), id="no DONE"),
        pytest.param(Reply([HELLO, STOP, DONE.strip()]), id="DONE unfinished"),
        pytest.param(Reply([HELLO, STOP, DONE, HOLD]), id="never closes"),
    ],
)
async def test_harmless_oddities_pass(desk, reply):
    async with desk.agent(reply, rows=NO_RETRY) as scene:
        result = await scene.ask()
    assert (result.ending.kind, result.text) == ("completed", "hello")


async def test_usage_may_follow_the_finish(desk):
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 2,
        "prompt_tokens_details": {"cached_tokens": 5},
    }
    async with desk.agent(Reply([HELLO, STOP, record(usage=usage), DONE])) as scene:
        assert (await scene.ask()).usage == Usage(input=4, cached=5, output=2)


TOUCH = part(0, "1", "bash", '{"command":"touch ran"}')
FAILURES = {
    "has no choice": Reply([record(), DONE]),
    "no choice": Reply([]),
    "without a finish reason": Reply([HELLO, TOUCH, DONE]),
    "a finish reason": Reply([HELLO + DONE + STOP]),
    "ended without a finish": Reply([HELLO]),
    "closed in the middle": Reply([TOUCH], hang_up=True),
    "in the middle of the answer": Reply([HELLO, STOP], hang_up=True),
    "contradict": Reply([part(0, "1", "bash", "{"), part(0, "2", None, "}"), CALLED, DONE]),
    "contradict each other": Reply([TOUCH, part(0, None, "read", ""), CALLED, DONE]),
    "finishes twice": Reply([TOUCH, CALLED, STOP, DONE]),
    "content came after": Reply([HELLO, STOP, HELLO, DONE]),
    "came after the finish": Reply([HELLO, STOP, TOUCH, DONE]),
    "more than one choice": Reply([HELLO.replace(b'"index": 0', b'"index": 1'), STOP, DONE]),
    "has no name": Reply([part(0, "1", "", "{}"), CALLED, DONE]),
    "holds none": Reply([HELLO, CALLED, DONE]),
    "not JSON": Reply([HELLO, b"data: {oops\n\n", STOP, DONE]),
    "not one JSON value": Reply([b"data: {},{}\n\n", HELLO, STOP, DONE]),
    "unexpected shape": Reply([b"data: [1]\n\n", HELLO, STOP, DONE]),
    "an unexpected shape": Reply([record({"content": 5}), STOP, DONE]),
    "text/html, not an event stream: <h1>Blocked": Reply(
        [b"<h1>Blocked</h1>"], headers={"Content-Type": "text/html"}
    ),
}
OTHER_FAILURES = {
    "mid-reply: boom": ("provider_error", [HELLO, record(error={"message": "boom"}), DONE]),
    "mid-reply: old": ("provider_error", [HELLO, b'error: {"message":"old"}\n\n', DONE]),
    "400: too long": ("provider_rejected", [record(object="error", message="too long", code=400)]),
    "content_filter": ("provider_stopped", [TOUCH, record({}, "content_filter"), DONE]),
    "empty reply": ("empty_reply", [record({"reasoning_content": "Hm.", "content": "\n"}), STOP]),
}


@pytest.mark.parametrize("cause", [*FAILURES, *OTHER_FAILURES])
async def test_a_failure_yields_no_message_and_spoils_nothing(desk, cause):
    code, pieces = OTHER_FAILURES.get(cause, ("provider_protocol", None))
    async with desk.agent(FAILURES.get(cause) or Reply(pieces), rows=NO_RETRY) as scene:
        failed = await scene.ask()
        assert desk.data("assistant/message") == []
        assert (await scene.ask()).text == "done"
    assert (failed.ending.kind, failed.ending.error.code, failed.text) == ("error", code, "")
    assert cause in failed.ending.error.message
    assert desk.data("assistant/attempt")[0]["error"]["code"] == code
    assert not (desk.work / "ran").exists()


async def test_a_reply_cut_by_the_output_limit_runs_no_call(desk):
    async with desk.agent(Reply([HELLO, TOUCH, record({}, "length"), DONE])) as scene:
        cut = await scene.ask()
        await scene.ask()
    assert (cut.ending.kind, cut.text) == ("max-tokens", "hello")
    assert not (desk.work / "ran").exists()


async def test_halves_of_a_character_are_joined_and_a_lone_half_is_replaced(desk):
    async with desk.agent(say("\ud83d", "\ude42 \ud83d")) as scene:
        assert (await scene.ask("bad \udc80")).text == "🙂 \ufffd"
        await scene.ask()


def assembled(pieces):
    parser, reader, reply = SSEParser(), RecordReader(str), Assembler()
    for piece in pieces:
        reply.push(reader.feed(parser.feed(piece)))
    reply.push(reader.finish())
    return reply.content(), reply.outcome.reason


@pytest.mark.parametrize(
    "path", sorted(CAPTURES.glob("*/*.sse")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)
def test_recorded_streams_assemble_however_they_are_split(path):
    data, draw = path.read_bytes(), random.Random(4)
    records = [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: {")]
    deltas = [choice["delta"] for each in records for choice in each["choices"]]
    blocks, reason = whole = assembled([data])

    def said(*fields):
        return "".join(delta.get(field) or "" for delta in deltas for field in fields)

    def joined(kind):
        return "".join(block.text for block in blocks if isinstance(block, kind))

    paths = [json.loads(b.arguments)["path"] for b in blocks if isinstance(b, ToolCall)]
    expected = {"tool-call-one": ["notes.txt"], "tool-call-two": ["a.txt", "b.txt"]}
    assert paths == expected.get(path.stem, [])
    assert joined(Text) == said("content")
    assert joined(Reasoning) == said("reasoning", "reasoning_content")
    assert reason == ("max-tokens" if "length" in path.stem else "stop")
    assert all(assembled(pieces_of(data, draw)) == whole for _ in range(50))
