"""The read, write and edit tools. A file is changed only as the model last saw it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import NamedTuple

from ...core.agents import Agent
from ...core.errors import ToolError
from ...core.images import image_of
from ...core.messages import Image, Text
from ...core.secrets import MASK, valid_text
from ...core.tools import TOOLS, Call, Intent, Result, tool
from ...core.world import WORLD, Excerpt, Version, World, WorldError
from ...kernel import Context
from ...worker.files import CUT
from ...worker.text import Encoding, with_lf
from .checks import at_least
from .document import Document

inject = (TOOLS, WORLD)

_PATH = {"path": "file_path", "file": "file_path", "filename": "file_path"}
_CONTENT = {"contents": "content", "text": "content", "file_text": "content"}
_SPANS = {
    f"{side}{end}": f"{side}_string" for side in ("old", "new") for end in ("", "str", "text")
}


def apply(ctx: Context) -> None:
    files, tools = Files(ctx.get(WORLD)), ctx.get(TOOLS)
    tools.register(ctx, tool(files.read, read_only=True, aliases=_PATH, intent=_reading))
    tools.register(
        ctx, tool(files.write, aliases=_PATH | _CONTENT, intent=_writing(files.plan_write))
    )
    tools.register(ctx, tool(files.edit, aliases=_PATH | _SPANS, intent=_writing(files.plan_edit)))


class Change(NamedTuple):
    """A write that has been worked out and not yet made."""

    stamp: str | None
    before: Document
    data: bytes
    summary: str


def _reading(call: Call) -> Intent:
    return Intent("read", call.arguments["file_path"])


def _writing(plan: Callable[..., Awaitable[Change]]) -> Callable[[Call], Intent]:
    async def preview(call: Call) -> str:
        change = await plan(call.agent, **call.arguments)
        return await asyncio.to_thread(change.before.diff, change.data)

    return lambda call: Intent("write", call.arguments["file_path"], preview=partial(preview, call))


class Files:
    def __init__(self, world: World) -> None:
        self._world = world

    async def read(self, call: Call, file_path: str, offset: int = 1, limit: int = 2000) -> Result:
        """Read a text file or an image. Each line comes after its number and a tab.

        Args:
            offset: First line to show, from 1.
            limit: Most lines to show (default 2000).
        """
        at_least(0, offset=offset)
        at_least(1, limit=limit)
        offset = max(offset, 1)
        try:
            excerpt = await self._world.read_lines(
                call.agent, file_path, offset=offset, limit=limit
            )
        except WorldError as error:
            if error.code == "binary" and (image := await self._image(call.agent, file_path)):
                return Result((Text(f"{file_path} is an image."), image))
            raise
        return _result(_present(excerpt, offset), excerpt.version)

    async def _image(self, agent: Agent, path: str) -> Image | None:
        try:
            return image_of((await self._world.read(agent, path))[1])
        except WorldError:
            return None
        except ValueError as fault:
            raise ToolError(f"{path} {fault}.") from None

    async def write(self, call: Call, file_path: str, content: str) -> Result:
        """Create a file, with its folders, or replace all of a file that you have read."""
        return await self._make(call, await self.plan_write(call.agent, file_path, content))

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
        change = await self.plan_edit(call.agent, file_path, old_string, new_string, replace_all)
        return await self._make(call, change)

    async def plan_write(self, agent: Agent, file_path: str, content: str) -> Change:
        try:
            stamp, document = await self._open(agent, file_path)
        except WorldError as error:
            if error.code != "not_found":
                raise
            stamp, document = None, Document(b"", self._world.encoding)
        if stamp:
            _refuse_stand_ins(document, content)
        data = await asyncio.to_thread(document.rewrite, content)
        return Change(stamp, document, data, f"{'Replaced' if stamp else 'Created'} {file_path}.")

    async def plan_edit(
        self,
        agent: Agent,
        file_path: str,
        old_string: str,
        new_string: str,
        replace_all: bool = False,
    ) -> Change:
        old, new = with_lf(old_string), new_string.replace("\r\n", "\n")
        if not old:
            raise ToolError("old_string is empty. To create or fill a file, use write.")
        if old == new:
            raise ToolError("old_string and new_string are the same, so nothing would change.")
        stamp, document = await self._open(agent, file_path)
        _refuse_stand_ins(document, old + new)
        starts = await asyncio.to_thread(_locate, document, old, replace_all)
        data = await asyncio.to_thread(document.replace, starts, len(old), new)
        where = f"at line {document.line_of(starts[0])}"
        where = where if len(starts) == 1 else f"in {len(starts)} places, the first {where}"
        return Change(stamp, document, data, f"Edited {file_path} {where}.")

    async def _make(self, call: Call, change: Change) -> Result:
        path, stamp = call.arguments["file_path"], change.stamp
        version = await self._world.write(
            call.agent, path, change.data, stamp=stamp, rights=call.rights
        )
        return _result(change.summary, version)

    async def _open(self, agent: Agent, path: str) -> tuple[str, Document]:
        version, data = await self._world.read(agent, path)
        seen = _last_seen(agent, valid_text(version.path))  # as the log holds it
        if Encoding(data).binary and seen is None:
            raise ToolError(f"{path} is a binary file. Change or remove it with a command.")
        if seen is None:
            raise ToolError(f"{path} exists, and you have not read it. Read it first.")
        if seen != version.stamp:
            raise ToolError(f"{path} has changed since you read it. Read it again.")
        return version.stamp, await asyncio.to_thread(Document, data, self._world.encoding)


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


def _refuse_stand_ins(document: Document, text: str) -> None:
    """The model may copy a marker that stands for something it was not shown."""
    for marker, meaning in ((MASK, "a key"), (CUT, "the rest of a long line")):
        if marker in text and marker not in document.text:
            problem = f"{marker} stands for {meaning}, and is not in the file"
            raise ToolError(f"{problem}. Writing it would erase that. Edit the text around it.")
