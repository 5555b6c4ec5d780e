"""Provides `world` on this machine, through one worker process for each workspace."""

from dataclasses import dataclass

from ...core.secrets import SECRETS
from ...core.world import WORLD
from ...kernel import Context
from .environment import command_environment
from .pool import Pool
from .provider import WorkerWorld

inject = (SECRETS,)


@dataclass
class Config:
    pass_env: tuple[str, ...] = ()
    """Variables that commands get although they look like secrets."""


def apply(ctx: Context, config: Config) -> None:
    secrets = ctx.get(SECRETS)
    world = WorkerWorld(Pool(ctx), lambda: command_environment(secrets, config.pass_env))
    ctx.provide(WORLD, world)
