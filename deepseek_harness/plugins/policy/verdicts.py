"""What judging a call starts from, and what it comes to."""

from collections.abc import Callable
from typing import NamedTuple

from ...core.errors import ToolError
from ...core.permissions import (
    NO_RIGHTS,
    Rights,
)
from ...core.tools import Call, Intent
from .rules import Rule


class RuleSet(NamedTuple):
    allow: list[Rule]
    ask: list[Rule]
    deny: list[Rule]

    def about(self, call: Call, intent: Intent) -> "RuleSet":
        return RuleSet(
            *([r for r in rules if r.is_about(call.name, intent.kind)] for rules in self)
        )


class Verdict(NamedTuple):
    subject: str = ""
    rights: Rights = NO_RIGHTS
    allowed: bool = False
    """Rules grant those rights."""
    doubt: str = ""
    """Why a person is asked even so."""
    remember: tuple[str, ...] = ()
    """Rules that would allow it next time."""


def deny_if(rules: RuleSet, matches: Callable[[Rule], bool]) -> None:
    if rule := next(filter(matches, rules.deny), None):
        raise ToolError(f"Denied by the rule {rule.text}. Do not look for a way round it.")


def doubt_if(rules: RuleSet, matches: Callable[[Rule], bool]) -> str:
    rule = next(filter(matches, rules.ask), None)
    return f"the rule {rule.text} asks" if rule else ""


def rule_text(tool: str, pattern: str, rights: Rights) -> str:
    return f"{tool}({pattern})" + f" with {', '.join(sorted(rights))}" * bool(rights)
