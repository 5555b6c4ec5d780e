"""Limits on a turn, and models that go round in circles."""

import itertools

import pytest
from support import bash, plugin, until

from deepseek_harness.core.agents import AGENTS
from deepseek_harness.core.tools import TOOLS, Call
from deepseek_harness.testing import DONE, ModelServer, Reply, call, calls, record, say


def busy(request):
    return call("glob", pattern=str(len(request.messages)))


PRICE = {"model": {"price": {"input": 1000, "cached": 0, "output": 10_000}}}  # 0.11 a step


@pytest.mark.parametrize(
    ("budget", "steps", "code", "named"),
    [
        ({"steps": 3}, 3, "maximum_steps", "3 steps"),
        ({"tokens": 200}, 2, "budget_exhausted", "200 tokens"),
        ({"cost": 0.4}, 4, "budget_exhausted", "cost of 0.4"),
    ],
)
async def test_a_budget_ends_the_turn_ready_to_continue(desk, budget, steps, code, named):
    async with desk.agent(then=busy, rows={"budget": budget, **PRICE}) as scene:
        first, second = await scene.ask(), await scene.ask()
    assert (first.steps, second.steps, first.ending.kind) == (steps, steps, "blocked")
    assert first.ending.error.code == code and named in first.ending.error.message


async def test_time_ends_a_turn_in_the_middle_of_a_command(desk):
    async with desk.agent(bash("sleep 1000"), rows={"budget": {"seconds": 1}}) as scene:
        ending = (await scene.ask()).ending
        assert "sleep 1000" not in desk.processes()
    assert ending.error.code == "budget_exhausted" and "1 seconds" in ending.error.message


async def test_a_budget_is_never_off_in_silence(desk):
    async with desk.agent(rows={"budget": {"cost": 1}}) as scene:
        assert "has no price" in (await scene.ask()).ending.error.message
    fragment = {"index": 0, "id": "1", "function": {"name": "glob", "arguments": "{}"}}
    unmetered = Reply([record({"tool_calls": [fragment]}, "tool_calls"), DONE])
    async with desk.agent(then=unmetered, rows={"budget": {"tokens": 2000}}) as scene:
        assert "2,000 tokens" in (await scene.ask()).ending.error.message


async def test_steering_that_a_budget_stops_is_kept(desk):
    async with desk.agent(
        bash("until [ -e go ]; do sleep 0.01; done"), rows={"budget": {"steps": 1}}
    ) as scene:
        receipt = await scene.agent.followup("Go.")
        await until(lambda: scene.server.requests)
        await scene.agent.steer("precious")
        desk.write("go")
        await receipt.result
        await scene.agent.idle()
        await scene.ask()
        assert len(scene.server.requests) == 2 and "precious" in scene.server.requests[1].text


async def test_children_spend_their_parents_budget(desk):
    @plugin(AGENTS, TOOLS)
    def delegating(ctx):
        async def delegate(call: Call) -> int:
            child = await ctx.get(AGENTS).open(call.agent.workspace, parent=call.agent)
            return (await (await child.followup("Go.")).result).steps

        ctx.get(TOOLS).register(ctx, delegate)

    options = {"then": busy, "plugins": [delegating], "rows": {"budget": {"steps": 5}}}
    async with desk.agent(call("delegate"), **options) as scene:
        result = await scene.ask()
        assert scene.agent.session.history.messages[-1].text == "4"
    assert (result.steps, result.ending.error.code) == (1, "maximum_steps")


def test_max_steps_exits_1(desk):
    with ModelServer(then=busy) as server:
        done = desk.cli("run", "Go.", "--max-steps", 2, server=server)
    assert (done.status, done.out, len(server.requests)) == (1, "", 2) and "2 steps" in done.err


async def test_the_default_is_a_thousand_steps(desk):
    replies = [{"tool": "nope", "arguments": {"n": n}} for n in range(1001)]
    script = {"plugin": "builtin.models.scripted", "replies": replies}
    async with desk.agent(rows={"script": script, "agents": {"provider": "scripted"}}) as scene:
        result = await scene.ask()
    assert (result.steps, result.ending.error.code) == (1000, "maximum_steps")


@pytest.mark.parametrize("length", [1, 2, 7, 15])
async def test_a_cycle_is_warned_and_then_stopped(desk, length):
    counter = itertools.count()

    def cycle(_):
        n = next(counter)
        noise = "at 0x7f000$((RANDOM % 9000 + 1000)) in 0.$((RANDOM % 90 + 10)) s"
        command = f"seq {20_000 * (length == 2)}; echo {n % length} failed {noise}"
        arguments = {"command": command, "description": str(n)}
        return calls(("bash", arguments), ("glob", {"pattern": "*"}))

    async with desk.agent(then=cycle) as scene:
        result = await scene.ask()
        assert "You are repeating" in scene.server.requests[-2].text
    assert result.ending.error.code == "going_in_circles" and result.steps <= 30


async def test_the_same_call_with_new_results_or_between_new_work_is_no_circle(desk):
    script = [bash("echo >> a; wc -l a")] * 15
    script += [move for n in range(15) for move in (bash("true"), bash(f"echo {n}"))]
    async with desk.agent(*script) as scene:
        assert (await scene.ask()).text == "done"
        assert "repeating" not in scene.server.requests[-1].text


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
@pytest.mark.parametrize("relapses", [False, True])
async def test_one_phrase_without_end_is_warned_and_then_stopped(desk, field, relapses):
    endless = Reply(itertools.repeat(record({field: "Wait, let me check that again. "}) * 50))
    async with desk.agent(*[endless] * (1 + relapses)) as scene:
        result = await scene.ask()
        assert "one phrase" in scene.server.requests[1].text
    assert result.ending.kind == ("error" if relapses else "completed")
    assert "let me check" not in str(desk.data("assistant/message"))


async def test_a_long_regular_answer_is_no_circle(desk):
    async with desk.agent(say(*(f"| row {n} | same | same |\n" for n in range(3000)))) as scene:
        assert (await scene.ask()).ending.kind == "completed"
