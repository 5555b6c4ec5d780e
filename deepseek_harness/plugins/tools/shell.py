"""The bash tool."""

from dataclasses import dataclass

from ...core.errors import ToolError
from ...core.tools import TOOLS, Call, Result, tool
from ...core.world import WORLD, Exit
from ...kernel import Context
from .settings import at_least

inject = (TOOLS, WORLD)

_ALIASES = {"cmd": "command", "script": "command", "cwd": "workdir"}


@dataclass
class Config:
    timeout: float = 120
    """Seconds that a command gets if the model names none."""
    max_timeout: float = 3600

    def __post_init__(self) -> None:
        if not 0 < self.timeout <= self.max_timeout:
            raise ValueError("timeout must be greater than 0, and at most max_timeout")


def apply(ctx: Context, config: Config) -> None:
    world = ctx.get(WORLD)

    async def bash(
        call: Call,
        command: str,
        description: str = "",
        timeoutMs: int | None = None,
        workdir: str = ".",
    ) -> Result:
        """Run a command in a new shell, with no input, and get its output.

        Args:
            description: What it does, in a few words.
            timeoutMs: Stop it after this long. Set it for anything that takes minutes.
            workdir: Folder to run in (default: the workspace).
        """
        if not command.strip():
            raise ToolError("command is empty.")
        seconds = config.timeout
        if timeoutMs is not None:
            at_least(1, timeoutMs=timeoutMs)
            seconds = min(timeoutMs, config.max_timeout * 1000) / 1000
        ended = await world.run(call.agent, command, workdir or ".", timeout=seconds)
        text = "\n".join(filter(None, (ended.output.rstrip("\n"), _verdict(ended, seconds))))
        failed = ended.timed_out or ended.status != 0
        return Result(text or "[No output.]", failed, {"status": ended.status})

    ctx.get(TOOLS).register(ctx, tool(bash, timeout=None, aliases=_ALIASES))


def _verdict(ended: Exit, seconds: float) -> str:
    if ended.timed_out:
        return f"[Stopped after {seconds:g} s. If it needs longer, raise timeoutMs.]"
    if ended.status < 0:
        return f"[Killed by signal {-ended.status}.]"
    return f"[Exit status {ended.status}.]" if ended.status else ""
