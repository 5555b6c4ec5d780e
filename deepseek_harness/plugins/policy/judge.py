"""Decides, by mode and rules, whether a call is denied, may run, or needs a person."""

import glob
import json
import re

from ...core.errors import ToolError
from ...core.permissions import (
    READ_ONLY,
    WORKSPACE_WRITE,
)
from ...core.tools import Call, Intent
from ...core.world import World
from ...worker.fence import GUARD, HIDE, REFUSALS
from .rules import Rule
from .verdicts import RuleSet, Verdict, deny_if, doubt_if, rule_text


async def judge(call: Call, intent: Intent, rules: RuleSet, world: World | None) -> Verdict:
    """Raises ToolError for a call that is denied."""
    if intent.kind == "other" or world is None:
        subject = json.dumps(call.arguments, ensure_ascii=False, default=str) if any(rules) else ""
        deny_if(rules, lambda rule: True)
        return Verdict(subject, doubt=doubt_if(rules, lambda rule: True))
    if intent.kind == "command":
        plain = not (intent.wants or rules.ask or rules.deny or "git" in intent.subject)
        if plain and "writes" not in (await world.describe(call.agent)).lacks:
            return Verdict(intent.subject)  # the sandbox is all that this one needs
        from .judge_commands import judge_command

        return await judge_command(call, intent, rules, world)
    return await _judge_file(call, intent, rules, world)


async def _judge_file(call: Call, intent: Intent, rules: RuleSet, world: World) -> Verdict:
    if intent.kind == "read" and not (rules.ask or rules.deny):
        return Verdict(intent.subject)
    place, where = await world.describe(call.agent), await world.locate(call.agent, intent.subject)

    def matches(rule: Rule) -> bool:
        paths = {where.path, where.spelled}
        return any(rule.covers(path, place.workspace, anywhere=True) for path in paths)

    deny_if(rules, matches)
    verdict = Verdict(where.path, doubt=doubt_if(rules, matches))
    if intent.kind == "read" or where.access == "write":
        return verdict
    if where.access in (GUARD, HIDE):
        raise ToolError(f"{intent.subject} {REFUSALS[where.access]}. Leave the change to the user.")
    # A rule made for the usual mode must not open a session that is meant to be read-only.
    extra = frozenset([WORKSPACE_WRITE] * (place.mode == READ_ONLY))
    allowed = any(
        rule.covers(where.path, place.workspace, anywhere=False) and all(map(rule.grants, extra))
        for rule in rules.allow
    )
    plain = where.path.isprintable() and not re.search(r"[{}\\]", where.path)
    remember = (rule_text("write", glob.escape(where.path), extra),) * plain
    return verdict._replace(rights=extra | {where.path}, allowed=allowed, remember=remember)
