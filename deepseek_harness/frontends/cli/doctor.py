"""`dshpy doctor`: walks from the settings to a real tool call, and names each fault and its fix."""

import argparse
import asyncio
from collections.abc import AsyncIterator

from ...boot import WorkspaceSettings
from ...core.agents import AGENTS
from ...core.errors import HarnessError, LlmError
from ...core.home import HOME
from ...core.network import NETWORK, Finding
from ...core.permissions import FULL_ACCESS, PERMISSIONS
from ...core.policy import POLICY
from ...core.secrets import SECRETS
from ...core.world import WORLD
from ...kernel import Context
from ...worker.launch import Launched
from .output import Output
from .screen import harmless
from .startup import configured, current_folder


def main(options: argparse.Namespace, spares: list[Launched]) -> int:
    return asyncio.run(_examine(options, spares))


async def _examine(options: argparse.Namespace, spares: list[Launched]) -> int:
    output, failed = Output(), list[str]()

    def show(stage: str, ok: bool, text: str) -> None:
        output.text(
            harmless(
                f"{'✗' if not ok else '!' if stage == 'Not enforced' else '✓'} {stage:14}{text}"
            )
        )
        failed.extend([stage] * (not ok))

    try:
        async with configured(options, spares) as runtime:
            for stages in (_settings, _servers, _sandbox):
                async for stage, ok, text in stages(runtime.ctx):
                    show(stage, ok, runtime.ctx.get(SECRETS).mask(text))
    except HarnessError as error:
        if options.model is None and _is_the_servers(error):  # then the stages say more
            options.model = "(unknown)"
            return await _examine(options, [])
        show("Configuration", False, str(error))
        return 2
    output.text(f"\nFailed: {', '.join(failed)}." if failed else "\nAll is well.")
    return int(bool(failed))


def _is_the_servers(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, LlmError) or _is_the_servers(error.__cause__))


async def _settings(ctx: Context) -> AsyncIterator[Finding]:
    try:
        yield Finding("Configuration", True, f"the model is {ctx.get(AGENTS).default_route()}")
    except HarnessError as error:
        yield Finding("Configuration", False, str(error))
    settings = WorkspaceSettings(ctx.get(HOME), current_folder())
    own = "trusted" if settings.trusted_layer() else "not trusted, so ignored"
    yield Finding(
        "Workspace", True, current_folder() + f" (its settings are {own})" * settings.exists
    )
    yield Finding("Policy", True, ctx.get(POLICY).origin or "none")


async def _servers(ctx: Context) -> AsyncIterator[Finding]:
    network = ctx.get(NETWORK)
    for endpoint, proxy in network.endpoints():
        yield Finding(
            "Can contact",
            True,
            f"{endpoint.url}, for {endpoint.purpose}" + f", through {proxy}" * bool(proxy),
        )
        async for finding in network.examine(endpoint):
            yield finding
    yield Finding(
        "Other hosts", True, "none, unless a hook, a plugin of yours or an approved command does"
    )


async def _sandbox(ctx: Context) -> AsyncIterator[Finding]:
    place = await ctx.get(WORLD).inspect(current_folder(), ctx.get(PERMISSIONS).default)
    layers = ", ".join(place.layers) or (
        "none, as the mode says" if place.mode == FULL_ACCESS else "none"
    )
    cure = ". Allow user namespaces, or use Linux 5.13 or newer with Landlock" * (not place.layers)
    confined = "writes" not in place.lacks
    yield Finding("Sandbox", confined, f"{layers}, in the mode {place.mode}{cure * (not confined)}")
    for gap in place.gaps:
        yield Finding("Not enforced", True, gap)
