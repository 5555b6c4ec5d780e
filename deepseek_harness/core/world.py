"""The world: the one machine whose files and processes every tool sees.

Paths are the world's own. A relative one starts at the agent's workspace.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from ..kernel import Serial, Service
from ..worker.launch import Launched
from .agents import Agent
from .errors import ToolError


class WorldError(ToolError):
    """`code` is "not_found", "changed", "denied", "too_large", "lost" or "failed"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Place(NamedTuple):
    workspace: str
    folders: tuple[str, ...]
    """From the repository's root down to the workspace. Only the workspace if there is none."""
    platform: str
    shell: str


class Version(NamedTuple):
    """One state of one file."""

    path: str
    """Absolute, with links resolved."""
    stamp: str


class Excerpt(NamedTuple):
    version: Version
    text: str
    """Whole lines, each ending in LF."""
    total: int | None
    """The file's number of lines, if counting them was cheap."""
    more: bool


class Found(NamedTuple):
    lines: list[str]
    more: bool
    """Whether the limit cut the list short."""
    problems: list[str]
    """What could not be searched."""


class Exit(NamedTuple):
    output: str
    status: int
    """Negative for a signal."""
    timed_out: bool


class World(Protocol):
    """Every method raises WorldError. Cancelling one stops its work before it returns."""

    async def describe(self, agent: Agent) -> Place: ...

    async def read_lines(
        self, agent: Agent, path: str, *, offset: int, limit: int, encoding: str
    ) -> Excerpt: ...

    async def read(self, agent: Agent, path: str) -> tuple[Version, bytes]: ...

    async def write(self, agent: Agent, path: str, data: bytes, *, stamp: str | None) -> Version:
        """Replace the file if it still has this stamp. With None, create it."""
        ...

    async def glob(self, agent: Agent, pattern: str, path: str, *, limit: int) -> Found: ...

    async def grep(
        self,
        agent: Agent,
        pattern: str,
        path: str,
        *,
        include: Sequence[str],
        ignore_case: bool,
        context: int,
        files_only: bool,
        limit: int,
        encoding: str,
    ) -> Found: ...

    async def run(self, agent: Agent, command: str, folder: str, *, timeout: float) -> Exit: ...

    async def clip(self, agent: Agent, text: str) -> str:
        """The head and tail of a long text, around the name of a file that holds it whole."""
        ...


class FileAccess(NamedTuple):
    agent: Agent
    action: Literal["read", "write", "search"]
    path: str
    """As the caller spelled it."""


class Spawn(NamedTuple):
    agent: Agent
    command: str
    folder: str


WORLD = Service[World]("world")

SPARE_WORKERS = Service[list[Launched]]("spare-workers")
"""Workers that an entry point started before its imports. Pop one to use it."""

FILE = Serial[FileAccess, str]("world/file", denial=str)
"""A provider asks before it touches a file. Answer with a reason to deny."""

PROCESS = Serial[Spawn, str]("world/process", denial=str)
"""A provider asks before it starts a process. Answer with a reason to deny."""
