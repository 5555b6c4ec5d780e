"""`dshpy setup`: asks for a server, tries it, and saves it. Flags answer questions in advance."""

import argparse
import asyncio
import getpass
import os
import sys
from collections.abc import Callable
from typing import Any

from ...boot import Layer, compose, standard_layers
from ...core.errors import ConfigError
from ...core.home import default_home
from ...core.setup import SETUP, Setup
from ...kernel import resolve
from ...schema import Json
from ...worker.launch import Launched
from .screen import confirm, fit, harmless
from .startup import current_folder, model_flags, started

_ROWS = ("secrets", "network", "setup")


def main(options: argparse.Namespace, spares: list[Launched]) -> int:
    home, here, settings = default_home(), current_folder(), model_flags(options)
    layers = [*standard_layers(home, here, options.patch), Layer("the set-up", {"setup": {}})]

    def with_setup(work: Callable[[Setup], object]) -> Any:
        """No event loop runs while a person types, so Ctrl-C works as usual."""

        async def run() -> object:
            async with started(home, here, layers, [], lambda row: row.id in _ROWS) as runtime:
                return await resolve(work(runtime.ctx.get(SETUP)))

        return asyncio.run(run())

    if not settings.keys() & {"base_url", "provider"}:
        url = _ask("The server's URL, such as http://localhost:8000/v1 (empty for DeepSeek): ")
        settings |= {"base_url": url} if url else {"provider": "deepseek"}
    key = _ask_for_key(settings)
    settings, models = with_setup(lambda setup: setup.probe(settings, key))
    settings["model"] = settings.get("model") or _choose(models)
    if key and not confirm("Keep the key, in a file that only you can read?"):
        variable = settings["api_key_env"] = (
            "DEEPSEEK_API_KEY" if "base_url" not in settings else "DSHPY_API_KEY"
        )
        print(f"Then put it in {variable} before each run.")
        key = None
    print(harmless(f"Saved {' and '.join(with_setup(lambda setup: setup.save(settings, key)))}."))
    origin = compose(standard_layers(home, here))["model"].origin
    if os.path.basename(origin) != "model.toml":
        print(harmless(f"But [model] in {origin} wins over it. Take that table out."))
    print('Check it with `dshpy doctor`, and start with `dshpy run "TASK"`.')
    return 0


def _ask(question: str) -> str:
    if not sys.stdin.isatty():
        raise ConfigError("Nobody is here to ask. Give --llm-base-url URL and --llm-model NAME.")
    print(question, end="", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise KeyboardInterrupt
    return line.strip()


def _ask_for_key(settings: Json) -> str | None:
    at_hand = "api_key_env" in settings or (
        "base_url" not in settings and os.environ.get("DEEPSEEK_API_KEY")
    )
    if at_hand or not sys.stdin.isatty():
        return None
    return (
        getpass.getpass("Its API key (not shown; empty for none, or to keep it): ").strip() or None
    )


def _choose(models: list[str]) -> str:
    if len(models) == 1:
        return models[0]
    for number, name in enumerate(models, 1):
        print(f"{number:3}  {fit(name, 100)}", file=sys.stderr)
    while not (answer := _ask("The model's number or name: " if models else "The model's name: ")):
        pass
    return (
        models[int(answer) - 1] if answer.isdecimal() and 0 < int(answer) <= len(models) else answer
    )
