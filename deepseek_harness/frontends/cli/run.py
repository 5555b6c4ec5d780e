"""`dshpy run`: one turn. The answer goes to stdout, and progress to stderr."""

import argparse
import asyncio
import os
import signal
import stat
import sys
from collections.abc import Awaitable, Callable

from ...core.agents import AGENTS, LOGGED, Agent, TurnResult
from ...core.commands import COMMANDS
from ...core.errors import ConfigError, LlmError
from ...core.images import MAX_IMAGE_BYTES, image_of
from ...core.messages import Content, Image, Text
from ...core.permissions import PERMISSIONS
from ...core.sessions import SESSIONS
from ...core.world import WORLD
from ...kernel import Context, log
from ...worker.launch import Launched
from ...worker.text import plain_text
from .output import Output
from .progress import Progress
from .startup import configured, current_folder

MAX_TASK_BYTES = 16 << 20
_STATUS = {"completed": 0, "aborted": 130}


def main(options: argparse.Namespace, spares: list[Launched]) -> int:
    return asyncio.run(_run(options, _task(options.task), [*map(_image, options.attach)], spares))


def _task(words: list[str]) -> str:
    piped = bool(sys.stdin) and not sys.stdin.isatty()
    task = " ".join(word for word in words if word != "-")
    if "-" in words or (piped and not words):
        data = sys.stdin.buffer.read(MAX_TASK_BYTES + 1)
        if len(data) > MAX_TASK_BYTES:
            limit = f"The task is larger than {MAX_TASK_BYTES >> 20} MB"
            raise ConfigError(f"{limit}. Put the material in a file, and name that in the task.")
        task += f"\n\n{plain_text(data)}"
    elif piped and (stat.S_ISFIFO((status := os.fstat(0)).st_mode) or status.st_size):
        # Reading it unasked would hang on a pipe that stays open, and eat a shell loop's input.
        log.warning("Standard input is not read. To add it to the task, give - as well.")
    if not task.strip():
        raise ConfigError('No task was given. Try: dshpy run "fix the failing test"')
    return task.strip()


def _image(path: str) -> Image:
    try:
        with open(path, "rb") as file:
            image = image_of(file.read(MAX_IMAGE_BYTES + 1))
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as fault:
        raise ConfigError(f"{path} {fault}.") from None
    if image is None:
        raise ConfigError(f"{path} is not PNG, JPEG, GIF or WebP. Name other files in the task.")
    return image


async def _run(
    options: argparse.Namespace, task: str, images: list[Image], spares: list[Launched]
) -> int:
    async with configured(options, spares) as runtime:
        agent, output = await _open(runtime.ctx, options), Output()
        if options.json:
            runtime.ctx.within(agent.ctx).on(LOGGED, output.event)
        if options.permission:
            await runtime.ctx.get(PERMISSIONS).set_mode(agent, options.permission)
        agent.set_options(**_request_options(options))
        commands = runtime.ctx.find(COMMANDS)
        if command := commands and commands.find(agent, task):
            return await _run_command(command, output, options.json)
        result = await one_turn(runtime.ctx, agent, [Text(task), *images])
        return conclude(result, output, quiet=options.json)


async def _run_command(command: Callable[[], Awaitable[str]], output: Output, quiet: bool) -> int:
    try:
        said = await command()
    except LlmError as error:
        log.error("%s", error)
        return 1
    if not quiet:
        output.text(said)
    return int(output.failed)


async def _open(ctx: Context, options: argparse.Namespace) -> Agent:
    here = current_folder()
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
        numbers = ", ".join(map(str, damaged[:10])) + " and more" * (len(damaged) > 10)
        log.warning("Stepped over damaged lines of %s: %s.", agent.session.location, numbers)
    return agent


async def one_turn(ctx: Context, agent: Agent, task: Content) -> TurnResult:
    """Run the task with progress on stderr. A signal cancels it, and a second ends the program."""
    loop, world = asyncio.get_running_loop(), ctx.find(WORLD)
    place = await world.describe(agent) if world else None
    closing: list[asyncio.Task[None]] = []

    def interrupt() -> None:
        if closing:
            os._exit(130)  # the log is written, and the worker ends its children when we are gone
        closing.append(loop.create_task(agent.close()))

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            loop.add_signal_handler(number, interrupt)
    progress = Progress(ctx.within(agent.ctx), agent, place)
    try:
        result = await (await agent.followup(task)).result
    finally:
        progress.stop()
    progress.summarise(result)
    return result


def conclude(result: TurnResult, output: Output, quiet: bool = False) -> int:
    kind, error = result.ending
    if kind in ("completed", "max-tokens") and result.text and not quiet:
        output.text(result.text.strip("\n"))
    if kind != "completed":
        log.error("%s", error.message if error else "Cancelled. Go on with --continue.")
    return _STATUS.get(kind, 1) or int(output.failed)


def _request_options(options: argparse.Namespace) -> dict[str, object]:
    values: dict[str, object] = {"on": True, "off": False, "default": None}
    chosen = {"thinking": values[options.thinking]} if options.thinking else {}
    effort = None if options.effort == "default" else options.effort
    return chosen | ({"effort": effort} if options.effort else {})
