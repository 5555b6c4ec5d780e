"""The services that find stored sessions, and go back in one."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from ..kernel import Service
from ..schema import Json
from .agents import Agent


class Finder(Protocol):
    """Each result is a JSON object about one session. The most recently used come first."""

    async def list(self, workspace: str | None, limit: int) -> Sequence[Json]: ...

    async def search(self, words: str, workspace: str | None, limit: int) -> Sequence[Json]: ...


class FileStep(NamedTuple):
    path: str
    action: Literal["restore", "delete", "lost"]
    """"lost" is for a file whose earlier content was not saved."""
    conflict: bool
    """It holds changes that are not the agent's, which going back would overwrite."""


class Rewinding(NamedTuple):
    """What a rewind would do, or has done."""

    removed_messages: int
    restored_messages: int
    files: list[FileStep]
    gaps: list[str]
    """What it cannot put back."""


class Rewinder(Protocol):
    async def rewind(
        self,
        agent: Agent,
        turn: int | None,
        *,
        conversation: bool = True,
        files: bool = True,
        apply: bool = False,
        force: bool = False,
    ) -> Rewinding:
        """To before `turn`, or with None to before the last rewind. Without `apply`, a preview.

        Files with a conflict are left alone, unless `force` is set.
        """
        ...


FINDER = Service[Finder]("session-finder")
REWINDER = Service[Rewinder]("rewinder")
