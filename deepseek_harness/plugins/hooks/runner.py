"""Runs the hooks of one event, and reads their exit status and output."""

import json
from typing import NamedTuple

from ...core.agents import Agent
from ...core.permissions import FULL_ACCESS, READ_ONLY
from ...core.world import Exit, World, WorldError
from ...kernel import log
from ...schema import Json, is_object
from .config import Config, Group, Hook

_MODE_NAMES = {READ_ONLY: "plan", FULL_ACCESS: "bypassPermissions"}
_BLOCKING_STATUS = 2


class Outcome(NamedTuple):
    block: str | None = None
    """The reason, if the hook objects."""
    halt: str | None = None
    """The reason, if it wants the whole turn ended."""
    context: str = ""
    decision: str = ""
    arguments: Json | None = None
    unanswered: bool = False
    """It timed out, did not start, or printed broken JSON."""


class Runner:
    def __init__(self, world: World, config: Config) -> None:
        self._world = world
        self._config = config

    async def run(self, agent: Agent, event: str, name: str | None, facts: Json) -> list[Outcome]:
        """The hooks whose matcher fits `name`, one after another."""
        groups: tuple[Group, ...] = getattr(self._config, event)
        hooks = [hook for group in groups if group.matches(name) for hook in group.hooks]
        if not hooks:
            return []
        session, place = agent.session, await self._world.describe(agent)
        given = {
            "session_id": session.id,
            "transcript_path": session.location,
            "cwd": place.workspace,
        }
        given |= {
            "permission_mode": _MODE_NAMES.get(place.mode, "default"),
            "hook_event_name": event,
        }
        data = json.dumps({**given, **facts}, default=str).encode()
        return [await self._run_one(agent, event, hook, data) for hook in hooks]

    async def _run_one(self, agent: Agent, event: str, hook: Hook, data: bytes) -> Outcome:
        record = {"event": event, "command": hook.command}
        agent.session.append("hook/started", record)
        try:
            ended = await self._world.run_hook(
                agent, hook.command, data, timeout=hook.timeout, confined=hook.sandbox
            )
            agent.session.append("hook/ended", {**record, "status": ended.status})
            if ended.timed_out:
                raise ValueError(f"it took more than {hook.timeout:g} s")
            return _read(ended, event, hook)
        except (WorldError, ValueError) as fault:
            log.warning("The %s hook `%s` failed: %s", event, hook.command, fault)
            return Outcome(unanswered=True)


def _read(ended: Exit, event: str, hook: Hook) -> Outcome:
    output, errors = ended.output.lstrip("\ufeff").strip(), ended.errors.strip()
    if ended.status == _BLOCKING_STATUS:
        return Outcome(block=errors or "A hook objected.")
    if ended.status:
        log.warning("The %s hook `%s` exited %d: %s", event, hook.command, ended.status, errors)
        return Outcome()
    if not output.startswith("{"):
        return Outcome(context=output if event in ("SessionStart", "UserPromptSubmit") else "")
    try:
        reply: Json = json.loads(output)
    except ValueError as fault:
        raise ValueError(f"its output is not JSON ({fault})") from None
    if message := reply.get("systemMessage"):
        log.warning("%s", message)
    specific: Json = (
        reply["hookSpecificOutput"] if is_object(reply.get("hookSpecificOutput")) else {}
    )
    decision = str(specific.get("permissionDecision") or reply.get("decision") or "")
    reason = str(
        specific.get("permissionDecisionReason") or reply.get("reason") or "A hook objected."
    )
    halt = str(reply.get("stopReason") or "A hook ended the turn.")
    return Outcome(
        block=reason if decision in ("block", "deny") else None,
        halt=halt if reply.get("continue") is False else None,
        context=str(specific.get("additionalContext") or ""),
        decision="allow" if decision == "approve" else decision,
        arguments=specific["updatedInput"] if is_object(specific.get("updatedInput")) else None,
    )
