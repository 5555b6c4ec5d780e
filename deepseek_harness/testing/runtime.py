"""Starts the real plugin tree for a test."""

import os
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from ..boot import Layer, Runtime, bundle
from ..schema import Json


@asynccontextmanager
async def running(
    home: str | os.PathLike[str], url: str | None = None, rows: Json | None = None
) -> AsyncGenerator[Runtime]:
    """The base bundle, with the route `custom/test` at `url`, and `rows` as a patch over both."""
    patch = dict(rows or {})
    if url:
        patch["model"] = {
            "base_url": url,
            "model": "test",
            "discover": False,
            **patch.get("model", {}),
        }
    async with Runtime(os.fspath(home), os.getcwd()) as runtime:
        await runtime.load([bundle("base"), Layer("the test", patch)])
        yield runtime
