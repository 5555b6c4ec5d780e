"""Records what each turn does to files, and provides `rewinder`, which goes back."""

import os

from ...core.agents import ENDING, LOGGED, Agent
from ...core.home import HOME
from ...core.revisit import REWINDER, Rewinding
from ...core.sessions import SESSIONS
from ...core.world import FILE, PROCESS, WORLD
from ...kernel import Context
from .recorder import Recorder

inject = (HOME, SESSIONS, WORLD)


def apply(ctx: Context) -> None:
    recorder = Recorder(ctx.get(WORLD), os.path.join(ctx.get(HOME), "files"))
    # Last among the guards, so that only what will happen is recorded.
    ctx.on(FILE, recorder.before_file, order=1000)
    ctx.on(PROCESS, recorder.before_command, order=1000)
    ctx.on(LOGGED, recorder.on_event)
    ctx.on(ENDING, recorder.end_span)

    class LazyRewinder:
        async def rewind(self, agent: Agent, turn: int | None, **options: bool) -> Rewinding:
            from .rewinder import Rewind

            async with agent.between_turns:
                await recorder.end_span(agent)  # one that a crash left open
                job = Rewind(
                    ctx.name, agent, ctx.get(SESSIONS), ctx.get(WORLD), recorder.vault(agent)
                )
                return await job.run(turn, **options)

    ctx.provide(REWINDER, LazyRewinder())
