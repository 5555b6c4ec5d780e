"""Turns the shared flags into rows, and starts the runtime."""

import argparse
import gc
import os
from collections.abc import AsyncGenerator, Iterable
from contextlib import asynccontextmanager

from ...boot import Layer, Row, Runtime, compose, standard_layers
from ...core.errors import ConfigError
from ...core.home import default_home
from ...core.llm import LLM
from ...core.world import SPARE_WORKERS
from ...schema import Json
from ...worker.launch import Launched

FLAGS = "the command line"
DEFAULT_MODEL = "deepseek-flash"
_CHOICE = ("provider", "model")
_TUNING = ("api_key_env", "connect_timeout", "request_timeout", "context_window")


@asynccontextmanager
async def started(
    home: str, rows: Iterable[Row], spares: list[Launched]
) -> AsyncGenerator[Runtime]:
    async with Runtime(home) as runtime:
        runtime.ctx.provide(SPARE_WORKERS, spares)
        await runtime.load(rows)
        gc.freeze()
        gc.enable()
        yield runtime


@asynccontextmanager
async def configured(
    options: argparse.Namespace, spares: list[Launched]
) -> AsyncGenerator[Runtime]:
    names = ("base_url", *_CHOICE, *_TUNING)
    flags = {name: value for name in names if (value := getattr(options, name)) is not None}
    home = default_home()
    layers = standard_layers(home, options.patch)
    layers.append(Layer(FLAGS, _rows_for(flags, compose(layers))))
    async with started(home, compose(layers).values(), spares) as runtime:
        llm = runtime.ctx.find(LLM)
        # Only now is it certain that nothing else was set up, which DeepSeek must never displace.
        if llm and not llm.routes(runtime.ctx) and _implies_deepseek(flags):
            fallback = {"model": {"provider": "deepseek", "model": DEFAULT_MODEL, **flags}}
            await runtime.load([compose([*layers, Layer(FLAGS, fallback)])["model"]])
        yield runtime


def _rows_for(flags: Json, rows: dict[str, Row]) -> Json:
    """Flags define the [model] row, or change the one that exists, or choose among other routes."""
    known, provider = rows["model"], flags.get("provider")
    if "base_url" in flags:
        if "model" not in flags and not _is_deepseek(provider):
            raise ConfigError("--llm-base-url needs --llm-model, the model's name on that server.")
        model = {"model": DEFAULT_MODEL, **flags}  # anew: another server's key must not come along
    elif not known.disabled and provider in (None, known.config.get("provider", "custom")):
        model = {**known.config, **flags} if flags else None
    else:
        model = {"model": DEFAULT_MODEL, **flags} if _is_deepseek(provider) else None
    tables: Json = {"model": model} if model else {}
    if "base_url" in flags or flags.keys() & _CHOICE:
        chosen = {"provider": "custom", **model} if model else flags
        tables["agents"] = {name: chosen[name] for name in _CHOICE if name in chosen}
    return tables


def _is_deepseek(provider: object) -> bool:
    return provider in ("deepseek", "deepseek-official")


def _implies_deepseek(flags: Json) -> bool:
    # Another model's name means that the base URL was forgotten: the task must not leave.
    ours = "provider" not in flags and flags.get("model", DEFAULT_MODEL).startswith("deepseek-")
    return ours and "api_key_env" not in flags and bool(os.environ.get("DEEPSEEK_API_KEY"))
