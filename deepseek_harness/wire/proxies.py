"""Which proxy, if any, stands between this machine and an origin."""

import ipaddress
from binascii import b2a_base64
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from .urls import Origin, split_url


class Proxy(NamedTuple):
    origin: Origin
    password: str = ""
    credentials: str = ""
    """As the Basic scheme has them."""

    @property
    def headers(self) -> dict[str, str]:
        return {"Proxy-Authorization": f"Basic {self.credentials}"} if self.credentials else {}

    def __repr__(self) -> str:
        return f"the proxy {self.origin}"

    @staticmethod
    def parse(url: str) -> "Proxy":
        """Raises ValueError, which never quotes the URL."""
        scheme, _, rest = url.strip().rpartition("://")
        user_info, _, address = rest.rpartition("@")
        if scheme.lower() not in ("", "http", "https"):
            raise ValueError("must be an http:// or https:// proxy; SOCKS is not supported")
        origin, _ = split_url(f"{scheme or 'http'}://{address}")
        if not user_info:
            return Proxy(origin)
        user, _, password = map(unquote, user_info.partition(":"))
        return Proxy(
            origin, password, b2a_base64(f"{user}:{password}".encode(), newline=False).decode()
        )


def proxy_for(origin: Origin, variables: Mapping[str, str]) -> Proxy | None:
    """By the usual variables, in which lower case wins. Raises ValueError for a malformed one."""
    name = f"{origin.scheme}_proxy"
    # A CGI server turns a request's Proxy header into HTTP_PROXY.
    forged = name == "http_proxy" and "REQUEST_METHOD" in variables
    url = variables.get(name, "" if forged else variables.get(name.upper(), ""))
    exceptions = variables.get("no_proxy", variables.get("NO_PROXY", "")).replace(",", " ").split()
    if not url.strip() or any(
        _covers(entry.lower(), origin) for entry in (*_LOOPBACK, *exceptions)
    ):
        return None
    try:
        return Proxy.parse(url)
    except ValueError as fault:
        raise ValueError(f"{name} {fault}") from None


_LOOPBACK = ("localhost", "127.0.0.0/8", "::1", "0.0.0.0")


def _covers(entry: str, origin: Origin) -> bool:
    """An entry is `*`, a domain, an address or a CIDR range, with a port or without."""
    pattern, colon, port = entry.rpartition(":")
    if not (colon and port.isdigit() and (":" not in pattern or pattern.endswith("]"))):
        pattern, port = entry, ""
    if port and int(port) != origin.port:
        return False
    if pattern == "*":
        return True
    try:
        address = ipaddress.ip_address(origin.host)
    except ValueError:
        domain, host = pattern.lstrip("*").strip("."), origin.host.removesuffix(".")
        return bool(domain) and f".{host}".endswith(f".{domain}")
    with suppress(ValueError):
        bare = pattern.replace("[", "").replace("]", "")
        return address in ipaddress.ip_network(bare, strict=False)
    return False
