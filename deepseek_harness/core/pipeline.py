"""Takes a reply's tool calls to their results: exactly one each, in call order."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from ..kernel import Entry, describe, log
from ..schema import Json, SchemaError, nearest
from .agents import Agent
from .approvals import Approvals
from .errors import StorageError, ToolError
from .llm import check_not_cancelled
from .messages import Message, Text, ToolCall, parse_arguments
from .tools import EXECUTE, GUARD, POST_EXECUTE, PRE_EXECUTE, Call, Result, Tool, Toolset

MAX_SIDE_BY_SIDE = 10

T = TypeVar("T")
Run = Callable[[], Awaitable[Result]]


async def run_calls(
    agent: Agent, tools: Toolset, approvals: Approvals, calls: Sequence[ToolCall]
) -> None:
    """Neighbouring calls that only read run side by side. Any other runs alone."""

    def only_reads(call: ToolCall) -> bool:
        entry = _find(tools, call.name)
        return bool(entry and entry.value.read_only)

    for together, neighbours in itertools.groupby(calls, only_reads):
        while group := list(itertools.islice(neighbours, MAX_SIDE_BY_SIDE if together else 1)):
            await _run_group(agent, tools, approvals, group)


async def _run_group(
    agent: Agent, tools: Toolset, approvals: Approvals, calls: list[ToolCall]
) -> None:
    admitted = [await _guarded(call.name, _admit(agent, tools, approvals, call)) for call in calls]
    for call in calls:
        data = {"callId": call.id, "name": call.name, "arguments": call.arguments}
        agent.session.append_in_step("tool/call", data)
    if len(calls) == 1:
        _log_result(agent, calls[0], await _outcome(admitted[0]))
        return
    tasks = [asyncio.create_task(_outcome(each)) for each in admitted]
    try:
        for call, task in zip(calls, tasks, strict=True):
            _log_result(agent, call, await asyncio.shield(task))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def _outcome(admitted: Run | Result) -> Result:
    return admitted if isinstance(admitted, Result) else await admitted()


def _find(tools: Toolset, name: str) -> Entry[Tool] | None:
    if name in tools:
        return tools[name]
    alike = [entry for known, entry in tools.items() if known.lower() == name.strip().lower()]
    return alike[0] if len(alike) == 1 else None


async def _admit(agent: Agent, tools: Toolset, approvals: Approvals, asked: ToolCall) -> Run:
    """Check the call and ask the guards, then for approval. Raises ToolError if it must not run."""
    if not (entry := _find(tools, asked.name)):
        raise ToolError(f"There is no tool named {asked.name[:100]}. {nearest(asked.name, tools)}")
    call = Call(agent, asked.id, entry.value.spec.name, _arguments(entry.value, asked.arguments))
    call = await agent.ctx.waterfall(PRE_EXECUTE, call, _unchanged)
    if (denial := await agent.ctx.serial(GUARD, call)) is not None:
        raise ToolError(f"Denied: {denial}")
    rights = await approvals.admit(call, entry.value.intent(call))
    return partial(_execute, entry, call._replace(rights=rights))


def _arguments(tool: Tool, raw: str) -> Json:
    try:
        return tool.check(parse_arguments(raw))
    except SchemaError as fault:
        problem = f"Wrong arguments: {fault}"
    except ValueError as fault:
        problem = f"The arguments are not one valid JSON object: {fault}. You sent: {raw[:300]}"
    required = tool.spec.parameters.get("required", ())
    names = [n if n in required else f"{n}?" for n in tool.spec.parameters.get("properties", ())]
    raise ToolError(f"{problem}\nNothing ran. Call again as {tool.spec.name}({', '.join(names)}).")


async def _execute(entry: Entry[Tool], call: Call) -> Result:
    tool, ctx = entry.value, call.agent.ctx

    async def run(call: Call) -> Result:
        deadline = asyncio.timeout(tool.timeout)
        try:
            async with deadline:
                with entry.work:
                    return await tool.run(call)
        except TimeoutError:
            if not deadline.expired():
                raise
            limit = f"{call.name} did not finish within {tool.timeout:g} s"
            raise ToolError(f"{limit}. Check its effects before a retry.") from None

    async def keep(outcome: tuple[Call, Result]) -> Result:
        return outcome[1]

    if not tool.read_only:
        await call.agent.session.sync()  # after a crash, the log must show that this may have run
    result = await _guarded(call.name, ctx.waterfall(EXECUTE, call, run))
    return await _guarded(call.name, ctx.waterfall(POST_EXECUTE, (call, result), keep))


async def _guarded(name: str, stage: Awaitable[T]) -> T | Result:
    """Whatever goes wrong in a stage becomes a result that the model can act on."""
    try:
        return await stage
    except ToolError as error:
        return Result(str(error), is_error=True)
    except StorageError:
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        log.debug("The tool %s raised", name, exc_info=True)
        advice = "Check the arguments, or try another way."
        return Result(f"{name} failed with {describe(error)}\n{advice}", is_error=True)
    finally:
        check_not_cancelled()


async def _unchanged(value: T) -> T:
    return value


def _log_result(agent: Agent, call: ToolCall, result: Result) -> None:
    try:
        blocks = result.blocks if any(b != Text("") for b in result.blocks) else (Text("(empty)"),)
        source = {"kind": "tool", "callId": call.id}
        facts: Json = {"call_id": call.id, "is_error": result.is_error, "meta": result.meta}
        agent.session.add_result(Message("tool", blocks, source, **facts))
    except (TypeError, ValueError, AttributeError) as fault:
        problem = f"{json.dumps(call.name)} ran, but its result cannot be stored: {describe(fault)}"
        _log_result(agent, call, Result(problem, is_error=True))
