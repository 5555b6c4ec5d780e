"""Modes say what an agent may do unasked. Rights widen a mode for one call."""

from typing import Literal, Protocol

from ..kernel import Parallel, Service
from .agents import Agent

Mode = Literal["read-only", "workspace-write", "danger-full-access"]
READ_ONLY: Mode = "read-only"
WORKSPACE_WRITE: Mode = "workspace-write"
FULL_ACCESS: Mode = "danger-full-access"
MODES = (READ_ONLY, WORKSPACE_WRITE, FULL_ACCESS)

Rights = frozenset[str]
"""Each is GIT, NETWORK, UNCONFINED, one of the two wider modes, or an absolute path to write."""
NO_RIGHTS: Rights = frozenset()
GIT, NETWORK = "git", "network"
UNCONFINED = "unconfined"
"""To run a command on a machine that cannot confine it."""
NAMED_RIGHTS = (GIT, NETWORK, UNCONFINED, WORKSPACE_WRITE, FULL_ACCESS)


def narrowest(*modes: Mode) -> Mode:
    return min(modes, key=MODES.index)


class Permissions(Protocol):
    default: Mode

    def mode(self, agent: Agent) -> Mode: ...

    async def set_mode(self, agent: Agent, mode: Mode) -> None:
        """It holds from the next operation on. Raises ConfigError if the policy forbids it."""
        ...


PERMISSIONS = Service[Permissions]("permissions")
MODE_CHANGED = Parallel[Agent]("permissions/mode")
