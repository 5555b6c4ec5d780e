"""Turns the shared flags into rows, and starts the runtime."""

import argparse
import gc
import os
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager

from ...boot import Layer, Row, Runtime, compose, standard_layers
from ...core.errors import ConfigError
from ...core.home import default_home
from ...core.llm import LLM
from ...core.secrets import SECRETS
from ...core.world import SPARE_WORKERS, WORLD
from ...schema import Json, is_array
from ...worker.launch import Launched
from ...worker.memory import keep_buffers_on_the_heap

FLAGS = "the command line"
_FIRST = ("secrets", "permissions", "world")
_CHOICE = ("provider", "model")
_TUNING = ("protocol", "api_key_env", "connect_timeout", "request_timeout", "context_window")


@asynccontextmanager
async def started(
    home: str,
    workspace: str,
    layers: list[Layer],
    spares: list[Launched],
    needed: Callable[[Row], bool] | None = None,
) -> AsyncGenerator[Runtime]:
    async with Runtime(home, workspace) as runtime:
        runtime.ctx.provide(SPARE_WORKERS, spares)
        rows = compose(layers)
        if spares and all(
            rows[n].plugin.startswith("builtin.") and not rows[n].disabled for n in _FIRST
        ):
            await runtime.load(layers, lambda row: row.id in _FIRST)
            if world := runtime.ctx.find(WORLD):
                await world.warm(workspace)  # it confines itself while the other rows load
        await runtime.load(layers, needed)
        gc.freeze()
        gc.enable()
        keep_buffers_on_the_heap()
        yield runtime


@asynccontextmanager
async def configured(
    options: argparse.Namespace, spares: list[Launched]
) -> AsyncGenerator[Runtime]:
    flags = model_flags(options)
    home, workspace = default_home(), current_folder()
    layers = standard_layers(home, workspace, options.patch)
    rows = compose(layers)
    layers.append(Layer(FLAGS, _rows_for(flags, rows) | _safety_rows(options, rows)))
    async with started(home, workspace, layers, spares) as runtime:
        if (secrets := runtime.ctx.find(SECRETS)) and (key := os.environ.get("DEEPSEEK_API_KEY")):
            secrets.add(key.strip())  # whichever server is in use, it must not get this one
        llm = runtime.ctx.find(LLM)
        # Only now is it certain that nothing else was set up, which DeepSeek must never displace.
        if llm and not llm.routes(runtime.ctx) and _implies_deepseek(flags):
            fallback = {"model": {"provider": "deepseek", **flags}}
            await runtime.load([*layers, Layer(FLAGS, fallback)])
        yield runtime


def model_flags(options: argparse.Namespace) -> Json:
    names = ("base_url", *_CHOICE, *_TUNING)
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise ConfigError("The current folder no longer exists. Change to another.") from None


def _safety_rows(options: argparse.Namespace, rows: dict[str, Row]) -> Json:
    """These flags change one setting of their row, and keep the others."""
    allowed = rows["approvals"].config.get("allow", [])
    allow = [*allowed, *options.allow] if options.allow and is_array(allowed) else None
    changes = [
        ("permissions", "mode", options.permission),
        ("approvals", "allow", allow),
        ("budget", "steps", options.max_steps),
    ]
    return {
        row: {**rows[row].config, key: value} for row, key, value in changes if value is not None
    }


def _rows_for(flags: Json, rows: dict[str, Row]) -> Json:
    """Flags define the [model] row, or change the row that they pick, or choose another route."""
    provider, row = flags.get("provider"), _picked(flags, rows)
    if "base_url" in flags or (_is_deepseek(provider) and not row):
        name, model = "model", flags  # anew, so that no other server's key comes along
    elif row:
        name, model = row.id, {**row.config, **flags}
    elif flags.keys() & _TUNING and not _implies_deepseek(flags):
        raise ConfigError(
            "It is not clear which server the --llm flags are for. Give its base URL."
        )
    else:
        return {"agents": {key: flags[key] for key in _CHOICE if key in flags}} if flags else {}
    route = {"provider": model.get("provider", "custom"), "model": model.get("model")}
    return {name: model, "agents": route} if flags else {}


def _picked(flags: Json, rows: dict[str, Row]) -> Row | None:
    """The one configured server that the flags mean. Its model may be another than they name."""
    wanted = flags if flags.keys() & _CHOICE else rows["agents"].config
    servers = [r for r in rows.values() if r.plugin == rows["model"].plugin and not r.disabled]
    for key, default in (("provider", "custom"), ("model", None)):
        fitting = [r for r in servers if wanted.get(key) in (None, r.config.get(key, default))]
        servers = fitting if fitting or key == "provider" else servers
    return servers[0] if len(servers) == 1 else None


def _is_deepseek(provider: object) -> bool:
    return provider in ("deepseek", "deepseek-official")


def _implies_deepseek(flags: Json) -> bool:
    # Another model's name means that the base URL was forgotten: the task must not leave.
    ours = "provider" not in flags and flags.get("model", "deepseek-").startswith("deepseek-")
    return ours and "api_key_env" not in flags and bool(os.environ.get("DEEPSEEK_API_KEY"))
