"""Provides `approvals`: applies the rules, asks a person where they do not settle it, and logs."""

import os
from dataclasses import dataclass

from ...core.agents import Agent
from ...core.approvals import APPROVALS, ASK, Answer, Question
from ...core.errors import ToolError
from ...core.home import HOME, make_private, workspace_key
from ...core.messages import new_id
from ...core.permissions import FULL_ACCESS, GIT, NETWORK, UNCONFINED, WORKSPACE_WRITE, Rights
from ...core.policy import POLICY
from ...core.tools import Call, Intent
from ...core.world import WORLD
from ...kernel import Context, log
from ...worker.text import plain_text
from .judge import judge
from .rules import Rule
from .verdicts import RuleSet, Verdict

inject = (HOME, POLICY)

_NEEDS = {
    GIT: "write to .git",
    NETWORK: "use the network",
    UNCONFINED: "run unconfined, as this machine cannot confine it",
    WORKSPACE_WRITE: "write in a read-only session",
    FULL_ACCESS: "run outside the sandbox, with all your rights",
}


@dataclass
class Config:
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.rules = RuleSet(
            *([*map(Rule.parse, each)] for each in (self.allow, self.ask, self.deny))
        )


def apply(ctx: Context, config: Config) -> None:
    ctx.provide(APPROVALS, RuleApprovals(ctx, config.rules))


class StoredRules:
    """The answers "always": one file for each workspace, with a rule on each line."""

    def __init__(self, home: str) -> None:
        self._folder = os.path.join(home, "rules")

    def read(self, workspace: str) -> list[Rule]:
        try:
            with open(path := self._path(workspace), "rb") as file:
                lines = plain_text(file.read()).split("\n")
        except FileNotFoundError:
            return []
        rules: list[Rule] = []
        for number, line in enumerate(lines, 1):
            try:
                rules += [Rule.parse(line)] if line.strip()[:1] not in ("", "#") else []
            except ValueError as fault:
                log.warning("%s, line %d is skipped: %s", path, number, fault)
        return rules

    def add(self, workspace: str, rules: tuple[str, ...]) -> None:
        make_private(self._folder)
        with open(
            self._path(workspace), "ab"
        ) as file:  # an editor may have left the last line open
            file.write("".join(f"\n{rule}" for rule in rules).encode())

    def _path(self, workspace: str) -> str:
        return os.path.join(self._folder, f"{workspace_key(workspace)}.txt")


class RuleApprovals:
    def __init__(self, ctx: Context, rules: RuleSet) -> None:
        self._ctx = ctx
        self._rules = rules
        self._stored = StoredRules(ctx.get(HOME))

    def unreadable(self, agent: Agent) -> list[str]:
        rules = [
            r for r in (*self._rules.ask, *self._rules.deny) if r.pattern and r.is_about("", "read")
        ]
        return [pattern for rule in rules for pattern in rule.path_patterns(agent.workspace)]

    async def admit(self, call: Call, intent: Intent) -> Rights:
        verdict = await self._judge(call, intent, [])
        if verdict.rights and not verdict.allowed:  # only now is the file worth reading
            verdict = await self._judge(call, intent, self._stored.read(call.agent.workspace))
        if call.advice == "ask":
            verdict = verdict._replace(doubt=verdict.doubt or "a hook asks")
        if barred := sorted(r for r in verdict.rights if not self._ctx.get(POLICY).grants(r)):
            raise ToolError(f"Denied: the administrator lets nothing {_needs(barred)}.")
        if verdict.doubt or verdict.rights:
            await self._settle(call, intent, verdict)
        return verdict.rights

    async def _judge(self, call: Call, intent: Intent, stored: list[Rule]) -> Verdict:
        advised = [Rule.parse(call.name)] * (call.advice == "allow")
        rules = self._rules._replace(allow=self._rules.allow + stored + advised)
        return await judge(call, intent, rules.about(call, intent), self._ctx.find(WORLD))

    async def _settle(self, call: Call, intent: Intent, verdict: Verdict) -> None:
        """Raises ToolError unless a rule or a person says yes. Either way it is logged."""
        by_rule = verdict.allowed and not verdict.doubt
        question = await _question(call, intent, verdict, with_diff=not by_rule)
        session, outcome, reason = call.agent.session, "cancelled", ""
        asked = {"id": question.id, "toolName": call.name, "callId": call.id}
        shown = {name: getattr(question, name) for name in Question._fields[2:]}
        session.append("approval/asked", {**asked, **shown})
        try:
            answer = ("rule", "") if by_rule else await _ask(question)
            outcome, reason = answer or ("unavailable", "")
        finally:
            session.append(
                "approval/decided", {"id": question.id, "outcome": outcome, "reason": reason}
            )
        if outcome == "always" and question.rules:
            self._stored.add(call.agent.workspace, verdict.remember)
        elif outcome == "unavailable":
            problem = f"Denied: this needs approval ({question.cause}), and nobody is here to ask."
            raise ToolError(f"{problem} Go on without it, and say in your report what is left.")
        elif outcome not in ("rule", "once", "always"):
            raise ToolError(f"The user said no{': ' if reason else '.'}{reason}")


def _needs(rights: list[str]) -> str:
    return " and ".join(_NEEDS.get(right) or f"write to {right}" for right in rights)


async def _question(call: Call, intent: Intent, verdict: Verdict, with_diff: bool) -> Question:
    diff = await intent.preview() if intent.preview and with_diff else ""
    rights = sorted(verdict.rights)
    cause = "; ".join(filter(None, (f"it would {_needs(rights)}" * bool(rights), verdict.doubt)))
    rules = () if verdict.doubt else verdict.remember  # an allow rule would not end the asking
    return Question(new_id(), call, verdict.subject, diff, rights, cause, intent.reason, rules)


async def _ask(question: Question) -> Answer | None:
    for agent in question.call.agent.lineage:
        if answer := await agent.ctx.serial(ASK, question):
            return answer
    return None
