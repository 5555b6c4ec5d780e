"""One configured server: its address, its key and its headers."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any
from urllib.parse import quote_plus, urlencode

from .... import __version__
from ....core.errors import Failure, LlmError
from ....core.network import NETWORK, Endpoint, Finding, network_fault
from ....core.policy import POLICY
from ....core.secrets import SECRETS
from ....kernel import Context
from ....wire.client import Response
from ....wire.http import ProtocolError
from ....wire.urls import split_url
from . import failures
from .config import Config
from .known import Facts

MAX_ERROR_BYTES = 64 * 1024
_MAX_JSON_BYTES = 16 << 20
_ERROR_BODY_SECONDS = 5


class Connection:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.config = config
        self.ctx = ctx
        self.facts = Facts()
        """What is known of the model on this server. Discovery adds to it."""
        self.mask = ctx.get(SECRETS).mask_error
        self._client = ctx.get(NETWORK).client_for(
            ctx, Endpoint(config.url, f"model [{ctx.name}]", self._examine)
        )
        self._plain = {
            "Content-Type": "application/json",
            "User-Agent": f"deepseek-harness-python/{__version__}",
        }
        key, private = config.find_key(), config.find_headers()
        for secret in filter(None, (key, *private.values(), *_credentials_in(config))):
            ctx.get(SECRETS).add(secret)
        self.has_key = bool(key)
        anthropic = config.protocol == "anthropic"
        name = config.key_header or ("x-api-key" if anthropic else "Authorization")
        auth = {name: f"Bearer {key}" if name.lower() == "authorization" else key} if key else {}
        version = {"anthropic-version": "2023-06-01"} if anthropic else {}
        given = self._plain | version | config.headers | private | auth
        self._headers = dict(
            {name.lower(): (name, value) for name, value in given.items()}.values()
        )

    def post(self, body: bytes) -> AbstractAsyncContextManager[Response]:
        return self._request("POST", self.config.url, body, {"Accept": "text/event-stream"})

    async def fetch(self, url: str, seconds: float, body: object = None) -> Any:
        """The JSON at another address of this server. Raises LlmError, or ConfigError by policy."""
        self.ctx.get(POLICY).check_endpoint(url if not self._is_own(url) else self.config.url)
        method, data = ("GET", b"") if body is None else ("POST", json.dumps(body).encode())
        try:
            async with asyncio.timeout(seconds), self._request(method, url, data, {}) as response:
                await self.require_success(response)
                text = (await response.read_up_to(_MAX_JSON_BYTES, seconds)).decode(
                    errors="replace"
                )
        except TimeoutError:
            raise LlmError(
                Failure("provider_timeout", f"{url} did not answer in {seconds:g} s.")
            ) from None
        except (OSError, ProtocolError) as error:
            raise LlmError(self.fault(error)) from error
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            kind = response.head.headers.get("content-type", "")
            raise LlmError(failures.wrong_kind(kind, self.mask(text), "JSON")) from None

    async def require_success(self, response: Response) -> None:
        if (head := response.head).status != 200:
            body = await response.read_up_to(MAX_ERROR_BYTES, _ERROR_BODY_SECONDS)
            raise LlmError(
                failures.refusal(
                    head.status, head.headers, self.mask(body.decode(errors="replace"))
                )
            )

    def fault(self, error: OSError | ProtocolError) -> Failure:
        proxy = self._client.proxy_for(split_url(self.config.url)[0])
        return network_fault(error, str(self.config.base_url), proxy)

    def _is_own(self, url: str) -> bool:
        return url.startswith(f"{self.config.base_url}/")

    def _request(
        self, method: str, url: str, body: bytes, more: dict[str, str]
    ) -> AbstractAsyncContextManager[Response]:
        """The key goes only below the base URL: a gateway's other paths may be other services."""
        own = self._is_own(url)
        url += f"?{urlencode(self.config.query)}" if own and self.config.query else ""
        headers = (self._headers if own else self._plain) | more
        return self._client.request(
            method, url, headers, body, connect_timeout=self.config.connect_timeout
        )

    def _examine(self) -> AsyncIterator[Finding]:
        from .examination import examine

        return examine(self)


def _credentials_in(config: Config) -> list[str]:
    """Headers and query values whose names say that they are secret, also as a URL has them."""
    pairs = *config.headers.items(), *config.query.items()
    secret = r"key|token|secret|auth|passw|^sig$|signature|^code$"
    values = [value for name, value in pairs if re.search(secret, name, re.IGNORECASE)]
    return [form for value in values if len(value) >= 8 for form in (value, quote_plus(value))]
