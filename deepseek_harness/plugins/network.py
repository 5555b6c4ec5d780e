"""Provides `network`: one client, with this machine's proxies and certificates."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cache

from ..core.errors import ConfigError
from ..core.home import whole_path
from ..core.network import NETWORK, Endpoint, Finding, network_fault
from ..core.policy import POLICY
from ..core.secrets import SECRETS
from ..kernel import Context
from ..wire.client import HttpClient
from ..wire.http import ProtocolError
from ..wire.proxies import Proxy, proxy_for
from ..wire.tls import TlsFiles
from ..wire.urls import Origin, split_url

inject = (POLICY, SECRETS)


@dataclass
class Config:
    proxy: str | None = None
    """In place of https_proxy and http_proxy. Empty for none."""
    no_proxy: str | None = None
    ca_file: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    client_key_password_env: str | None = None

    def __post_init__(self) -> None:
        for name in ("ca_file", "client_cert", "client_key"):
            setattr(self, name, whole_path(name, getattr(self, name)))

    def __repr__(self) -> str:
        return "<network settings>"  # the proxy's URL may hold a password


def apply(ctx: Context, config: Config) -> None:
    ctx.provide(NETWORK, SharedNetwork(ctx, config))


class SharedNetwork:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._policy, self._secrets = ctx.get(POLICY), ctx.get(SECRETS)
        own = {"http_proxy": config.proxy, "https_proxy": config.proxy, "no_proxy": config.no_proxy}
        self._variables = {**os.environ, **{k: v for k, v in own.items() if v is not None}}
        password = os.environ.get(config.client_key_password_env or "")
        if password:
            self._secrets.add(password)
        files = TlsFiles(config.ca_file, config.client_cert, config.client_key, password)
        self._client = HttpClient(files, cache(self._proxy_for))
        self._endpoints: list[Endpoint] = []
        ctx.effect(self._client.close)

    def client_for(self, ctx: Context, endpoint: Endpoint) -> HttpClient:
        self._policy.check_endpoint(endpoint.url)
        self._client.proxy_for(split_url(endpoint.url)[0])  # so that a bad one fails at start
        ctx.effect(lambda: self._endpoints.remove(endpoint))
        self._endpoints.append(endpoint)
        return self._client

    def endpoints(self) -> list[tuple[Endpoint, Proxy | None]]:
        return [(each, self._client.proxy_for(split_url(each.url)[0])) for each in self._endpoints]

    async def examine(self, endpoint: Endpoint) -> AsyncIterator[Finding]:
        origin, _ = split_url(endpoint.url)
        proxy, stage = self._client.proxy_for(origin), "DNS"
        first = proxy.origin if proxy else origin
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                first.host, first.port, type=socket.SOCK_STREAM
            )
            yield Finding(
                stage, True, f"{first.host} is {', '.join(sorted({str(a[4][0]) for a in found}))}"
            )
            stage = "Proxy" if proxy else "Connection"
            await self._client.try_connecting(origin, 15)
        except (OSError, ProtocolError) as error:
            failure = network_fault(error, endpoint.url, proxy)
            yield Finding(
                "TLS" if failure.code == "provider_tls" else stage, False, failure.message
            )
            return
        yield Finding(stage, True, f"through {proxy}" if proxy else "direct, with no proxy")
        yield Finding(
            "TLS", True, "certificate and name are valid" if origin.scheme == "https" else "none"
        )
        if endpoint.examine:
            async for finding in endpoint.examine():
                yield finding

    def _proxy_for(self, origin: Origin) -> Proxy | None:
        try:
            proxy = proxy_for(origin, self._variables)
        except ValueError as fault:
            raise ConfigError(str(fault)) from None
        for secret in filter(None, proxy[1:] if proxy else ()):
            self._secrets.add(secret)
        return proxy
