"""The bash tool."""

import re
from dataclasses import dataclass

from ...core.errors import ToolError
from ...core.permissions import FULL_ACCESS, GIT, NETWORK, Rights
from ...core.tools import TOOLS, Call, Intent, Result, tool
from ...core.world import WORLD, Exit
from ...kernel import Context
from .checks import at_least

inject = (TOOLS, WORLD)

_ALIASES = {"cmd": "command", "script": "command", "cwd": "workdir"}
_REFUSED = "Read-only file system|Permission denied|not permitted|resource busy|EROFS|EACCES"
_UNAUTHENTICATED = (
    "could not read Username|publickey|Host key verification|Authentication failed|E401"
)
_OFFLINE = (
    "Network is unreachable|Connection refused|ould not resolve|n't connect to|name resolution"
    "|service not known|EAI_AGAIN|ENOTFOUND|ENETUNREACH|ECONNREFUSED|socket: Operation not"
)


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
        sandbox_permissions: str = "",
        justification: str = "",
    ) -> Result:
        """Run a command in a new shell, with no input, and get its output.

        Args:
            description: What it does, in a few words.
            timeoutMs: Stop it after this long. Set it for anything that takes minutes.
            workdir: Folder to run in (default: the workspace).
            sandbox_permissions: Asks the user for more than the sandbox gives, for this call. Name
                the least that will do, with commas: git, network, a path to write,
                workspace-write, danger-full-access.
            justification: One sentence that tells the user why.
        """
        if not command.strip():
            raise ToolError("command is empty.")
        seconds = config.timeout
        if timeoutMs is not None:
            at_least(1, timeoutMs=timeoutMs)
            seconds = min(timeoutMs, config.max_timeout * 1000) / 1000
        ended = await world.run(
            call.agent, command, workdir or ".", timeout=seconds, rights=call.rights
        )
        confined = (await world.describe(call.agent)).layers and FULL_ACCESS not in call.rights
        notes = [*ended.notes, *(_hints(ended.output, call.rights) if confined else ())]
        lines = ended.output.rstrip("\n"), *(f"[{n}]" for n in notes), _verdict(ended, seconds)
        text = "\n".join(filter(None, lines))
        failed = ended.timed_out or ended.status != 0
        return Result(text or "[No output.]", failed, {"status": ended.status})

    ctx.get(TOOLS).register(ctx, tool(bash, timeout=None, aliases=_ALIASES, intent=_intent))


def _intent(call: Call) -> Intent:
    asked: str = call.arguments.get("sandbox_permissions", "")
    wants = [each.strip() for each in asked.split(",") if each.strip()]
    reason = call.arguments.get("justification", "")
    return Intent("command", call.arguments["command"], wants, reason)


def _hints(output: str, rights: Rights) -> list[str]:
    """Programs report the sandbox's refusals in their own words, which do not say how to ask."""
    retry = "If this is needed, call again with a justification and sandbox_permissions set to"
    refused = re.findall(rf"(?m)^.*?(?:{_REFUSED})", output[-4000:])
    hints: list[str] = []
    if GIT not in rights and any(".git/" in line for line in refused):
        hints.append(f"The sandbox keeps .git read-only. {retry} git.")
    elif refused:
        cause = "The sandbox may be the cause: it limits writes and hides credentials"
        hints.append(f"{cause}. {retry} the path to write, or else {FULL_ACCESS}.")
    if refused and re.search("unable to (unlink|create file)", output):
        hints.append("Git could not update those files, so they do not match HEAD. Tell the user.")
    if NETWORK in rights and re.search(_UNAUTHENTICATED, output[-4000:]):
        hints.append(f"The sandbox hides the user's credentials. {retry} {FULL_ACCESS}.")
    if NETWORK not in rights and re.search(_OFFLINE, output[-4000:]):
        hints.append(f"The sandbox has no network. {retry} network.")
    return hints


def _verdict(ended: Exit, seconds: float) -> str:
    if ended.timed_out:
        return f"[Stopped after {seconds:g} s. If it needs longer, raise timeoutMs.]"
    if ended.status < 0:
        return f"[Killed by signal {-ended.status}.]"
    return f"[Exit status {ended.status}.]" if ended.status else ""
