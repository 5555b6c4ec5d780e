"""Provides `world` on this machine, through confined worker processes."""

import os
from functools import partial

from ...core.errors import ConfigError
from ...core.home import HOME, SOURCES
from ...core.permissions import MODE_CHANGED, PERMISSIONS
from ...core.policy import POLICY
from ...core.secrets import SECRETS
from ...core.world import WORLD
from ...kernel import Context
from .config import Config
from .environment import command_environment
from .plan import make_plan
from .pool import Pool
from .provider import WorkerWorld

__all__ = ["Config", "apply", "inject"]

inject = (HOME, PERMISSIONS, POLICY, SECRETS, SOURCES)


def apply(ctx: Context, config: Config) -> None:
    if config.writable and not ctx.get(POLICY).grants("/"):
        raise ConfigError(f"`writable` is forbidden by {ctx.get(POLICY).origin}")
    for path in map(os.path.expanduser, config.writable):
        if os.path.isabs(path) and not os.path.lexists(path) and not path.startswith("/dev/"):
            os.makedirs(path)  # only what exists can be opened to commands
    secrets = ctx.get(SECRETS)
    pool = Pool(ctx, partial(make_plan, config, ctx.get(HOME), ctx.get(SOURCES)))
    ctx.on(MODE_CHANGED, pool.follow_modes)
    environment = partial(command_environment, secrets, config.pass_env)
    ctx.provide(WORLD, WorkerWorld(pool, environment, config.encoding, ctx.get(POLICY).grants))
