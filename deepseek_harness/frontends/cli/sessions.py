"""`dshpy sessions`: everything that is done with stored sessions."""

import argparse
import asyncio
import json
import os
import sys
import time
from collections.abc import Sequence
from itertools import chain

from ...boot import Row, standard_layers
from ...core.archive import fork
from ...core.errors import ConfigError
from ...core.events import Lines, header_in
from ...core.exports import read_export
from ...core.home import default_home
from ...core.revisit import FINDER
from ...core.sessions import SESSIONS
from ...kernel import Context, log
from ...schema import Json
from ...worker.launch import Launched
from .output import Output
from .screen import fit
from .startup import current_folder, started

_STORAGE_ROWS = ("sessions", "session-finder")
_MAX_PROBLEMS = 20
_FORMATS = {".md": "markdown", ".html": "html", ".htm": "html", ".jsonl": "jsonl"}


def main(options: argparse.Namespace, spares: list[Launched]) -> int:
    return asyncio.run(_run(options, spares))


async def _run(options: argparse.Namespace, spares: list[Launched]) -> int:
    home, here, action = default_home(), current_folder(), options.action
    layers, output = standard_layers(home, here, options.patch), Output()

    def needed(row: Row) -> bool:
        """No model is, so a missing key stands in nobody's way."""
        whole = action in ("rewind", "verify")
        return row.plugin != "builtin.models.server" if whole else row.id in _STORAGE_ROWS

    async with started(home, here, layers, spares, needed) as runtime:
        status = await _ACTIONS[action](runtime.ctx, options, output)
    return status or int(output.failed)


def _target(ctx: Context, options: argparse.Namespace) -> str:
    if not (session_id := options.id or ctx.get(SESSIONS).latest(current_folder())):
        raise ConfigError("This folder has no session. Name one; see: dshpy sessions list --all")
    return session_id


async def _find(ctx: Context, options: argparse.Namespace, output: Output) -> None:
    finder, workspace = ctx.get(FINDER), None if options.all else current_folder()
    limit = options.limit if options.limit > 0 else -1
    if options.action == "search":
        found = await finder.search(" ".join(options.words), workspace, limit)
    else:
        found = await finder.list(workspace, limit)
    if options.json:
        output.json(*found)
    elif found:
        output.text(_table(found, options.all))
    if not found or len(found) == limit:
        scope = "No session found" + (
            " for this folder; --all looks everywhere" * (not options.all)
        )
        print(
            f"These are the latest {limit}; --limit 0 shows all." if found else f"{scope}.",
            file=sys.stderr,
        )


def _table(found: Sequence[Json], with_workspace: bool) -> str:
    lines, width = list[str](), max(len(each["id"]) for each in found)
    for each in found:
        when = time.strftime("%F %H:%M", time.localtime(each["updated"] / 1000))
        turns = f"{each['turns']:3} turn{'s' if each['turns'] != 1 else ' '}"
        title = fit(each.get("problem") or each["title"], 200)
        where = f"  ({fit(each['workspace'], 200)})" * with_workspace
        lines.append(f"{fit(each['id'], 200):{width}}  {when}  {turns}  {title}{where}")
        lines += [f"    {fit(each['excerpt'], 200)}"] if "excerpt" in each else []
    return "\n".join(lines)


async def _show(ctx: Context, options: argparse.Namespace, output: Output) -> None:
    from .transcript import Transcript, as_text

    session_id = _target(ctx, options)
    transcript = Transcript(session_id, ctx.get(SESSIONS).read(session_id))
    if options.json:
        output.json(transcript.to_json())
    else:
        output.text(as_text(transcript))


async def _export(ctx: Context, options: argparse.Namespace, output: Output) -> None:
    from .export import as_html, as_markdown
    from .transcript import Transcript

    session_id, path = _target(ctx, options), options.output
    store = os.path.realpath(os.path.join(default_home(), "sessions"))
    if path and os.path.realpath(path).startswith(f"{store}/"):
        raise ConfigError(f"{path} is where the sessions themselves are kept. Export elsewhere.")
    implied = next(
        (kind for end, kind in _FORMATS.items() if (path or "").lower().endswith(end)), None
    )
    kind = options.format or implied or ("jsonl" if options.json else "markdown")
    lines = ctx.get(SESSIONS).read(session_id)
    if kind != "jsonl":
        text = (as_html if kind == "html" else as_markdown)(Transcript(session_id, lines))
        lines = iter([text.encode(errors="replace")])
    output.save(path, chain([next(lines, b"")], lines))


async def _import(ctx: Context, options: argparse.Namespace, output: Output) -> int:
    """What is whole is stored even if some is not, as this may be the only copy."""
    from .verify import check

    lines = read_export(options.file)
    header = header_in(lines[0]) if lines else None
    rest = lines[1:] if header else _without_header(lines, options)
    header = header or {}
    workspace = current_folder() if options.here else str(header.get("workspace", ""))
    if not os.path.isdir(workspace):
        cure = "Give --here, in the folder where it should go on."
        raise ConfigError(f"The session's folder {workspace or 'name'} is missing. {cure}")
    new_id, store = options.new_id or str(header.get("id")), ctx.get(SESSIONS)
    store.create(header | {"id": new_id, "workspace": workspace}, rest)
    checked = check(lambda: store.read(new_id))
    added = checked.lines - len(lines)  # a header, where the file had no line for one
    for line, problem in checked.problems[:_MAX_PROBLEMS]:
        log.error("Line %d of %s %s.", line - added, options.file, problem)
    if count := len(checked.problems):
        cure = f"To try a whole copy, in UTF-8, first run: dshpy sessions delete {new_id}"
        log.error("Faults in all: %d. The session lacks what damaged lines held. %s", count, cure)
    elif checked.history.in_turn:
        log.warning("The file ends in the middle of turn %d.", checked.history.turn)
    what = f"Imported{' with damage' * bool(count)}, for the folder {workspace}."
    _announce(options, output, new_id, what)
    return int(bool(count))


def _without_header(lines: list[bytes], options: argparse.Namespace) -> list[bytes]:
    """The lines that follow a header that is damaged or gone."""
    if not any(Lines(lines)):
        raise ConfigError(f"{options.file} is not a session: it has no header and no events.")
    if not (options.new_id and options.here):
        cure = "Give --as ID and --here, in the folder where it should go on."
        raise ConfigError(f"The header of {options.file} is damaged or gone. {cure}")
    return lines if any(Lines(lines[:1])) else lines[1:]


async def _fork(ctx: Context, options: argparse.Namespace, output: Output) -> None:
    new_id = await fork(ctx.get(SESSIONS), _target(ctx, options), options.turn, options.new_id)
    _announce(options, output, new_id, "Forked. The files are shared, and stay as they are.")


def _announce(options: argparse.Namespace, output: Output, session_id: str, what: str) -> None:
    print(fit(f"{what} Go on with: dshpy run --session {session_id} TASK", 2000), file=sys.stderr)
    output.text(json.dumps({"id": session_id}) if options.json else session_id)


async def _delete(ctx: Context, options: argparse.Namespace, output: Output) -> None:
    try:
        for session_id in options.ids:
            ctx.get(SESSIONS).delete(session_id)
            output.text(
                json.dumps({"deleted": session_id}) if options.json else f"Deleted {session_id}."
            )
    finally:
        await ctx.get(FINDER).list(None, 1)  # which takes its text out of the index


async def _verify(ctx: Context, options: argparse.Namespace, output: Output) -> int:
    from .verify import verify

    return verify(ctx, _target(ctx, options), options, output)


async def _rewind(ctx: Context, options: argparse.Namespace, output: Output) -> int:
    from .rewind import rewind

    return await rewind(ctx, _target(ctx, options), options, output)


_ACTIONS = {
    "list": _find,
    "search": _find,
    "show": _show,
    "fork": _fork,
    "rewind": _rewind,
    "export": _export,
    "import": _import,
    "verify": _verify,
    "delete": _delete,
}
