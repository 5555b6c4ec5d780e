"""Errors whose message is for the reader: it names the cause and, where there is one, the cure."""

from typing import NamedTuple

from ..schema import Json


class HarnessError(Exception):
    """An expected error. Front ends show its message and no traceback."""


class ConfigError(HarnessError):
    """Bad usage or settings."""


class StorageError(HarnessError):
    """A session cannot be opened or written."""


class ToolError(HarnessError):
    """A tool could not do what was asked. The model reads the message."""


class Failure(NamedTuple):
    """Why a request or a turn failed: a fact, on which policy plugins decide."""

    code: str
    message: str
    retryable: bool = False
    status: int | None = None
    retry_after: float | None = None
    window: int | None = None
    """The context's real size, if an overflow names it."""

    def to_json(self) -> Json:
        facts = {"status": self.status, "retryAfter": self.retry_after, "window": self.window}
        known = {name: value for name, value in facts.items() if value is not None}
        return {"code": self.code, "message": self.message, "retryable": self.retryable, **known}

    @staticmethod
    def from_json(data: Json) -> "Failure":
        facts = (data.get(name) for name in ("status", "retryAfter", "window"))
        return Failure(data["code"], data["message"], data.get("retryable", False), *facts)


class LlmError(HarnessError):
    """A failure on its way up the stack."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure
