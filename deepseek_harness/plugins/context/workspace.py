"""Tells the model where it is, and what the project's AGENTS.md files say.

Both go in as messages, and again only when they change, so that a request only ever grows.
"""

import itertools
import time
from weakref import WeakKeyDictionary

from ...core.agents import Agent
from ...core.events import Ending
from ...core.messages import Message, user_message
from ...core.steps import PRE_STEP, Step
from ...core.world import GAPS, WORLD, Place, World, WorldError
from ...kernel import Context, Next, log
from ...worker.text import plain_text

inject = (WORLD,)

NAMES = ("AGENTS.md", "CLAUDE.md")
KIND = "workspace"
_LIMITS = {
    "read-only": "You can write only in {}, and have no network. More needs the user's approval.",
    "workspace-write": (
        "You can write in the workspace, except .git, and in {}. "
        "There is no network. More needs the user's approval."
    ),
    "danger-full-access": "There is no sandbox.",
}


def apply(ctx: Context) -> None:
    world = ctx.get(WORLD)
    places = WeakKeyDictionary[Agent, Place]()
    checked = WeakKeyDictionary[Agent, set[str]]()  # the folders looked at in this turn

    async def brief(step: Step, next: Next[Step, Step | Ending]) -> Step | Ending:
        admitted = await next(step)
        if isinstance(admitted, Ending):
            return admitted
        agent, place = step.agent, await world.describe(step.agent)
        notes: list[Message | None] = []
        if step.number == 1 or places.get(agent) != place:
            places[agent], checked[agent] = place, set()
            notes.append(_if_news(agent, "place", _describe(place)))
        for folder in (*place.folders, *_folders_just_used(agent, place)):
            if folder not in checked[agent]:
                checked[agent].add(folder)
                notes.append(
                    _if_news(agent, folder, await _instructions(world, agent, place, folder))
                )
        return admitted._replace(messages=(*filter(None, notes), *admitted.messages))

    ctx.on(PRE_STEP, brief, order=-100)


def _describe(place: Place) -> str:
    limits = _LIMITS[place.mode].format(f"{place.temporary}, which is private to this sandbox")
    lines = [
        f"Workspace: {place.workspace}",
        f"System: {place.platform}, with {place.shell}",
        f"Date: {time.strftime('%Y-%m-%d')}",
        f"Mode: {place.mode}. {limits}",
        *(GAPS[name] for name in ("writes", "servers") if name in place.lacks),
    ]
    return "\n".join(lines)


def _if_news(agent: Agent, topic: str, text: str | None) -> Message | None:
    """A message with `text`, unless that is what the model last heard on this topic."""
    source = {"kind": KIND, "topic": topic}
    told = next(
        (m.text for m in reversed(agent.session.history.messages) if m.source == source), None
    )
    if told is not None and text is None:
        text = f"The instructions for {topic} are gone, and no longer apply."
    return user_message(text, KIND, topic=topic) if text is not None and text != told else None


def _folders_just_used(agent: Agent, place: Place) -> list[str]:
    """From the workspace down to each file that the last step's tools touched."""
    messages = reversed(agent.session.history.messages)
    folders: list[str] = []
    for result in itertools.takewhile(lambda message: message.role == "tool", messages):
        path = result.meta.get("path") if result.meta else None
        if isinstance(path, str) and path.startswith(inside := f"{place.workspace}/"):
            folders += (path[:at] for at in range(len(inside), len(path)) if path[at] == "/")
    return folders


async def _instructions(world: World, agent: Agent, place: Place, folder: str) -> str | None:
    for path in (f"{folder}/{name}" for name in NAMES):
        try:
            version, data = await world.read(agent, path)
        except WorldError as error:
            if error.code != "not_found":
                log.warning("Instructions skipped: %s", error)
            continue
        if not version.path.startswith(f"{place.folders[0].rstrip('/')}/"):
            log.warning("Instructions skipped: %s is a link that leaves the project", path)
        elif text := plain_text(data, world.encoding).strip():
            if "\ufffd" in text:
                log.warning(
                    "%s is not %s. Save it so, or set world.encoding.", path, world.encoding
                )
            limit = agent.result_limit
            cut = f"\n[Cut at {limit:,} characters.]" * (len(text) > limit)
            return f"Instructions from {path}, for that folder:\n\n{text[:limit]}{cut}"
    return None
