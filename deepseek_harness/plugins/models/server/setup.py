"""Provides `setup`: tries a server's settings, and writes them to `model.toml` in the home."""

import json
import os

from ....core.errors import ConfigError, LlmError
from ....core.home import HOME, for_owner, make_private
from ....core.network import NETWORK
from ....core.policy import POLICY
from ....core.secrets import SECRETS
from ....core.setup import SETUP
from ....kernel import Context
from ....schema import Json, SchemaError, shape_of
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
        scope, config = self._ctx.scope(), _checked(settings, key)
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
        lines = (
            f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in row.items()
        )
        files["model.toml"] = "".join(["[model]\n", *lines])
        try:
            make_private(home)
            for name, text in files.items():
                with open(draft := os.path.join(home, f"{name}~"), "wb", opener=for_owner) as file:
                    file.write(text.encode())
                os.replace(draft, os.path.join(home, name))
            if not key and os.path.exists(old := os.path.join(home, "model.key")):
                os.unlink(old)
        except OSError as error:
            raise ConfigError(f"Cannot write in {home}: {error.strerror}.") from error
        return [os.path.join(home, name) for name in files]


def _checked(settings: Json, key: str | None) -> Server:
    if "api_key" in settings or not all(
        isinstance(v, str | int | float) for v in settings.values()
    ):
        raise ConfigError("The set-up takes only plain settings, and the key apart from them.")
    try:
        return shape_of(Server).check({**settings, "api_key": key}, "")
    except SchemaError as fault:
        raise ConfigError(f"{fault}.") from None
