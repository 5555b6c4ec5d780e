"""`dshpy sessions rewind`: shows what going back would do, and does it on a yes."""

import argparse
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial

from ...core.agents import AGENTS
from ...core.archive import events_of
from ...core.revisit import REWINDER, Rewinding
from ...core.sessions import SESSIONS
from ...core.timeline import Timeline
from ...kernel import Context
from .output import Output
from .screen import confirm, harmless
from .startup import current_folder

_ACTIONS = {
    "restore": "restore",
    "delete": "delete ",
    "lost": "cannot restore, as no copy was kept:",
}


async def rewind(ctx: Context, session_id: str, options: argparse.Namespace, output: Output) -> int:
    next(ctx.get(SESSIONS).read(session_id), None)  # opening would create one that is missing
    agent = await ctx.get(AGENTS).open(current_folder(), session_id=session_id)
    parts = {"conversation": options.only != "files", "files": options.only != "conversation"}
    go = partial(ctx.get(REWINDER).rewind, agent, **parts)
    turn, force = None if options.undo else options.turn, options.force
    if turn is None and not options.undo:
        turn = await _next_turn(Timeline(events_of(ctx.get(SESSIONS).read(session_id))), go, force)
    plan = await go(turn)
    if not options.json:
        output.text(_describe(plan, turn, agent.workspace, force))
    agreed = _has_steps(plan)
    if agreed and not options.yes:
        agreed = confirm("Go back?") if sys.stdin.isatty() and not options.json else False
        if agreed and not force and any(step.conflict for step in plan.files):
            force = confirm("Overwrite your own changes too?")
        if not agreed:
            print("Nothing was changed. To do this unasked, give --yes.", file=sys.stderr)
    done = await go(turn, apply=True, force=force) if agreed else plan
    left = [step for step in done.files if step.action == "lost" or (step.conflict and not force)]
    faults = [gap for gap in done.gaps if gap not in plan.gaps]
    if options.json:
        files = [{**step._asdict(), "path": _readable(step.path)} for step in done.files]
        output.json({**done._asdict(), "files": files, "turn": turn, "applied": agreed})
    elif agreed:
        kept = [f"Files left as they are: {len(left)}."] * bool(left)
        undo = f"Done. To take it back: dshpy sessions rewind {session_id} --undo"
        output.text(harmless("\n".join([*faults, *kept, undo])))
    return int(agreed and bool(left or faults))


async def _next_turn(
    timeline: Timeline, preview: Callable[[int], Awaitable[Rewinding]], force: bool
) -> int:
    """The latest turn. After a rewind, the one before, unless that rewind can go further."""
    if (turn := timeline.back_at) is None:
        return next(iter(timeline.earlier_turns()), 0)
    rest = await preview(turn)
    doable = [s for s in rest.files if s.action != "lost" and (force or not s.conflict)]
    if not _has_steps(rest._replace(files=doable)):
        for earlier in timeline.earlier_turns():
            if _has_steps(await preview(earlier)):
                return earlier
    return turn


def _has_steps(plan: Rewinding) -> bool:
    return bool(plan.files or plan.removed_messages or plan.restored_messages)


def _readable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _describe(plan: Rewinding, turn: int | None, workspace: str, force: bool) -> str:
    lines = ["Back to before " + ("the last rewind:" if turn is None else f"turn {turn}:")]
    lines += [f"  forget {plan.removed_messages} messages"] * bool(plan.removed_messages)
    lines += [f"  bring back {plan.restored_messages} messages"] * bool(plan.restored_messages)
    warning = " (has changes of yours" + (
        ", which --force overwrites)" if force else "; needs --force)"
    )
    for path, action, conflict in plan.files:
        name = _readable(path.removeprefix(os.path.join(workspace, ""))).replace("\n", "\\n")
        lines.append(f"  {_ACTIONS[action]} {name}{warning * (conflict and action != 'lost')}")
    return harmless("\n".join([*lines, *["  nothing to do"] * (len(lines) == 1), *plan.gaps]))
