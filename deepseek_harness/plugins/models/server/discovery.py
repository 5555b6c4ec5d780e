"""Asks a server for its models and their real windows. Its answers say what it is, not its URL."""

import asyncio
import re
from typing import Any

from ....core.errors import ConfigError, HarnessError, LlmError
from ....schema import Json, is_array, is_object
from .connection import Connection
from .known import Facts

SECONDS = 5
# DeepSeek; vLLM and SGLang; OpenRouter; LiteLLM and Anthropic; llama.cpp.
_WINDOWS = ("context_window", "max_model_len", "context_length", "max_input_tokens", "meta.n_ctx")


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if is_object(value) else None
    return value


def _entries(value: Any, path: str) -> list[Json]:
    found = _at(value, path)
    return [entry for entry in found if is_object(entry)] if is_array(found) else []


def _size(*candidates: Any) -> int | None:
    return next((each for each in candidates if type(each) is int and each >= 256), None)


def _includes(names: Any, name: str) -> bool | None:
    return name in names if is_array(names) else None


def is_named(listed: object, model: str) -> bool:
    return listed in (model, f"{model}:latest")


async def list_models(connection: Connection) -> dict[str, Facts]:
    """Raises LlmError."""
    models: dict[str, Facts] = {}
    for entry in _entries(await connection.fetch(connection.config.models_url, SECONDS), "data"):
        modalities = entry.get("input_modalities") or _at(entry, "architecture.input_modalities")
        window, output = (
            _size(*(_at(entry, path) for path in _WINDOWS)),
            _size(entry.get("max_output_tokens")),
        )
        models[str(entry.get("id"))] = Facts(window, output, _includes(modalities, "image"))
    return models


async def only_model(connection: Connection) -> str:
    try:
        names = list(await list_models(connection))
    except LlmError as error:
        raise ConfigError(
            f"no model is named, and the server does not list its own. {error}"
        ) from error
    if len(names) != 1:
        raise ConfigError(
            f"name a model with --llm-model. The server has: {', '.join(names[:50]) or 'none'}"
        )
    return names[0]


async def discover(connection: Connection, model: str) -> tuple[Facts, bool]:
    """What the server tells, and whether it may tell more once the model has been loaded."""
    try:
        models = await list_models(connection)
    except LlmError as error:
        if error.failure.status is None:  # the request itself will report this
            return Facts(), error.failure.code == "provider_unreachable"
        models = {}
    own = [facts for name, facts in models.items() if is_named(name, model)]
    facts = (own or [*models.values()] * (len(models) == 1) or [Facts()])[
        0
    ]  # llama.cpp takes any name
    if facts.window and facts.images is not None:
        return facts, False
    root = str(connection.config.base_url).removesuffix("/v1")

    async def ask(path: str) -> Any:
        try:
            return await connection.fetch(root + path, SECONDS)
        except HarnessError:
            return None

    if facts.window:
        return facts.over(_of_llama_cpp(await ask("/props"))), False
    props, running, studio = await asyncio.gather(
        ask("/props"), ask("/api/ps"), ask("/api/v1/models")
    )
    facts = facts.over(_of_llama_cpp(props)).over(_of_lm_studio(studio, model))
    if is_array(_at(running, "models")):
        loaded = [
            entry for entry in _entries(running, "models") if is_named(entry.get("name"), model)
        ]
        facts = facts.over(Facts(_size(*(entry.get("context_length") for entry in loaded))))
        facts = facts.over(await _of_ollama(connection, root, model))
    return facts, not facts.window and is_array(
        _at(running, "models") if running else _at(studio, "models")
    )


def _of_llama_cpp(props: Any) -> Facts:
    vision = _at(props, "modalities.vision")
    return Facts(
        _size(_at(props, "default_generation_settings.n_ctx")),
        None,
        vision if type(vision) is bool else None,
    )


def _of_lm_studio(listing: Any, model: str) -> Facts:
    for entry in _entries(listing, "models"):
        for instance in _entries(entry, "loaded_instances"):
            if model in (entry.get("key"), instance.get("id")):
                return Facts(
                    _size(_at(instance, "config.context_length")),
                    None,
                    _at(entry, "capabilities.vision"),
                )
    return Facts()


async def _of_ollama(connection: Connection, root: str, model: str) -> Facts:
    try:
        shown = await connection.fetch(f"{root}/api/show", SECONDS, {"model": model})
    except HarnessError:
        return Facts()
    setting = re.search(r"num_ctx\s+(\d{1,9})", str(_at(shown, "parameters")))
    return Facts(setting and int(setting[1]), None, _includes(_at(shown, "capabilities"), "vision"))
