"""The settings of a chat/completions route."""

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any

from ....core.errors import ConfigError
from ....core.llm import Price
from ....wire.client import split_url
from .request import RESERVED_FIELDS

DEEPSEEK_PROVIDERS = ("deepseek", "deepseek-official")
DEEPSEEK_WINDOW = 1_048_576
DEEPSEEK_URL = "https://api.deepseek.com"


@dataclass
class Config:
    model: str
    provider: str = "custom"
    base_url: str | None = None
    api_key_env: str | None = None
    api_key: str | None = field(default=None, repr=False)
    """For programs that hold the key in memory."""
    connect_timeout: float = 30
    idle_timeout: float = 600
    request_timeout: float = 4 * 3600
    context_window: int | None = None
    price: Price | None = None
    options: dict[str, Any] = field(default_factory=dict[str, Any])
    """Further fields of each request, such as `temperature`."""

    def __post_init__(self) -> None:
        for name in ("provider", "model"):
            if not getattr(self, name).strip():
                raise ValueError(f"{name} must not be empty")
        for name in ("connect_timeout", "idle_timeout", "request_timeout", "context_window"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be greater than 0")
        if reserved := RESERVED_FIELDS & self.options.keys():
            raise ValueError(f"options must not set {min(reserved)}")
        try:
            json.dumps(self.options, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError("options must hold only what JSON can: no date, inf or nan") from None
        if self.provider in DEEPSEEK_PROVIDERS:
            self.context_window = self.context_window or DEEPSEEK_WINDOW
            self.api_key_env = self.api_key_env or "DEEPSEEK_API_KEY"
            if self.base_url is None:
                self.base_url = os.environ.get("DEEPSEEK_BASE_URL") or DEEPSEEK_URL
        if self.api_key_env is not None and not self.api_key_env.isidentifier():
            raise ValueError("api_key_env must be the name of a variable, not the key itself")
        self.base_url = _checked_url(self.base_url)

    @property
    def url(self) -> str:
        return f"{self.base_url}/chat/completions"

    def find_key(self) -> str | None:
        """Raises ConfigError if a key is expected and missing. No other variable is read."""
        if self.api_key is None and self.api_key_env is None:
            return None
        name = self.api_key_env or ""
        key = (os.environ.get(name, "") if self.api_key is None else self.api_key).strip()
        # A name in lower case may be a key that was given by mistake.
        variable = name if name.isupper() else "the variable that api_key_env names"
        source = variable if self.api_key is None else "api_key"
        if not key:
            raise ConfigError(f"the API key is missing. Set {source} to the key")
        if not re.fullmatch(r"[ -~]+", key):
            raise ConfigError(f"{source} holds a line break or a character that no key has")
        return key


def _checked_url(url: str | None) -> str:
    if url is None:
        raise ValueError("base_url must be given, such as http://localhost:8000/v1")
    url = url.strip()
    try:
        split_url(url)
    except ValueError as fault:
        raise ValueError(f"base_url {fault}") from None
    if "?" in url or "#" in url:
        raise ValueError("base_url must not have a query or a fragment")
    return url.rstrip("/")
