"""The glob and grep tools."""

import re

from ...core.approvals import APPROVALS
from ...core.errors import ToolError
from ...core.tools import TOOLS, Call, Intent, tool
from ...core.world import WORLD, Found
from ...kernel import Context
from .checks import at_least

inject = (APPROVALS, TOOLS, WORLD)

MAX_RESULTS = 5000
MAX_CONTEXT = 50
_PLACE = {"directory": "path", "dir": "path", "file_path": "path", "max_results": "limit"}
_GREP = {"query": "pattern", "regex": "pattern", "glob": "include", "head_limit": "limit"}
_FLAGS = {"i": "ignore_case", "case_insensitive": "ignore_case", "c": "context"}


def apply(ctx: Context) -> None:
    world = ctx.get(WORLD)

    async def glob(call: Call, pattern: str, path: str = ".", limit: int = 200) -> str:
        """Find files by name, skipping those that git ignores.

        Args:
            pattern: Such as *.py (at any depth) or src/**/*.{c,h}.
            path: Folder to search (default: the workspace).
        """
        _check(pattern, limit)
        found = await world.glob(call.agent, pattern, path or ".", limit=min(limit, MAX_RESULTS))
        return _present(found, "No file matches")

    async def grep(
        call: Call,
        pattern: str,
        path: str = ".",
        include: str = "",
        ignore_case: bool = False,
        context: int = 0,
        files_only: bool = False,
        limit: int = 200,
    ) -> str:
        """Find lines by regular expression, skipping binary files and those that git ignores.

        Args:
            pattern: In Python's syntax. It is matched against one line at a time.
            path: File or folder to search (default: the workspace).
            include: Only files that match this, such as *.{ts,tsx} or !*.min.js.
            context: Lines to show before and after each match.
        """
        _check(pattern, limit)
        at_least(0, context=context)
        found = await world.grep(
            call.agent,
            pattern,
            path or ".",
            include=re.findall(r"(?:\{.*?\}|[^,\s])+", include),
            exclude=ctx.get(APPROVALS).unreadable(call.agent),
            ignore_case=ignore_case,
            context=min(context, MAX_CONTEXT),
            files_only=files_only,
            limit=min(limit, MAX_RESULTS),
        )
        return _present(found, "No line matches")

    for function, aliases in ((glob, {"glob": "pattern"}), (grep, _GREP | _FLAGS)):
        made = tool(function, read_only=True, aliases=_PLACE | aliases, intent=_intent)
        ctx.get(TOOLS).register(ctx, made)


def _intent(call: Call) -> Intent:
    return Intent("read", call.arguments.get("path") or ".")


def _check(pattern: str, limit: int) -> None:
    at_least(1, limit=limit)
    if not pattern:
        raise ToolError("pattern is empty.")


def _present(found: Found, nothing: str) -> str:
    notes = found.problems + ["There is more. Narrow the search, or raise limit."] * found.more
    lines = found.lines or [f"{nothing}. Files that git ignores were not searched."]
    return "\n".join([*lines, *(f"[{note}]" for note in notes)])
