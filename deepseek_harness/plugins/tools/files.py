"""The read, write and edit tools. A file is changed only as the model last saw it."""

import asyncio
from collections.abc import Iterable

from ...core.agents import Agent
from ...core.errors import ToolError
from ...core.secrets import MASK
from ...core.tools import TOOLS, Call, Result, tool
from ...core.world import WORLD, Excerpt, Version, World, WorldError
from ...kernel import Context
from ...worker.text import with_lf
from .document import Document
from .settings import Config, at_least

__all__ = ["Config", "apply", "inject"]

inject = (TOOLS, WORLD)

_PATH = {"path": "file_path", "file": "file_path", "filename": "file_path"}
_CONTENT = {"contents": "content", "text": "content", "file_text": "content"}
_SPANS = {
    f"{side}{end}": f"{side}_string" for side in ("old", "new") for end in ("", "str", "text")
}


def apply(ctx: Context, config: Config) -> None:
    files, tools = Files(ctx.get(WORLD), config.encoding), ctx.get(TOOLS)
    tools.register(ctx, tool(files.read, read_only=True, aliases=_PATH))
    tools.register(ctx, tool(files.write, aliases=_PATH | _CONTENT))
    tools.register(ctx, tool(files.edit, aliases=_PATH | _SPANS))


class Files:
    def __init__(self, world: World, encoding: str) -> None:
        self._world = world
        self._encoding = encoding

    async def read(self, call: Call, file_path: str, offset: int = 1, limit: int = 2000) -> Result:
        """Read a text file. Each line comes after its number and a tab.

        Args:
            offset: First line to show, from 1.
            limit: Most lines to show (default 2000).
        """
        at_least(0, offset=offset)
        at_least(1, limit=limit)
        offset = max(offset, 1)
        excerpt = await self._world.read_lines(
            call.agent, file_path, offset=offset, limit=limit, encoding=self._encoding
        )
        return _result(_present(excerpt, offset), excerpt.version)

    async def write(self, call: Call, file_path: str, content: str) -> Result:
        """Create a file, with its folders, or replace all of a file that you have read."""
        try:
            stamp, document = await self._open(call.agent, file_path)
        except WorldError as error:
            if error.code != "not_found":
                raise
            stamp, document = None, Document(b"", self._encoding)
        _keep_hidden_keys(document, content, creating=stamp is None)
        data = await asyncio.to_thread(document.rewrite, content)
        version = await self._world.write(call.agent, file_path, data, stamp=stamp)
        return _result(f"{'Replaced' if stamp else 'Created'} {file_path}.", version)

    async def edit(
        self,
        call: Call,
        file_path: str,
        old_string: str,
        new_string: str,
        replace_all: bool = False,
    ) -> Result:
        """Replace exact text in a file that you have read.

        Args:
            old_string: Text to replace, without line numbers. It must occur exactly once.
            replace_all: Replace every occurrence instead.
        """
        old, new = with_lf(old_string), new_string.replace("\r\n", "\n")
        if not old:
            raise ToolError("old_string is empty. To create or fill a file, use write.")
        if old == new:
            raise ToolError("old_string and new_string are the same, so nothing would change.")
        stamp, document = await self._open(call.agent, file_path)
        _keep_hidden_keys(document, new, creating=False)
        starts = await asyncio.to_thread(_locate, document, old, replace_all)
        data = await asyncio.to_thread(document.replace, starts, len(old), new)
        version = await self._world.write(call.agent, file_path, data, stamp=stamp)
        where = f"at line {document.line_of(starts[0])}"
        where = where if len(starts) == 1 else f"in {len(starts)} places, the first {where}"
        return _result(f"Edited {file_path} {where}.", version)

    async def _open(self, agent: Agent, path: str) -> tuple[str, Document]:
        version, data = await self._world.read(agent, path)
        seen = _last_seen(agent, version.path)
        if seen is None:
            raise ToolError(f"{path} exists, and you have not read it. Read it first.")
        if seen != version.stamp:
            raise ToolError(f"{path} has changed since you read it. Read it again.")
        return version.stamp, await asyncio.to_thread(Document, data, self._encoding)


def _result(text: str, version: Version) -> Result:
    return Result(text, meta=version._asdict())


def _last_seen(agent: Agent, path: str) -> object:
    """From the history, so that it holds after a restart, and only while the model has the text."""
    for message in reversed(agent.session.history.messages):
        if message.meta and message.meta.get("path") == path and "stamp" in message.meta:
            return message.meta["stamp"]
    return None


def _numbered(first: int, lines: Iterable[str]) -> str:
    return "\n".join([f"{number}\t{line}" for number, line in enumerate(lines, first)])


def _present(excerpt: Excerpt, offset: int) -> str:
    if not (lines := excerpt.text.split("\n")[:-1]):
        return f"[The file has only {excerpt.total} lines.]" if excerpt.total else "[Empty file.]"
    if not excerpt.more:
        return _numbered(offset, lines)
    total = f"The file has {excerpt.total} lines" if excerpt.total else "There is more"
    return f"{_numbered(offset, lines)}\n[{total}. Go on with offset={offset + len(lines)}.]"


def _locate(document: Document, old: str, everywhere: bool) -> list[int]:
    starts = document.find(old)
    if not starts:
        first, lines = document.nearest(old)
        hint = f"The nearest lines are:\n{_numbered(first, lines)}" if lines else "Read it again."
        raise ToolError(f"old_string is not in the file; spaces and tabs count too. {hint}")
    second = document.text.find(old, starts[0] + 1)  # it may overlap the first
    if second >= 0 and not everywhere:
        numbers = sorted({document.line_of(start) for start in (second, *starts[:10])})
        problem = f"old_string occurs more than once (lines {', '.join(map(str, numbers))})"
        raise ToolError(f"{problem}. Include more of the text around it, or set replace_all.")
    return starts


def _keep_hidden_keys(document: Document, new: str, creating: bool) -> None:
    if MASK in new and MASK not in document.text and not creating:
        problem = f"{MASK} stands for a key that you are not shown, and writing it would erase that"
        raise ToolError(f"{problem}. Edit the text around it.")
