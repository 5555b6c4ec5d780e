"""Hooks as they are written in settings."""

import re
from dataclasses import dataclass
from typing import Literal


@dataclass
class Hook:
    command: str
    type: Literal["command"] = "command"
    timeout: float = 60
    sandbox: bool = False
    """Confine it as the model's commands are. Set it for a hook that runs the project's code."""


@dataclass
class Group:
    hooks: tuple[Hook, ...]
    matcher: str = ""

    def __post_init__(self) -> None:
        try:
            self._pattern = re.compile(".*" if self.matcher in ("", "*") else self.matcher, re.I)
        except re.error as fault:
            raise ValueError(f"matcher is not a regular expression: {fault}") from None

    def matches(self, name: str | None) -> bool:
        return name is None or bool(self._pattern.fullmatch(name))


@dataclass
class Config:
    SessionStart: tuple[Group, ...] = ()
    UserPromptSubmit: tuple[Group, ...] = ()
    PreToolUse: tuple[Group, ...] = ()
    PostToolUse: tuple[Group, ...] = ()
    Stop: tuple[Group, ...] = ()
