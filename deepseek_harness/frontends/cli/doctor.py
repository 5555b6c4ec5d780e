"""`dshpy doctor`: says what is really in force in this folder, on this machine."""

import argparse
import asyncio
import os

from ...boot import WorkspaceSettings
from ...core.home import HOME
from ...core.permissions import FULL_ACCESS, PERMISSIONS
from ...core.policy import POLICY
from ...core.world import WORLD
from ...worker.launch import Launched
from .screen import harmless
from .startup import configured


def main(options: argparse.Namespace, spares: list[Launched]) -> int:
    return asyncio.run(_examine(options, spares))


async def _examine(options: argparse.Namespace, spares: list[Launched]) -> int:
    async with configured(options, spares) as runtime:
        ctx, here = runtime.ctx, os.getcwd()
        place = await ctx.get(WORLD).inspect(here, ctx.get(PERMISSIONS).default)
        settings = WorkspaceSettings(ctx.get(HOME), here)
        own = "trusted" if settings.trusted_layer() else "not trusted, so ignored"
        nothing = "none, as the mode says" if place.mode == FULL_ACCESS else "none"
        findings = [
            ("Workspace", place.workspace),
            ("Its settings", own if settings.exists else "none"),
            ("Policy", ctx.get(POLICY).origin or "none"),
            ("Mode", place.mode),
            ("Sandbox", ", ".join(place.layers) or nothing),
            *(("Not enforced", gap) for gap in place.gaps),
        ]
        for topic, finding in findings:
            print(harmless(f"{topic:14}{finding}"))
        return int("writes" in place.lacks)
