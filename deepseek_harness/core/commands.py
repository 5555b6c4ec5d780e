"""Slash commands: one registry for every front end."""

from collections.abc import Awaitable, Callable
from functools import partial

from ..kernel import Context, Effect, Entry, Registry, Service
from .agents import Agent

Command = Callable[[Agent, str], Awaitable[str]]
"""Is given the rest of the line, and returns what to show. It may raise HarnessError."""


class Commands:
    def __init__(self) -> None:
        self._commands = Registry[str, Command]("the command")

    def register(self, ctx: Context, name: str, command: Command) -> Effect:
        return self._commands.add(ctx, name, command)

    def find(self, agent: Agent, line: str) -> Callable[[], Awaitable[str]] | None:
        """None for a line that is not a command, such as one that begins with a path."""
        word, rest = [*line.split(None, 1), "", ""][:2]
        entry = self._commands.get(agent.ctx, word[1:]) if word.startswith("/") else None
        return entry and partial(_run, entry, agent, rest)


async def _run(entry: Entry[Command], agent: Agent, rest: str) -> str:
    with entry.work:
        return await entry.value(agent, rest)


COMMANDS = Service[Commands]("commands")
