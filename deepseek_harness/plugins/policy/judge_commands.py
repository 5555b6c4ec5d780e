"""Judges a command: which rights it would get, and what the rules say of each of its parts."""

import re

from ...core.errors import ToolError
from ...core.permissions import (
    FULL_ACCESS,
    GIT,
    NAMED_RIGHTS,
    NETWORK,
    NO_RIGHTS,
    READ_ONLY,
    UNCONFINED,
    WORKSPACE_WRITE,
    Rights,
)
from ...core.tools import Call, Intent
from ...core.world import Place, World
from ...worker.fence import GUARD, HIDE, REFUSALS
from .commands import invocations, plain_needs, suggested_pattern
from .rules import Rule
from .shell import Part, Unparsable, Word, split
from .verdicts import RuleSet, Verdict, deny_if, doubt_if, rule_text


async def judge_command(call: Call, intent: Intent, rules: RuleSet, world: World) -> Verdict:
    command, place = intent.subject, await world.describe(call.agent)
    wanted = frozenset([await _right(call, each, world) for each in intent.wants]) - {READ_ONLY}
    parts, doubt = _check_command(command, rules)
    moved = call.arguments.get("workdir", ".") not in ("", ".", place.workspace)
    plain = NO_RIGHTS if moved else plain_needs(parts or ())
    if plain and not place.repository:  # unless one was made since the worker started
        dot_git = await world.locate(call.agent, ".git")
        plain = plain if dot_git.existing == dot_git.path else plain - {GIT}
    implied = plain | {UNCONFINED} if "writes" in place.lacks else plain
    rights = _beyond(place, wanted | implied)

    def allows(part: Part) -> bool:
        fitting = [rule for rule in rules.allow if rule.allows(part)]
        return any(all(map(rule.grants, rights - implied)) for rule in fitting)

    # A command that cannot be split is one opaque part, which only a rule for all commands allows.
    allowed = all(map(allows, parts or [Part([], decorated=True)]))
    patterns = [suggested_pattern(part) for part in parts or () if not allows(part)]
    remember = [rule_text("bash", each, rights - implied) for each in patterns if each]
    complete = len(remember) == len(patterns) and not any(re.search("[(),]", r) for r in rights)
    return Verdict(command, rights, allowed, doubt, tuple(dict.fromkeys(remember)) * complete)


def _check_command(command: str, rules: RuleSet) -> tuple[list[Part] | None, str]:
    """Its parts, if it can be split, and why a rule wants a person asked."""
    try:
        parts, doubt = split(command), ""
        runs = list(invocations(parts)) if rules.ask or rules.deny else []
    except Unparsable as fault:
        # Deny still wins wherever its words can be made out at all.
        pieces = [re.findall(r"""[^\s'"\\]+""", each) for each in re.split(r"[;&|\n()`]", command)]
        runs = [
            [*map(Word, words[n:][:50])] for words in pieces for n in range(min(len(words), 50))
        ]
        parts, doubt = None, f"rules cannot be checked, as {fault}" * bool(rules.ask or rules.deny)

    def catches(rule: Rule, possibly: bool = True) -> bool:
        return not rule.words or any(rule.catches(words, possibly=possibly) for words in runs)

    deny_if(rules, lambda rule: catches(rule, possibly=False))
    unsure = next((f"it may match the rule {r.text}" for r in rules.deny if catches(r)), "")
    return parts, doubt or unsure or doubt_if(rules, catches)


async def _right(call: Call, spelled: str, world: World) -> str:
    if spelled.lower() in (*NAMED_RIGHTS, READ_ONLY):
        return spelled.lower()
    if not spelled.startswith(("/", "~", ".")):
        known = f"{GIT}, {NETWORK}, a path to write, {WORKSPACE_WRITE} or {FULL_ACCESS}"
        raise ToolError(f"{spelled!r} is not a permission. Ask for {known}.")
    where = await world.locate(call.agent, spelled)
    if where.access == "guard" and ".git" in where.spelled.split("/"):
        return GIT
    if where.access in (GUARD, HIDE):
        raise ToolError(f"{spelled} {REFUSALS[where.access]}. Only {FULL_ACCESS} reaches it.")
    return READ_ONLY if where.access == "write" else where.existing  # that is: nothing new


def _beyond(place: Place, rights: Rights) -> Rights:
    """Those that the mode does not give already."""
    if place.mode == FULL_ACCESS:
        return NO_RIGHTS
    if FULL_ACCESS in rights:
        return frozenset([FULL_ACCESS])
    if place.mode == READ_ONLY:
        return rights | {WORKSPACE_WRITE} if GIT in rights else rights
    return rights - {WORKSPACE_WRITE}
