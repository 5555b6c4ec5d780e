"""Takes http and https URLs apart."""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        """As the Host header has it."""
        return self.address.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")


@lru_cache(64)
def split_url(url: str) -> tuple[Origin, str]:
    """A URL's origin and request target. Raises ValueError, which never quotes the URL."""
    try:
        parts = urlsplit(url)
        port, host = parts.port, parts.hostname or ""
        host = host if host.isascii() else host.encode("idna").decode()
    except ValueError:
        raise ValueError("has a malformed host or port") from None
    if parts.scheme not in _DEFAULT_PORTS or not host:
        raise ValueError("must begin with http:// or https:// and a host name")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user name or password")
    if port == 0 or " " in host or not host.isprintable():
        raise ValueError("has a malformed host or port")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    origin = Origin(parts.scheme, host, port or _DEFAULT_PORTS[parts.scheme])
    return origin, quote(target, safe="%/?:@!$&'()*+,;=~")
