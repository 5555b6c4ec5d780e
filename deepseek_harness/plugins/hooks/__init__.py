"""Runs the user's commands at five points of a session, in Claude Code's convention."""

from ...core.steps import PRE_STEP, STOPPING
from ...core.tools import GUARD, POST_EXECUTE, PRE_EXECUTE, TOOLS
from ...core.world import WORLD
from ...kernel import Context
from .config import Config
from .points import Points
from .runner import Runner

__all__ = ["Config", "apply", "inject"]

inject = (TOOLS, WORLD)


def apply(ctx: Context, config: Config) -> None:
    points = Points(Runner(ctx.get(WORLD), config), ctx.get(TOOLS))
    ctx.on(PRE_STEP, points.before_step, order=-150)
    ctx.on(PRE_EXECUTE, points.before_tool, order=100)  # they see what will really run
    ctx.on(GUARD, lambda _: None)  # as a guard, it holds calls back while it reloads
    ctx.on(POST_EXECUTE, points.after_tool)
    ctx.on(STOPPING, points.at_stop)
