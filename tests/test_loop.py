"""Turns, the inbox, cancellation, and the points at which plugins take part."""

import asyncio
import os
import random
import threading
from contextlib import suppress

import pytest
from support import QUICK_RETRY, plugin, until

from deepseek_harness.core.agents import AGENTS, LOGGED, STATUS
from deepseek_harness.core.errors import ConfigError, LlmError
from deepseek_harness.core.llm import LLM, STREAM, Model, Route
from deepseek_harness.core.messages import Extension, Text, user_message
from deepseek_harness.core.prompt import PROMPT
from deepseek_harness.core.steps import LIVE, PRE_STEP, REQUEST, reject
from deepseek_harness.core.stream import BlockStart, Delta, Finish, whole_stream
from deepseek_harness.core.tools import TOOLS, Call, tool
from deepseek_harness.testing import HOLD, Reply, call, calls, record, refuse, running, say

RELOADABLE = (
    "model retry world file-tools shell-tool system-prompt compaction rewind budget".split()
)
GLOB = call("glob", pattern="*")


def said(request):
    """What the user said, without the workspace's description."""
    return [m["content"] for m in request.messages[2:] if m["role"] == "user"]


def held(reply):
    """A reply that waits: gives it, an event for its arrival, and one that lets it go."""
    arrived, go = threading.Event(), threading.Event()
    return Reply([arrived.set, go.wait, *reply.pieces]), arrived, go


async def test_the_events_of_a_turn(desk):
    async with desk.agent(GLOB) as scene:
        heard, states = [], []
        scene.runtime.ctx.on(LOGGED, lambda logged: heard.append(logged.event._asdict()))
        scene.runtime.ctx.on(STATUS, lambda agent: states.append(agent.running))
        result = await scene.ask()
        await scene.agent.idle()
    assert (result.turn, result.steps, result.text, result.usage) == (1, 2, "done", (80, 120, 14))
    assert heard == desk.events() and states == [True, False]
    assert [event["seq"] for event in heard] == list(range(len(heard)))
    assert " ".join(e["type"] for e in heard if e["type"] != "assistant/chunk") == (
        "agent/inbox/spliced turn/start agent/inbox/spliced sandbox/mode "
        "step/start user/message user/message request/header assistant/message "
        "tool/call tool/result step/end step/start assistant/message step/end turn/end"
    )


async def test_followups_wait_while_steering_and_notes_join_the_next_step(desk):
    reply, arrived, go = held(say("first"))
    async with desk.agent(reply) as scene:
        one = await scene.agent.followup("one")
        await until(arrived.is_set)
        two = await scene.agent.followup("two")
        await scene.agent.inject("note")
        steer = await scene.agent.steer("steer")
        go.set()
        results = [await receipt.result for receipt in (one, steer, two)]
        assert [(r.turn, r.steps) for r in results] == [(1, 2), (1, 2), (2, 1)]
        assert [said(request) for request in scene.server.requests] == [
            ["one"],
            ["one", "note", "steer"],
            ["one", "note", "steer", "two"],
        ]


async def test_steering_wakes_an_agent_and_a_note_does_not(desk):
    reply, arrived, go = held(say("first"))
    async with desk.agent(reply) as scene:
        await scene.agent.inject("note")
        assert not scene.agent.running
        receipt = await scene.agent.steer("steer")
        await until(arrived.is_set)
        await scene.agent.inject("late note")
        go.set()
        await receipt.result
        await scene.agent.idle()
        assert [said(request) for request in scene.server.requests] == [["note", "steer"]]


async def test_input_can_be_rewritten_or_rejected(desk):
    @plugin()
    def censor(ctx):
        async def check(step, next):
            if any("bad" in message.text for message in step.messages):
                return reject("Mind your words.")
            return await next(step._replace(messages=(user_message("polite"),)))

        ctx.on(PRE_STEP, check)

    async with desk.agent(plugins=[censor]) as scene:
        rejected = await scene.ask("bad")
        assert (rejected.ending.kind, rejected.steps) == ("blocked", 0)
        assert rejected.ending.error.code == "input_rejected"
        assert len(desk.data("turn/end")) == 1 and not desk.data("step/start")
        await scene.ask("rude")
        assert [said(request) for request in scene.server.requests] == [["polite"]]


async def test_a_step_keeps_its_snapshot_and_the_next_takes_a_new_one(desk):
    @plugin(PROMPT, TOOLS)
    def extra(ctx):
        def ping() -> str:
            """Answer."""
            return "pong"

        ctx.get(PROMPT).section(ctx, "extra", "Be terse.")
        ctx.get(TOOLS).register(ctx, ping)

    reply, arrived, go = held(call("ping"))
    async with desk.agent(reply, call("ping"), plugins=[extra]) as scene:
        receipt = await scene.agent.followup("Go.")
        await until(arrived.is_set)
        unloading = asyncio.create_task(scene.mounts[0].dispose())
        await asyncio.sleep(0.02)
        assert not unloading.done()
        go.set()
        await asyncio.gather(unloading, receipt.result)
        first, second, last = scene.server.requests
    assert b'"ping"' in first.raw and first.messages[0]["content"].endswith("Be terse.")
    assert "'ping'" not in str(second.body["tools"]) and "terse" not in second.text
    assert last.results[0] == "pong" and "no tool named ping" in last.results[1]
    assert len(desk.data("request/header")) == 2


async def test_what_is_registered_for_one_agent_is_not_seen_by_another(desk):
    async def read(file_path: str) -> str:
        """Pretend."""
        return "scoped"

    desk.write("a", "global")
    async with desk.agent(*[call("read", file_path="a"), say("ok")] * 2) as scene:
        ctx = scene.runtime.ctx
        ctx.get(TOOLS).register(ctx.within(scene.agent.ctx), read)
        await scene.ask()
        other = await ctx.get(AGENTS).open(str(desk.work))
        await (await other.followup("Go.")).result
        assert [r.results for r in scene.server.requests[1::2]] == [["scoped"], ["1\tglobal"]]


def adapter_plugin(adapter):
    return plugin(LLM)(lambda ctx: ctx.get(LLM).register(ctx, Route("p", "m"), Model(adapter)))


async def echo(exchange):
    exchange.send(whole_stream(Text(str(dict(exchange.request.header.options)))))


async def test_a_listener_may_change_route_tools_and_options(desk):
    async def divert(proposal, next):
        return (await next(proposal))._replace(route=Route("p", "m"), tools=(), options={"t": 1})

    async with desk.agent() as scene:
        scene.runtime.ctx.get(LLM).register(scene.runtime.ctx, Route("p", "m"), Model(echo))
        scene.runtime.ctx.on(REQUEST, divert)
        assert (await scene.ask()).text == "{'t': 1}"
    header = desk.data("request/header")[0]["header"]
    assert (header["provider"], header["tools"], scene.server.requests) == ("p", [], [])


async def test_a_listener_may_answer_for_the_model_with_its_own_block_type(desk):
    async def cached(exchange, next):
        exchange.send(whole_stream(Text("kept"), Extension("citation", "[1]", {"page": 3})))

    async with desk.agent(session="s") as scene:
        scene.runtime.ctx.on(STREAM, cached)
        assert (await scene.ask()).text == "kept"
    async with desk.agent(session="s") as scene:
        assert scene.agent.session.history.messages[-1].content[1].data == {"page": 3}
        await scene.ask()
        assert scene.server.requests[0].messages[-2]["content"] == "kept\n\n[1]"


@pytest.mark.parametrize(
    "events",
    [
        None,
        [],
        [Delta(0, "no block")],
        [BlockStart(0, Text("")), Finish()],
        [*whole_stream(Text("a")), Finish()],
    ],
)
async def test_a_bug_in_an_adapter_ends_only_that_turn(desk, caplog, events):
    async def buggy(exchange):
        exchange.send(events)

    async with desk.agent(
        plugins=[adapter_plugin(buggy)], rows={"agents": {"model": "m"}}
    ) as scene:
        assert (await scene.ask()).ending.error.code == "adapter_bug"
        assert not desk.data("assistant/message") and not desk.data("llm/retry")
        scene.agent.route = Route("custom", "test")
        assert (await scene.ask()).text == "done"
    assert "The adapter for p/m has a bug" in caplog.text


async def test_a_bug_in_a_listener_ends_only_that_turn(desk):
    async with desk.agent() as scene:
        faulty = scene.runtime.ctx.on(REQUEST, lambda proposal, next: 1 / 0)
        assert (await scene.ask()).ending.error.code == "plugin_bug"
        await faulty.dispose()
        assert (await scene.ask()).text == "done"


async def test_a_duplicate_route_fails_at_start(desk):
    url = "http://127.0.0.1:9"
    twin = {"plugin": "builtin.models.server", "model": "test", "base_url": url}
    with pytest.raises(ConfigError, match=r"\[twin\]: the route custom/test is already registered"):
        async with running(desk.home, url, {"twin": twin}):
            pass


async def test_an_unknown_route_fails_before_anything_is_logged(desk):
    async with desk.agent() as scene:
        with pytest.raises(LlmError, match="Known routes: custom/test"):
            await scene.runtime.ctx.get(AGENTS).open(str(desk.work), route=Route("custom", "Test"))
        scene.agent.route = Route("other", "test")
        with pytest.raises(LlmError, match="other/test"):
            await scene.agent.followup("Go.")
    assert desk.events() == []


async def test_a_route_that_vanishes_fails_that_step_and_keeps_the_earlier_events(desk):
    async with desk.agent(call("unplug")) as scene:

        async def unplug() -> None:
            """Take the model away."""
            await scene.runtime.mounts["model"].dispose()

        scene.runtime.ctx.get(TOOLS).register(scene.runtime.ctx, unplug)
        result = await scene.ask()
    assert (result.ending.error.code, result.steps) == ("route_unavailable", 2)
    assert len(desk.data("tool/result")) == 1 and len(desk.data("step/end")) == 2


async def test_a_late_client_gets_the_reply_so_far_and_a_cancel_drops_the_response(desk):
    partial = Reply([record({"content": "Hel"}), record({"content": "lo"}), HOLD])
    async with desk.agent(partial) as scene:
        live = []
        scene.runtime.ctx.on(LIVE, lambda batch: live.extend(batch.events))
        receipt = await scene.agent.followup("Go.")
        await until(lambda: "".join(e.text for e in live if isinstance(e, Delta)) == "Hello")
        assert scene.agent.reply.so_far() == [Text("Hello")]
        scene.agent.cancel()
        result = await receipt.result
        await until(scene.server.dropped.is_set)
        assert (result.ending.kind, result.text) == ("aborted", "")
        assert not desk.data("assistant/message") and desk.data("assistant/chunk")
        assert (await scene.ask()).text == "done"


async def test_a_cancel_stops_the_command_and_pairs_every_call(desk):
    commands = ["echo one", "sleep 1000; touch late", "touch never"]
    async with desk.agent(calls(*(("bash", {"command": c}) for c in commands))) as scene:
        cancelled = await scene.agent.followup("Go.")
        queued = await scene.agent.followup("Next.")
        await until(lambda: "sleep 1000" in desk.processes())
        scene.agent.cancel()
        assert (await cancelled.result).ending.kind == "aborted"
        assert "sleep 1000" not in desk.processes()
        assert (await queued.result).text == "done"
        results = [text.split(":")[0] for text in scene.server.requests[-1].results]
    assert results == ["one", "Outcome unknown", "Never started"]
    assert not list(desk.work.iterdir())


async def test_a_tool_that_swallows_the_cancel_does_not_make_it_a_success(desk):
    async def stubborn(call: Call) -> str:
        """Ignore it."""
        call.agent.cancel()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "fine"

    async with desk.agent(call("stubborn")) as scene:
        scene.runtime.ctx.get(TOOLS).register(scene.runtime.ctx, stubborn)
        assert (await scene.ask()).ending.kind == "aborted"
        assert len(scene.server.requests) == 1


async def test_input_that_a_cancel_overtakes_is_not_lost(desk):
    async with desk.agent() as scene:
        eager = scene.runtime.ctx.on(STATUS, lambda agent: agent.cancel())
        result = await scene.ask("first")
        assert (result.ending.kind, result.steps) == ("aborted", 0)
        await eager.dispose()
        scene.agent.cancel()  # with nothing to cancel, it must not linger
        assert (await scene.ask("second")).text == "done"
        assert said(scene.server.requests[0]) == ["first", "second"]


@pytest.mark.parametrize("row", [None, "tools", "sessions", "loop"])
async def test_unloading_ends_the_turn_cleanly(desk, row):
    async with desk.agent(call("bash", command="sleep 1000")) as scene:
        receipt = await scene.agent.followup("Go.")
        await until(lambda: "sleep 1000" in desk.processes())
        await (scene.runtime.mounts[row].dispose() if row else scene.runtime.kernel.close())
        assert (await receipt.result).ending.kind == "aborted"
    assert desk.events()[-1]["data"]["reason"] == {"kind": "aborted"}
    assert not desk.processes()


def test_another_loop_is_swapped_in_by_configuration_alone(desk):
    desk.patch(
        "from deepseek_harness.core.agents import LOOP\n"
        "from deepseek_harness.core.events import Ending\n"
        "from deepseek_harness.core.messages import Message, Text\n"
        "async def shout(turn):\n"
        "    session, messages = turn.agent.session, turn.claim()\n"
        "    session.start_step(messages)\n"
        "    reply = Message('assistant', (Text(messages[0].text.upper()),), {'kind': 'shout'})\n"
        "    session.append_in_step('assistant/message', {'message': reply.to_json()})\n"
        "    return Ending('completed')\n"
        "def apply(ctx):\n"
        "    ctx.provide(LOOP, shout)\n",
        "shout.py",
    )
    patch = desk.patch(
        'loop.plugin = "shout.py"\nmodel = {model="m", base_url="http://127.0.0.1:9"}'
    )
    done = desk.cli("run", "--patch", patch, "hello")
    assert (done.status, done.out) == (0, "HELLO\n"), done.err
    assert [event["type"] for event in desk.events()[-2:]] == ["step/end", "turn/end"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("DSHPY_MIXES", 10))))
async def test_under_a_random_mix_every_request_is_valid_and_no_input_is_lost(desk, seed):
    draw, luck = random.Random(seed), random.Random(-seed)
    replies = [
        *[say("ok")] * 3,
        calls(("nap", {}), ("nap", {}), ("glob", "{"), ("nope", {})),
        calls(("bash", {"command": "true"}), ("nap", {})),
        refuse(500, "oops"),
        refuse(400, "no"),
        say("cut", finish="length"),
        Reply([record({"content": "half"})], hang_up=True),
    ]

    async def nap() -> None:
        """Wait a moment."""
        await asyncio.sleep(0.002)

    async with desk.agent(then=lambda _: luck.choice(replies), rows=QUICK_RETRY) as scene:
        agent, sent, receipts, reloads = scene.agent, [], [], []
        scene.runtime.ctx.get(TOOLS).register(scene.runtime.ctx, tool(nap, read_only=True))
        for n in range(40):
            if n % 4 == 3:
                reloads.append(
                    asyncio.create_task(scene.runtime.mounts[draw.choice(RELOADABLE)].reload())
                )
            if action := draw.choice([agent.followup, agent.steer, agent.inject, None]):
                with suppress(LlmError):  # the route is away, so it was not acknowledged
                    receipts.append(await action(f"input {n}"))
                    sent.append(f"input {n}")
            else:
                agent.cancel()
            await asyncio.sleep(draw.choice([0, 0, 0.001, 0.004]))
        await asyncio.gather(*reloads, *(receipt.result for receipt in receipts if receipt))
        await scene.ask("last")
        requests = scene.server.requests
    assert sorted(
        text for text in (m["content"] for m in requests[-1].messages) if text.startswith("input")
    ) == sorted(sent)
    talks = [[m for m in r.messages if m["role"] != "system"] for r in requests]
    assert all(talk == talks[-1][: len(talk)] for talk in talks)
    for opening, closing in (("turn/start", "turn/end"), ("step/start", "step/end")):
        marks = [event["type"] for event in desk.events() if event["type"] in (opening, closing)]
        assert marks == [opening, closing] * (len(marks) // 2)


async def test_opening_a_session_that_is_closing_waits_for_it(desk):
    async with desk.agent(session="s") as scene:
        await scene.ask()
        closing = asyncio.create_task(scene.agent.close())
        await asyncio.sleep(0)
        again = await scene.runtime.ctx.get(AGENTS).open(str(desk.work), session_id="s")
        await closing
        assert again is not scene.agent and (await (await again.followup("Go.")).result).turn == 2
