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
        window = _size(*(_at(entry, path) for path in _WINDOWS))
        # LiteLLM tells a model's size, whatever the server behind it does.
        refuses = True if window and "max_input_tokens" not in entry else None
        output, images = _size(entry.get("max_output_tokens")), _includes(modalities, "image")
        models[str(entry.get("id"))] = Facts(window, output, images, refuses)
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
    only = [*models.values()] if len(models) == 1 else []  # llama.cpp takes any name for it
    facts = (own or only or [Facts()])[0]
    if facts.window and facts.images is not None:
        return facts, False
    root = str(connection.config.base_url).removesuffix("/v1")

    async def ask(path: str, body: object = None, seconds: float = SECONDS) -> Any:
        try:
            return await connection.fetch(root + path, seconds, body)
        except HarnessError:
            return None

    if facts.window:
        return facts.over(_of_llama_cpp(await ask("/props"))), False
    props, running, studio = await asyncio.gather(
        *map(ask, ("/props", "/api/ps", "/api/v1/models"))
    )
    facts = facts.over(_of_llama_cpp(props)).over(_of_lm_studio(studio, model))
    if not is_array(_at(running, "models")):
        return facts, not facts.window and is_array(_at(studio, "models"))
    shown = await ask("/api/show", {"model": model})
    facts = facts.over(_of_ollama(running, shown, model))
    if not facts.window:  # it tells only of a loaded model, and a request without a prompt loads it
        await ask("/api/generate", {"model": model}, connection.config.first_token_timeout)
        facts = facts.over(_of_ollama(await ask("/api/ps"), shown, model))
    return facts, not facts.window


def _of_llama_cpp(props: Any) -> Facts:
    window = _size(_at(props, "default_generation_settings.n_ctx"))
    vision = _at(props, "modalities.vision")
    return Facts(window, None, vision if type(vision) is bool else None, True if window else None)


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


def _of_ollama(running: Any, shown: Any, model: str) -> Facts:
    loaded = [each for each in _entries(running, "models") if is_named(each.get("name"), model)]
    setting = re.search(r"num_ctx\s+(\d{1,9})", str(_at(shown, "parameters")))
    window = _size(*(each.get("context_length") for each in loaded), setting and int(setting[1]))
    return Facts(window, None, _includes(_at(shown, "capabilities"), "vision"), False)
