"""`dshpy run`: one turn. The answer goes to stdout, and progress to stderr."""

import argparse
import asyncio
import os
import signal
import sys
from collections.abc import Generator
from contextlib import contextmanager

from ...core.agents import AGENTS, LOGGED, Agent, Logged, TurnResult
from ...core.errors import ConfigError
from ...core.sessions import SESSIONS
from ...kernel import Context, log
from ...worker.launch import Launched
from ...worker.text import plain_text
from .progress import Progress
from .screen import harmless
from .startup import configured

MAX_TASK_BYTES = 16 << 20
_STATUS = {"completed": 0, "aborted": 130}


def main(options: argparse.Namespace, spares: list[Launched]) -> int:
    return asyncio.run(_run(options, _task(options.task), spares))


def _task(words: list[str]) -> str:
    task = " ".join(words)
    if words == ["-"] or (not words and sys.stdin and not sys.stdin.isatty()):
        data = sys.stdin.buffer.read(MAX_TASK_BYTES + 1)
        if len(data) > MAX_TASK_BYTES:
            limit = f"The task is larger than {MAX_TASK_BYTES >> 20} MB"
            raise ConfigError(f"{limit}. Put the material in a file, and name that in the task.")
        task = plain_text(data)
    if not task.strip():
        raise ConfigError('No task was given. Try: dshpy run "fix the failing test"')
    return task.strip()


async def _run(options: argparse.Namespace, task: str, spares: list[Launched]) -> int:
    async with configured(options, spares) as runtime:
        agent = await _open(runtime.ctx, options)
        if options.json:
            runtime.ctx.within(agent.ctx).on(LOGGED, _print_event)
        result = await one_turn(runtime.ctx, agent, task)
        return conclude(result, quiet=options.json)


async def _open(ctx: Context, options: argparse.Namespace) -> Agent:
    try:
        here = os.getcwd()
    except FileNotFoundError:
        raise ConfigError("The current folder no longer exists. Change to another.") from None
    agents, session_id = ctx.get(AGENTS), options.session
    route = agents.default_route()
    if options.resume and not (session_id := ctx.get(SESSIONS).latest(here)):
        raise ConfigError(f"There is no session to continue in {here}. Leave out --continue.")
    agent = await agents.open(here, session_id=session_id, route=route)
    if options.session and not agent.session.history.turn:
        log.warning("Session %s is new.", session_id)
    if agent.workspace != here:
        log.warning("Session %s works in %s.", session_id, agent.workspace)
    if damaged := agent.session.damaged:
        log.warning("Stepped over %d damaged line(s) of session %s.", len(damaged), session_id)
    return agent


async def one_turn(ctx: Context, agent: Agent, task: str) -> TurnResult:
    """Run the task with progress on stderr. A signal cancels it, and a second ends the program."""
    loop = asyncio.get_running_loop()
    closing: list[asyncio.Task[None]] = []

    def interrupt() -> None:
        if closing:
            os._exit(130)  # the log is written, and the worker ends its children when we are gone
        closing.append(loop.create_task(agent.close()))

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(number, interrupt)
    progress = Progress(ctx.within(agent.ctx), agent)
    try:
        result = await (await agent.followup(task)).result
    finally:
        progress.stop()
    progress.summarise(result)
    return result


def conclude(result: TurnResult, quiet: bool = False) -> int:
    kind, error = result.ending
    if kind in ("completed", "max-tokens") and result.text and not quiet:
        text = result.text.strip("\n")
        _write(harmless(text) if sys.stdout.isatty() else text)
    if kind != "completed":
        log.error("%s", error.message if error else "Cancelled. Go on with --continue.")
    return _STATUS.get(kind, 1)


def _print_event(logged: Logged) -> None:
    with _reader_may_leave():
        sys.stdout.buffer.write(logged.event.encode())
        sys.stdout.flush()


def _write(text: str) -> None:
    with _reader_may_leave():
        print(text, flush=True)


@contextmanager
def _reader_may_leave() -> Generator[None]:
    """As `head` does. The turn goes on, and its log is complete."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
