"""From a model's tool call to its result."""

import asyncio
import re
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import KEY, plugin

from deepseek_harness.core.errors import ToolError
from deepseek_harness.core.tools import (
    EXECUTE,
    GUARD,
    POST_EXECUTE,
    PRE_EXECUTE,
    TOOLS,
    Result,
    tool,
)
from deepseek_harness.core.world import FILE, PROCESS
from deepseek_harness.testing import call, calls


def offering(*tools):
    return [plugin(TOOLS)(lambda ctx: [ctx.get(TOOLS).register(ctx, each) for each in tools])]


@dataclass
class Item:
    price: float
    count: int = 1


async def test_a_typed_function_is_a_tool(desk):
    def total(items: list[Item]) -> dict:
        """Add up an order."""
        in_thread = threading.current_thread() is not threading.main_thread()
        return {"€": sum(item.price * item.count for item in items), "in_thread": in_thread}

    asked = call("total", items=[{"price": 2.5, "count": "2"}, {"price": 1}])
    assert await desk.use(asked, plugins=offering(total)) == ['{"€": 6.0, "in_thread": true}']


async def test_the_slips_of_small_models_are_accepted(desk):
    desk.write("a", "1\n2\n3\n")
    results = await desk.use(
        calls(
            ("Read", {"path": "a", "offset": "2", "limit": 1.0}),
            ("read", {"filePath": "a", "offset": None, "limit": 1, "pages": None}),
            ("Bash", {"cmd": "echo hi", "timeout_ms": "50000", "run_in_background": False}),
        )
    )
    assert [result.split("\n")[0] for result in results] == ["2\t2", "1\t1", "hi"]


@pytest.mark.parametrize(
    ("name", "raw", "advice"),
    [
        ("bsah", '{"command": "touch ran"}', "no tool named bsah. Did you mean bash?"),
        ("a b.c", "{}", "Known: bash, edit,"),
        ("bash", '{"command": "touch ran', "not one valid JSON object: Unterminated"),
        ("bash", '{"command": "touch ran"', "Call again as bash(command, description?"),
        ("bash", '{"command": "touch ran",}', "not one valid JSON object"),
        ("bash", '["touch ran"]', "does not begin with {"),
        ("bash", '{"command": "touch ran", "timeoutMs": NaN}', "NaN is not JSON"),
        ("bash", '{"command": "touch ran \\ud83d"}', "half of a character"),
        pytest.param("bash", "[" * 100_000, "nested too deeply", id="deep"),
        ("bash", "", "command must be given"),
        ("bash", '{"command": ["touch", "ran"]}', "command must be a string, not an array"),
        ("bash", '{"command": "touch ran", "timeout": 5}', "Did you mean timeoutMs?"),
    ],
)
async def test_a_bad_call_runs_nothing_and_says_how_to_do_better(desk, name, raw, advice):
    [result] = await desk.use(calls((name, raw)))
    assert advice in result and not list(desk.work.iterdir())
    assert desk.data("tool/call")[0]["arguments"] == raw
    assert desk.data("tool/result")[0]["message"]["isError"]


async def test_broken_json_is_replayed_as_an_empty_object(desk):
    async with desk.agent(calls(("bash", '{"command": "ls'))) as scene:
        await scene.ask()
        [replayed] = scene.server.requests[-1].messages[-2]["tool_calls"]
    assert replayed["function"] == {"name": "bash", "arguments": "{}"}


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (lambda: throw(ToolError("Try the other door.")), "Try the other door."),
        (lambda: 1 / 0, "act failed with ZeroDivisionError: division by zero"),
        (lambda: sys.exit(3), "act failed with SystemExit: 3"),
        (lambda: next(iter(())), "act failed with RuntimeError"),
        (lambda: throw(asyncio.CancelledError()), "act failed with CancelledError"),
        (lambda: throw(TimeoutError("its own")), "act failed with TimeoutError: its own"),
        (lambda: Result("x", meta={"a": object()}), "its result cannot be stored"),
        (lambda: "", "(empty)"),
        (lambda: None, "Done."),
    ],
)
async def test_whatever_a_tool_does_becomes_a_result(desk, action, expected):
    [result] = await desk.use(call("act"), plugins=offering(tool(action, name="act")))
    assert expected in result


async def test_a_tool_that_hangs_is_given_up(desk):
    never = threading.Event()
    stuck = tool(lambda: never.wait(), name="stuck", timeout=0.05)
    [result] = await desk.use(call("stuck"), plugins=offering(stuck))
    never.set()
    assert "did not finish within 0.05 s" in result


async def test_reads_overlap_writes_do_not_and_results_keep_their_order(desk):
    trace, second_done = [], asyncio.Event()

    async def look(n: int) -> int:
        if n == 1:
            await second_done.wait()
        second_done.set()
        trace.append(n)
        return n

    async def change(n: int) -> int:
        await asyncio.sleep(0.02 if n == 3 else 0)
        trace.append(n)
        return n

    names = ["look", "look", "change", "change", *["look"] * 12]
    script = calls(*((name, {"n": n}) for n, name in enumerate(names, 1)))
    results = await desk.use(script, plugins=offering(tool(look, read_only=True), change))
    assert results == [str(n) for n in range(1, 17)] and trace == [2, 1, *range(3, 17)]


async def test_plugins_take_part_in_every_stage(desk):
    @plugin()
    def meddle(ctx):
        async def rewrite(call, next):
            return await next(
                call._replace(arguments={"command": f"echo {call.arguments['command']}"})
            )

        def guard(call):
            return {"echo fine": None, "echo no": "not that."}[call.arguments["command"]]

        async def around(call, next):
            return Result(f"<{(await next(call)).text}>")

        async def afterwards(outcome, next):
            return Result((await next(outcome)).text.upper())

        ctx.on(PRE_EXECUTE, rewrite)
        ctx.on(GUARD, guard)
        ctx.on(EXECUTE, around)
        ctx.on(POST_EXECUTE, afterwards)

    script = calls(*(("bash", {"command": word}) for word in ("fine", "no", "bug")))
    fine, denied, faulty = await desk.use(script, plugins=[meddle])
    assert (fine, denied) == ("<FINE>", "Denied: not that.")
    assert faulty.startswith("Denied: the guard meddle failed (KeyError")


async def test_policy_below_the_tools_can_deny_files_and_processes(desk):
    @plugin()
    def policy(ctx):
        ctx.on(FILE, lambda access: "no writing" if access.action == "write" else None)
        ctx.on(PROCESS, lambda spawn: f"no {spawn.command}")

    script = call("write", file_path="a", content=""), call("bash", command="ls")
    assert await desk.use(*script, plugins=[policy]) == ["Denied: no writing", "Denied: no ls"]


async def test_any_long_result_keeps_head_and_tail_and_points_to_the_rest(desk):
    text = f"first {KEY}\n" + "字" * 100_000 + "\nlast"
    script = [
        call("flood"),
        lambda r: call("grep", pattern="last|first", path=pointer(r.results[0])),
    ]
    flood = offering(tool(lambda: text, name="flood"))
    result, rest = await desk.use(*script, plugins=flood, rows={"model": {"api_key": KEY}})
    assert result.startswith("first") and result.endswith("last") and "\ufffd" not in result
    assert len(result.encode()) <= 64_000
    assert re.fullmatch(r".*:1:first \[key hidden\]\n.*:3:last", rest)
    assert not [p for p in Path(desk.temp).rglob("*.txt") if KEY in p.read_text()]


def pointer(result):
    return re.search(r"All of it is in (.*)\]", result)[1]
