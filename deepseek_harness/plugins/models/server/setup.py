"""Provides `setup`: tries a server's settings, and writes them to `model.toml` in the home."""

import json
import os
import tomllib

from ....core.errors import ConfigError, LlmError
from ....core.home import HOME, make_private, write_whole
from ....core.network import NETWORK
from ....core.policy import POLICY
from ....core.secrets import SECRETS
from ....core.setup import SETUP
from ....kernel import Context
from ....schema import Json, SchemaError, is_array, is_object, shape_of
from ....worker.text import plain_text
from .config import Config as Server  # under its own name it would be this plugin's
from .connection import Connection
from .discovery import list_models

inject = (HOME, NETWORK, POLICY, SECRETS)


def apply(ctx: Context) -> None:
    ctx.provide(SETUP, ModelSetup(ctx))


class ModelSetup:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    async def probe(self, settings: Json, key: str | None) -> tuple[Json, list[str]]:
        settings = self._with_earlier(settings, key)
        config, scope = _checked(settings, key), self._ctx.scope()
        try:
            return settings, list(await list_models(Connection(scope, config)))
        except LlmError as error:
            if error.failure.status != 404:
                raise
        finally:
            await scope.close()
        if not str(config.base_url).endswith("/v1"):  # the commonest slip
            mended, models = await self.probe(
                {**settings, "base_url": f"{config.base_url}/v1"}, key
            )
            return (mended if models else settings), models
        return settings, []

    def save(self, settings: Json, key: str | None) -> list[str]:
        self._ctx.get(POLICY).check_endpoint(_checked(settings, key).url)
        home = self._ctx.get(HOME)
        files = {"model.key": f"{key}\n"} if key else {}
        row = {**settings, **({"api_key_file": os.path.join(home, "model.key")} if key else {})}
        lines = (f"{name} = {_toml(value)}\n" for name, value in row.items())
        files["model.toml"] = "".join(["[model]\n", *lines])
        try:
            make_private(home)
            for name, text in files.items():
                write_whole(os.path.join(home, name), [text.encode()])
        except OSError as error:
            raise ConfigError(f"Cannot write in {home}: {error.strerror}.") from error
        return [os.path.join(home, name) for name in files]

    def _with_earlier(self, settings: Json, key: str | None) -> Json:
        """For the same server, what was saved before stays unless it is given anew."""
        try:
            with open(os.path.join(self._ctx.get(HOME), "model.toml"), "rb") as file:
                earlier: Json = tomllib.loads(plain_text(file.read())).get("model", {})
        except FileNotFoundError:
            return settings
        if _server_of(earlier) != _server_of(settings):
            return settings
        replaced = {
            "model",
            *["api_key_env", "api_key_file"] * bool(key or "api_key_env" in settings),
        }
        return {k: v for k, v in earlier.items() if k not in replaced} | settings


def _server_of(settings: Json) -> str:
    return str(settings.get("base_url", settings.get("provider"))).rstrip("/").removesuffix("/v1")


def _toml(value: object) -> str:
    if is_object(value):
        return f"{{ {', '.join(f'{_toml(k)} = {_toml(v)}' for k, v in value.items())} }}"
    if is_array(value):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _checked(settings: Json, key: str | None) -> Server:
    if "api_key" in settings:
        raise ConfigError("The set-up takes the key apart from the settings.")
    try:
        return shape_of(Server).check({**settings, "api_key": key}, "")
    except SchemaError as fault:
        raise ConfigError(f"{fault}.") from None
