"""What the chat/completions adapter sends, and what it makes of each kind of stream."""

from itertools import pairwise

import pytest
from support import NO_RETRY, QUICK_RETRY

from deepseek_harness.core.stream import Usage
from deepseek_harness.core.tools import TOOLS
from deepseek_harness.plugins.models.server.reading import DEVIATIONS
from deepseek_harness.testing import DONE, HOLD, Reply, call, record, say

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
    "content came after": Reply([HELLO, STOP, HELLO, DONE]),
    "came after the finish": Reply([HELLO, STOP, TOUCH, DONE]),
    "more than one choice": Reply([HELLO.replace(b'"index": 0', b'"index": 1'), STOP, DONE]),
    "has no name": Reply([part(0, "1", "", "{}"), CALLED, DONE]),
    "holds none": Reply([HELLO, CALLED, DONE]),
    "not JSON": Reply([HELLO, b"data: {oops\n\n", STOP, DONE]),
    "not one JSON value": Reply([b"data: {},{}\n\n", HELLO, STOP, DONE]),
    "unexpected shape": Reply([b"data: [1]\n\n", HELLO, STOP, DONE]),
    "an unexpected shape": Reply([record({"content": 5}), STOP, DONE]),
    "text/plain, not an event stream: Hi": Reply([b"Hi"], headers={"Content-Type": "text/plain"}),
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


NO_CHOICE = b'data: {"id": "", "choices": []}\n\n'
GLOB = part(0, "1", "glob", '{"pattern":"a"}')
DEVIANTS = {
    "no_choices": ([NO_CHOICE, GLOB, CALLED, DONE], 1),
    "no_delta": ([GLOB, b'data: {"choices": [{"finish_reason": "tool_calls"}]}\n\n', DONE], 1),
    "blank_fields": (
        [part(0, "1", "glob", '{"pattern":'), part(0, "", "", '"a"}'), CALLED, DONE],
        1,
    ),
    "no_id": ([part(0, None, "glob", '{"pattern":"a"}'), CALLED, DONE], 1),
    "odd_index": ([GLOB, part(0, "2", "glob", '{"pattern":"b"}'), CALLED, DONE], 2),
    "stop_with_calls": ([GLOB, STOP, DONE], 1),
    "no_arguments": ([part(0, "1", "glob", ""), CALLED, DONE], 1),
    "bad_arguments": ([part(0, "1", "glob", '{"pat'), CALLED, DONE], 1),
    "second_finish": ([GLOB, CALLED, STOP, DONE], 1),
    "blank_finish": ([GLOB, record({}, ""), CALLED, DONE], 1),
    "no_end_mark": ([GLOB, CALLED], 1),
    "inline_thinking": ([record({"content": "<think>So.</think>"}), GLOB, CALLED, DONE], 1),
}


@pytest.mark.parametrize("name", DEVIATIONS)
async def test_each_deviation_is_tolerated_unless_strict(desk, name):
    pieces, count = DEVIANTS[name]
    assert len(await desk.use(Reply(pieces), rows=NO_RETRY)) == count
    clean = Reply([GLOB, CALLED, DONE])
    async with desk.agent(
        clean, Reply(pieces), rows={**NO_RETRY, "model": {"strict": True}}
    ) as scene:
        result = await scene.ask()
    assert (result.steps, result.ending.error.code) == (2, "provider_protocol")
    assert DEVIATIONS[name] in result.ending.error.message


async def test_reasoning_in_tags_is_not_the_answer(desk):
    reply = Reply([record({"content": "<think>So.</th"}), record({"content": "ink>\nYes."}), STOP])
    async with desk.agent(reply) as scene:
        assert (await scene.ask()).text == "Yes."
        await scene.ask()
        assert scene.server.requests[-1].messages[-2]["reasoning_content"] == "So."


async def test_a_missing_finish_is_inferred_only_on_request_and_only_after_the_end_mark(desk):
    rows = {**NO_RETRY, "model": {"infer_finish": True}}
    async with desk.agent(Reply([HELLO, DONE]), Reply([HELLO]), rows=rows) as scene:
        assert (await scene.ask()).text == "hello"
        assert (await scene.ask()).ending.error.code == "provider_protocol"


@pytest.mark.parametrize(
    ("reason", "retried"),
    [
        ("insufficient_system_resource", True),
        ("aborted", True),
        ("abort", True),
        ("error", True),
        ("server_interrupted", True),
        ("repetition", False),
        ("new", False),
    ],
)
async def test_another_finish_reason_is_no_success_even_after_a_good_one(desk, reason, retried):
    async with desk.agent(Reply([HELLO, STOP, record({}, reason), DONE]), rows=NO_RETRY) as scene:
        failure = (await scene.ask()).ending.error
    assert (failure.code, failure.retryable) == ("provider_stopped", retried)


async def test_an_id_that_every_reply_repeats_is_made_unique(desk):
    async with desk.agent(*[Reply([GLOB, CALLED, DONE])] * 3) as scene:
        await scene.ask()
        messages = scene.server.requests[-1].messages
    ids = [message["tool_call_id"] for message in messages if message["role"] == "tool"]
    assert ids[0] == "1" and len(set(ids)) == 3


@pytest.mark.parametrize(
    "markup",
    [
        '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="bash">touch ran',
        '<｜DSML｜ calls>\n<｜DSML｜ invoke name="bash">touch ran',
        "<｜｜DSML｜｜tool_calls>touch ran",
        "<｜tool▁calls▁begin｜>bash touch ran",
        '<tool_call>\n{"name": "bash", "arguments": {"command": "touch ran"}}</tool_call>',
        "<tool_call>\n<function=bash>touch ran",
        '[TOOL_CALLS]bash{"command": "touch ran"}',
        '{"name": "bash", "arguments": {"command": "touch ran"}}',
        'I will.\n<tools>{"name": "bash", "arguments": {"command": "touch ran"}}</tools>',
        '```json\n{"name": "bash", "arguments": {"command": "touch ran"}}\n```',
    ],
)
async def test_leaked_markup_is_retried_then_reported_and_never_run(desk, markup):
    async with desk.agent(say(*markup), rows=QUICK_RETRY) as scene:
        assert (await scene.ask()).text == "done"
        scene.server.script += [say(markup)] * 10
        result = await scene.ask()
    assert (result.text, result.ending.error.code) == ("", "tool_markup")
    assert not (desk.work / "ran").exists() and not desk.data("tool/call")


async def test_markup_is_cut_from_beside_real_calls_and_stays_where_it_is_quoted(desk):
    quoted = 'It writes `<｜DSML｜tool_calls>`, or\n```\n<tool_call>{"name": "x"}\n```'
    beside = Reply([record({"content": "Looking.<｜DSML｜tool_calls>"}), GLOB, CALLED, DONE])
    async with desk.agent(beside, say(quoted), rows=NO_RETRY) as scene:
        assert (await scene.ask()).text == quoted
        assert scene.server.requests[-1].messages[-2]["content"] == "Looking."


@pytest.mark.parametrize(
    "answer",
    [
        'In BPEL:\n\n    <invoke name="bash">',
        'Write <invoke name="charge"> there.',
        '~~~xml\n<invoke name="bash">\n~~~',
        '````\n```\n<tool_call>{"name": "bash"}\n```\n````',
        'Like ``<tool_call>{"name": `x`}``.',
        "The log line [TOOL_CALLS] count=3 comes from agent.py.",
        'It sends {"name": "charge", "arguments": {}}.',
        'A call is:\n```json\n{"name": "bash", "arguments": {}}\n```',
    ],
)
async def test_an_answer_that_only_speaks_of_markup_stands(desk, answer):
    async with desk.agent(say(answer), rows=NO_RETRY) as scene:
        assert (await scene.ask()).text == answer


async def test_deepseeks_own_stream_shape(desk):
    usage = {"prompt_tokens": 10, "prompt_cache_hit_tokens": 8, "completion_tokens": 3}
    pieces = [
        b": keep-alive\n\n",
        record({"role": "assistant", "content": None, "reasoning_content": ""}, usage=None),
        record({"content": None, "reasoning_content": "So."}, usage=None),
        record({"content": "Yes.", "reasoning_content": None}, usage=None),
        record({"content": ""}, "stop", usage=usage),
        DONE,
    ]
    async with desk.agent(Reply(pieces), rows={**NO_RETRY, "model": {"strict": True}}) as scene:
        result = await scene.ask()
    assert (result.text, result.usage) == ("Yes.", Usage(input=2, cached=8, output=3))


async def test_each_request_extends_the_one_before_so_that_the_cache_hits(desk):
    async with desk.agent(
        call("glob", pattern="*"), say("One."), call("glob", pattern="a")
    ) as scene:
        await scene.ask()
        await scene.ask()
        bodies = [request.raw for request in scene.server.requests]
    assert len(bodies) == 4 and all(b.startswith(a[:-2]) for a, b in pairwise(bodies))
