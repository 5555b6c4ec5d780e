"""What the hooks are told at each point, and what their outcomes do."""

import os
from weakref import WeakKeyDictionary

from ...core.agents import Agent
from ...core.errors import ToolError
from ...core.events import Ending
from ...core.messages import Text, user_message
from ...core.steps import Step, reject
from ...core.tools import Call, Result, Tools
from ...kernel import Next
from ...schema import Json, SchemaError
from .runner import Outcome, Runner

MAX_STOP_BLOCKS = 8
HALTED = "stopped_by_hook"
_CORE_TOOLS = ("bash", "edit", "glob", "grep", "read", "write")


class Points:
    def __init__(self, runner: Runner, tools: Tools) -> None:
        self._runner = runner
        self._tools = tools
        self._stop_blocks = WeakKeyDictionary[Agent, int]()  # of this turn, for started agents
        self._halts = WeakKeyDictionary[Agent, str]()

    async def before_step(self, step: Step, next: Next[Step, Step | Ending]) -> Step | Ending:
        agent, outcomes = step.agent, list[Outcome]()
        if (halt := self._halts.pop(agent, None)) and step.number > 1:
            return reject(halt, HALTED)
        if agent not in self._stop_blocks:
            source = "resume" if agent.session.history.messages else "startup"
            started = await self._runner.run(agent, "SessionStart", source, {"source": source})
            outcomes += (outcome._replace(block=None) for outcome in started)
        if step.number == 1 or agent not in self._stop_blocks:
            self._stop_blocks[agent] = 0
        for prompt in (
            message.text for message in step.messages if message.source["kind"] == "user"
        ):
            outcomes += await self._runner.run(agent, "UserPromptSubmit", None, {"prompt": prompt})
        if objections := [
            each.halt or each.block or "" for each in outcomes if each.halt or each.block
        ]:
            return reject(objections[0])
        notes = (user_message(each.context, "hook") for each in outcomes if each.context)
        return await next(step._replace(messages=(*notes, *step.messages)))

    async def before_tool(self, call: Call, next: Next[Call, Call]) -> Call:
        call = await next(call)
        for outcome in await self._run(call.agent, "PreToolUse", call.name, _facts(call)):
            if outcome.block or outcome.halt or outcome.unanswered:
                reason = outcome.block or outcome.halt or "it failed to answer."
                raise ToolError(f"Denied by a hook: {reason}")
            if outcome.arguments is not None:
                call = self._with_arguments(call, outcome.arguments)
            if outcome.decision in ("allow", "ask") and call.advice != "ask":
                call = call._replace(advice=outcome.decision)
            if outcome.context:
                await call.agent.inject(user_message(outcome.context, "hook"))
        return call

    async def after_tool(
        self, ran: tuple[Call, Result], next: Next[tuple[Call, Result], Result]
    ) -> Result:
        call, result = ran[0], await next(ran)
        facts = _facts(call)
        response = {"success": not result.is_error, "output": result.text, "stdout": result.text}
        response |= {"stderr": "", "filePath": facts["tool_input"].get("file_path")}
        outcomes = await self._run(
            call.agent, "PostToolUse", call.name, facts | {"tool_response": response}
        )
        remarks = [remark for each in outcomes for remark in (each.block, each.context) if remark]
        added = [Text(f"\n[From a hook: {remark}]") for remark in remarks]
        return result._replace(content=(*result.blocks, *added))

    async def at_stop(self, agent: Agent) -> None:
        blocks, answer = self._stop_blocks.get(agent, 0), agent.session.history.answer
        facts = {"stop_hook_active": blocks > 0, "last_assistant_message": answer}
        outcomes = await self._runner.run(agent, "Stop", None, facts)
        reasons = [each.block for each in outcomes if each.block]
        if not reasons or any(each.halt for each in outcomes):
            return
        if blocks >= MAX_STOP_BLOCKS:
            agent.cancel(reject(f"A Stop hook still objects: {reasons[0]}", HALTED))
        else:
            self._stop_blocks[agent] = blocks + 1
            await agent.steer(user_message("\n".join(reasons), "hook"))

    async def _run(self, agent: Agent, event: str, name: str, facts: Json) -> list[Outcome]:
        """A hook around a tool ends the turn only once the step's calls have their results."""
        outcomes = await self._runner.run(agent, event, name, facts)
        if halt := next((each.halt for each in outcomes if each.halt), None):
            self._halts[agent] = halt
        return outcomes

    def _with_arguments(self, call: Call, arguments: Json) -> Call:
        tool = self._tools.snapshot(call.agent.ctx)[call.name].value
        try:
            return call._replace(arguments=tool.check(arguments))
        except SchemaError as fault:
            raise ToolError(f"Denied: a hook rewrote the arguments wrongly: {fault}") from None


def _facts(call: Call) -> Json:
    """With Claude Code's tool names and absolute paths, which existing scripts expect."""
    arguments = dict(call.arguments)
    if isinstance(path := arguments.get("file_path"), str):
        arguments["file_path"] = os.path.join(call.agent.workspace, os.path.expanduser(path))
    name = call.name.capitalize() if call.name in _CORE_TOOLS else call.name
    return {"tool_name": name, "tool_input": arguments, "tool_use_id": call.id}
