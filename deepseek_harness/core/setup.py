"""The first-run set-up, which every front end offers in its own way."""

from typing import Protocol

from ..kernel import Service
from ..schema import Json


class Setup(Protocol):
    """`settings` are those of the `model` row, without the key. Each method raises HarnessError."""

    async def probe(self, settings: Json, key: str | None) -> tuple[Json, list[str]]:
        """Ask the server for its models. Returns the settings, mended if need be, and those."""
        ...

    def save(self, settings: Json, key: str | None) -> list[str]:
        """Write them, and the key if one is given, for their owner only. Returns the files."""
        ...


SETUP = Service[Setup]("setup")
