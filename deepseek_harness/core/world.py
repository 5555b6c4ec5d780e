"""The world: the one machine whose files and processes every tool sees.

Paths are the world's own. A relative one starts at the agent's workspace.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from ..kernel import Serial, Service
from ..worker.launch import Launched
from .agents import Agent
from .errors import ToolError
from .permissions import FULL_ACCESS, NO_RIGHTS, Mode, Rights

GAPS = {
    "writes": "Commands cannot be confined here, so each one asks first.",
    "secrets": "The cause is a hidden path in a writable folder, which needs namespaces.",
    "guards": "The kernel cannot guard .git. Changes to its hooks and config are undone.",
    "metadata": "A command can change the mode and times of your files outside the workspace.",
    "servers": "Commands cannot run servers, or leave processes in the background.",
    "signals": "A command can signal your other processes.",
    "late_sockets": "A socket file made after a command has started is not hidden from it.",
    "filter": "System calls are not filtered, so a command can read the kernel's keyring.",
}
"""What a machine's sandbox may lack."""


class WorldError(ToolError):
    """`code` is not_found, changed, denied, sandbox, binary, too_large, lost or failed."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Place(NamedTuple):
    workspace: str
    folders: tuple[str, ...]
    """From the repository's root down to the workspace. Only the workspace if there is none."""
    repository: bool
    platform: str
    shell: str
    mode: Mode = FULL_ACCESS
    layers: tuple[str, ...] = ()
    """What enforces the mode."""
    lacks: tuple[str, ...] = ()
    """Keys of GAPS."""
    temporary: str = ""

    @property
    def gaps(self) -> list[str]:
        return [GAPS[name] for name in GAPS if name in self.lacks]


class Location(NamedTuple):
    path: str
    """Absolute, with links resolved."""
    spelled: str
    """Absolute, with links as they were."""
    existing: str
    """The path, or else the nearest folder above it that exists."""
    access: Literal["write", "read", "guard", "hide"]
    """What the agent's mode allows there."""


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
    errors: str = ""
    """For a command that was given input. Otherwise they are part of the output."""
    notes: tuple[str, ...] = ()
    """What it did to protected paths."""


class Snapshot(NamedTuple):
    """A state is a file's mode and the id of its content, or None where there is no file."""

    table: str
    """For the next snapshot to compare with."""
    complete: bool = True
    changes: Mapping[str, tuple[str | None, ...]] = {}
    """By relative path: the state before, the state now, and the times of the change."""
    loose: Mapping[str, str] = {}
    """The state of each file whose content the repository does not hold."""


class World(Protocol):
    """Every method raises WorldError. Cancelling one stops its work before it returns.

    Work is confined by the agent's mode. `rights` widen that for one operation: pass only those
    that the approvals service granted, which a tool finds in its Call.
    """

    encoding: str
    """Of text files that have no byte order mark."""

    async def describe(self, agent: Agent) -> Place: ...

    async def warm(self, workspace: str) -> None:
        """Begin to get ready for an agent there, without waiting for it."""
        ...

    async def inspect(self, workspace: str, mode: Mode) -> Place:
        """What an agent there would get."""
        ...

    async def locate(self, agent: Agent, path: str) -> Location: ...

    async def read_lines(self, agent: Agent, path: str, *, offset: int, limit: int) -> Excerpt: ...

    async def read(self, agent: Agent, path: str) -> tuple[Version, bytes]: ...

    async def write(
        self, agent: Agent, path: str, data: bytes, *, stamp: str | None, rights: Rights = NO_RIGHTS
    ) -> Version:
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
        exclude: Sequence[str],
        ignore_case: bool,
        context: int,
        files_only: bool,
        limit: int,
    ) -> Found: ...

    async def run(
        self, agent: Agent, command: str, folder: str, *, timeout: float, rights: Rights = NO_RIGHTS
    ) -> Exit: ...

    async def run_hook(
        self, agent: Agent, command: str, given: bytes, *, timeout: float, confined: bool
    ) -> Exit:
        """Run a command that comes from the user's own settings, never from the model."""
        ...

    async def snapshot(self, agent: Agent, previous: bytes, also: Sequence[str] | None) -> Snapshot:
        """Of the workspace. It has `loose`, or with `also` the `changes`, those paths included."""
        ...

    async def capture(self, agent: Agent, path: str) -> tuple[str | None, bytes]:
        """The state and change time of a file, link or folder, and its content."""
        ...

    async def from_git(self, agent: Agent, ids: Sequence[str]) -> list[bytes]:
        """The contents that the repository holds for the first few of these ids."""
        ...

    async def restore(
        self, agent: Agent, path: str, state: str | None, expected: str | None, data: bytes
    ) -> None:
        """For the user, never for the model: it does not ask, whatever the agent's mode."""
        ...

    async def clip(self, agent: Agent, text: str) -> str:
        """The head and tail of a long text, around the name of a file that holds it whole."""
        ...


class FileAccess(NamedTuple):
    agent: Agent
    action: Literal["read", "write", "search"]
    path: str
    """As the caller spelled it."""
    data: bytes = b""
    """What is to be written."""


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
