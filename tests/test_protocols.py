"""Conformance of both protocols, signatures, switching between them, options and images."""

import pytest
from streams import chat_stream, event, messages_stream
from support import KEY, NO_RETRY, QUICK_RETRY

from deepseek_harness.core.llm import Route
from deepseek_harness.core.messages import Reasoning, Text, ToolCall
from deepseek_harness.testing import DONE, ModelServer, Reply, call, calls, record, refuse, say
from deepseek_harness.testing.conformance import CASES, Subject

PNG = b"\x89PNG\r\n\x1a\n" + bytes(30)
MESSAGES = {"protocol": "anthropic"}


def rows_for(protocol):
    return lambda url: {"model": {"base_url": url, "model": "m", "protocol": protocol}}


OVERLOADED = {"type": "overloaded_error", "message": "Overloaded"}
SUBJECTS = {
    "chat": Subject(rows_for("chat"), chat_stream, record(error=OVERLOADED)),
    "anthropic": Subject(rows_for("anthropic"), messages_stream, event("error", error=OVERLOADED)),
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
@pytest.mark.parametrize("protocol", SUBJECTS)
async def test_conformance(desk, protocol, case):
    await case(SUBJECTS[protocol], desk.home)


def answer(*blocks):
    return Reply(messages_stream(blocks))


GLOB, FINE = ToolCall("t1", "glob", '{"pattern": "*"}'), answer(Text("Fine."))
HIDDEN = {"type": "redacted_thinking", "data": "opaque"}


async def test_signatures_go_back_in_order_and_survive_a_restart(desk):
    options = {"rows": {"model": {**MESSAGES, "api_key": KEY}}, "then": FINE, "session": "s"}
    async with desk.agent(
        answer(Reasoning(""), HIDDEN, Reasoning("So."), GLOB), **options
    ) as scene:
        assert (await scene.ask()).text == "Fine."
    async with desk.agent(**options) as scene:
        await scene.ask()
        [request] = scene.server.requests
    assert request.path == "/v1/messages" and request.headers["x-api-key"] == KEY
    assert request.body["max_tokens"] > 0 and "Verify." in request.body["system"]
    assert [m["role"] for m in request.messages] == ["user", "assistant"] * 2 + ["user"]
    assert request.messages[1]["content"] == [
        {"type": "thinking", "thinking": "", "signature": "signed "},
        HIDDEN,
        {"type": "thinking", "thinking": "So.", "signature": "signed So."},
        {"type": "tool_use", "id": "t1", "name": "glob", "input": {"pattern": "*"}},
    ]
    assert request.messages[2]["content"][0]["tool_use_id"] == "t1"
    assert desk.cli("sessions", "verify", "s").status == 0


async def test_signatures_that_the_server_disowns_are_dropped_for_good(desk):
    stale = refuse(400, "The block is bound to a different conversation.")
    script = answer(Reasoning("So."), GLOB), stale
    async with desk.agent(*script, then=FINE, rows={**NO_RETRY, "model": MESSAGES}) as scene:
        assert (await scene.ask()).text == "Fine."
        await scene.ask()
        signed = [b"signed" in request.raw for request in scene.server.requests]
    assert signed == [False, True, False, False]
    assert desk.cli("sessions", "verify", desk.log().stem).status == 0


async def test_a_session_moves_between_protocols_with_a_valid_history(desk):
    odd = {"index": 0, "id": "functions.glob:0", "function": {"name": "glob", "arguments": '{"pa'}}
    first = Reply([record({"reasoning": "Mine.", "tool_calls": [odd]}, "tool_calls"), DONE])
    with ModelServer(answer(Reasoning("Theirs."), GLOB), then=FINE) as other:
        row = {"plugin": "builtin.models.server", "base_url": other.url, "model": "b", **MESSAGES}
        async with desk.agent(first, rows={"other": row}) as scene:
            for route in ("custom/test", "custom/b", "custom/test"):
                scene.agent.route = Route.parse(route)
                assert (await scene.ask()).ending.kind == "completed"
            back = scene.server.requests[-1]
    [asked], [result] = (message["content"] for message in other.requests[0].messages[1:3])
    assert asked["id"] == result["tool_use_id"] and asked["id"].isidentifier()
    assert asked["input"] == {} and len(back.results) == 2 and b"signed" not in back.raw


@pytest.mark.parametrize(
    ("protocol", "flags", "expected"),
    [
        ("chat", "--thinking off", {"thinking": {"type": "disabled"}, "reasoning_effort": "none"}),
        ("chat", "--effort max", {"reasoning_effort": "max"}),
        ("anthropic", "--thinking off", {"thinking": {"type": "disabled"}}),
        ("anthropic", "--effort low", {"output_config": {"effort": "low"}}),
    ],
)
def test_thinking_and_effort_stay_with_their_session(desk, protocol, flags, expected):
    with ModelServer(then=FINE if protocol == "anthropic" else None) as server:
        for more in (flags, "--continue", ""):
            done = desk.cli("run", "Go.", "--llm-protocol", protocol, *more.split(), server=server)
            assert done.status == 0, done.err
    sent = [{k: r.body[k] for k in expected if k in r.body} for r in server.requests]
    assert sent == [expected, expected, {}]


@pytest.mark.parametrize("sees", [True, False])
@pytest.mark.parametrize("protocol", SUBJECTS)
def test_images_reach_a_model_that_sees_and_others_get_a_note(desk, protocol, sees):
    desk.write("shot.dat", PNG)
    read = ToolCall("t1", "read", '{"file_path": "shot.dat"}')
    script = (
        (answer(read), FINE) if protocol == "anthropic" else (call("read", file_path="shot.dat"),)
    )
    with ModelServer(*script) as server:
        row = f'base_url = "{server.url}"\nmodel = "m"\nprotocol = "{protocol}"'
        patch = desk.patch(f"[model]\n{row}\nimages = {str(sees).lower()}")
        done = desk.cli("run", "Look.", "--attach", "shot.dat", "--patch", patch)
    assert done.status == 0 and not server.refusals, done.err
    body = server.requests[-1].raw.decode()
    assert (body.count("iVBORw0KGgo"), body.count("cannot see images")) == (
        (2, 0) if sees else (0, 2)
    )
    assert "images" not in server.requests[-1].body
    assert desk.cli("sessions", "verify", desk.log().stem).status == 0


@pytest.mark.parametrize(
    "refusal",
    [
        refuse(500, "failed to decode image"),
        refuse(400, "At most 1 image(s) may be provided"),
        refuse(413, ""),
    ],
)
async def test_an_image_that_the_server_refuses_does_not_end_the_session(desk, refusal):
    desk.write("a.png", PNG)
    script = call("read", file_path="a.png"), refusal, say("Blind.")
    async with desk.agent(*script, rows={**NO_RETRY, "model": {"images": True}}) as scene:
        assert (await scene.ask()).text == "Blind."
        assert "refused" in scene.server.requests[-1].results[0]
        assert b"iVBOR" not in scene.server.requests[-1].raw


async def test_images_follow_all_of_their_steps_results_in_every_later_request(desk):
    desk.write("a.png", PNG)
    both = calls(("read", {"file_path": "a.png"}), ("glob", {"pattern": "*"}))
    async with desk.agent(both, both, rows={"model": {"images": True}}) as scene:
        await scene.ask()
        last = scene.server.requests[-1]
    assert [m["role"] for m in last.messages[3:]] == ["assistant", "tool", "tool", "user"] * 2
    rebuilt = desk.cli("sessions", "verify", desk.log().stem, "--step", "1.3")
    assert rebuilt.out.strip().encode() == last.raw


async def test_a_passing_fault_costs_no_image(desk):
    desk.write("a.png", PNG)
    script = call("read", file_path="a.png"), refuse(500, "Loading model qwen-image-vl")
    async with desk.agent(*script, rows={**QUICK_RETRY, "model": {"images": True}}) as scene:
        assert (await scene.ask()).text == "done" and b"iVBOR" in scene.server.requests[-1].raw


def test_an_option_can_be_taken_back_and_one_that_is_refused_is(desk):
    def picky(request):
        unknown = "thinking" in request.body
        return refuse(400, "Unrecognized request argument: thinking") if unknown else say("ok")

    with ModelServer(then=picky) as server:
        first = desk.cli("run", "Go.", "--thinking", "off", "--effort", "low", server=server)
        assert first.out == "ok\n" and "without --thinking" in first.err
        desk.cli("run", "Go.", "--continue", "--effort", "default", server=server)
    assert [r.body.get("reasoning_effort") for r in server.requests] == ["none", "low", None]
