"""The settings of a route on a model server."""

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any, Literal

from ....core.errors import ConfigError
from ....core.home import whole_path
from ....core.llm import LIMIT_FIELDS, Price
from ....schema import shape_of
from ....wire.http import encode_head
from ....wire.urls import split_url
from ....worker.text import plain_text
from .encoding import RESERVED_FIELDS

DEEPSEEK_PROVIDERS = ("deepseek", "deepseek-official")
DEEPSEEK_URL = "https://api.deepseek.com"
_POSITIVE = (
    "connect_timeout first_token_timeout idle_timeout request_timeout context_window".split()
)
_FRAMING_HEADERS = {"host", "content-length", "transfer-encoding", "accept-encoding"}


@dataclass
class Config:
    model: str | None = None
    """If the server has only one, it need not be named."""
    provider: str = "custom"
    protocol: Literal["chat", "anthropic"] = "chat"
    base_url: str | None = None
    api_key_env: str | None = None
    api_key_file: str | None = None
    api_key: str | None = field(default=None, repr=False)
    """For programs that hold the key in memory."""
    key_header: str | None = None
    headers: dict[str, str] = field(default_factory=dict[str, str], repr=False)
    headers_env: dict[str, str] = field(default_factory=dict[str, str])
    """For each header that is a secret, the variable that holds it."""
    query: dict[str, str] = field(default_factory=dict[str, str], repr=False)
    connect_timeout: float = 30
    first_token_timeout: float = 1800
    idle_timeout: float = 600
    request_timeout: float = 4 * 3600
    context_window: int | None = None
    images: bool | None = None
    discover: bool = True
    strict: bool = False
    infer_finish: bool = False
    """For a gateway that never sends a finish reason. A cut reply then passes for a whole one."""
    price: Price | None = None
    options: dict[str, Any] = field(default_factory=dict[str, Any])
    """Further fields of each request, such as `temperature`."""

    def __post_init__(self) -> None:
        for name in ("provider", "model"):
            if (value := getattr(self, name)) is not None and not value.strip():
                raise ValueError(f"{name} must not be empty")
        for name in _POSITIVE:
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be greater than 0")
        if self.provider in DEEPSEEK_PROVIDERS:
            self._fill_in_deepseek()
        if not all(
            name.isidentifier() for name in (self.api_key_env or "_", *self.headers_env.values())
        ):
            raise ValueError(
                "api_key_env and headers_env take a variable's name, not the key itself"
            )
        names = [*self.headers, *self.headers_env, self.key_header or "_"]
        if framing := _FRAMING_HEADERS.intersection(map(str.lower, names)):
            raise ValueError(f"the header {min(framing)} cannot be set")
        encode_head("", dict.fromkeys(names, "") | self.headers)
        self.api_key_file = whole_path("api_key_file", self.api_key_file)
        _check_options(self.options)
        self.base_url = _checked_url(self.base_url)

    @property
    def url(self) -> str:
        return (
            f"{self._prefix}/{'messages' if self.protocol == 'anthropic' else 'chat/completions'}"
        )

    @property
    def models_url(self) -> str:
        return f"{self._prefix}/models"

    @property
    def _prefix(self) -> str:
        """Anthropic's clients are given the URL without its /v1. Either works."""
        base = str(self.base_url)
        return f"{base.removesuffix('/v1')}/v1" if self.protocol == "anthropic" else base

    def find_key(self) -> str | None:
        """Raises ConfigError if a key is expected and missing. No other variable is read."""
        if self.api_key is not None:
            return _checked_secret(self.api_key, "api_key")
        if self.api_key_env is not None:
            return _from_variable(self.api_key_env)
        if self.api_key_file is None:
            return None
        try:
            with open(self.api_key_file, "rb") as file:
                return _checked_secret(plain_text(file.read(1 << 16)), self.api_key_file)
        except OSError as error:
            raise ConfigError(
                f"cannot read the key in {self.api_key_file}: {error.strerror}"
            ) from error

    def find_headers(self) -> dict[str, str]:
        return {header: _from_variable(name) for header, name in self.headers_env.items()}

    def _fill_in_deepseek(self) -> None:
        self.model = self.model or "deepseek-flash"
        self.api_key_env = self.api_key_env or (None if self.api_key_file else "DEEPSEEK_API_KEY")
        if self.base_url is None:
            self.base_url = os.environ.get("DEEPSEEK_BASE_URL") or DEEPSEEK_URL
            self.base_url += "/anthropic" * (
                self.protocol == "anthropic" and self.base_url == DEEPSEEK_URL
            )


def _from_variable(name: str) -> str:
    # A name in lower case may be a key that was given by mistake.
    return _checked_secret(
        os.environ.get(name, ""), name if name.isupper() else "the variable that you named"
    )


def _checked_secret(secret: str, source: str) -> str:
    if not (secret := secret.strip()):
        raise ConfigError(f"the API key is missing. Set {source} to the key")
    if not re.fullmatch(r"[ -~]+", secret):
        raise ConfigError(f"{source} holds a line break or a character that no key has")
    return secret


def _check_options(options: dict[str, Any]) -> None:
    if reserved := RESERVED_FIELDS & options.keys():
        raise ValueError(f"options must not set {min(reserved)}")
    for name in options.keys() & LIMIT_FIELDS:
        options[name] = shape_of(int).check(options[name], f"options.{name}")
    try:
        json.dumps(options, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("options must hold only what JSON can: no date, inf or nan") from None


def _checked_url(url: str | None) -> str:
    if url is None:
        raise ValueError("base_url must be given, such as http://localhost:8000/v1")
    url = url.strip()
    try:
        split_url(url)
    except ValueError as fault:
        raise ValueError(f"base_url {fault}") from None
    if "?" in url or "#" in url:
        raise ValueError(
            "base_url must not have a query or a fragment; the setting `query` takes one"
        )
    return url.rstrip("/").removesuffix("/chat/completions")  # as examples of curl have it
