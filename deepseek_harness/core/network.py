"""The one way out to the network, and what to tell a person when it fails."""

import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, Protocol

from ..kernel import Context, Service
from ..wire.client import ConnectTimeout, HttpClient, IdleTimeout, TunnelRefused
from ..wire.http import ProtocolError, Truncated
from ..wire.proxies import Proxy
from ..wire.tls import TlsSettingError
from .errors import Failure


class Finding(NamedTuple):
    """One stage of a diagnosis. A failed one says what to change."""

    stage: str
    ok: bool
    text: str


class Endpoint(NamedTuple):
    url: str
    purpose: str
    examine: Callable[[], AsyncIterator[Finding]] | None = None
    """The stages that come after a connection is made."""


class Network(Protocol):
    def client_for(self, ctx: Context, endpoint: Endpoint) -> HttpClient:
        """Declare an endpoint, until `ctx` closes. Raises ConfigError if policy forbids it."""
        ...

    def endpoints(self) -> list[tuple[Endpoint, Proxy | None]]:
        """All that this configuration can contact."""
        ...

    def examine(self, endpoint: Endpoint) -> AsyncIterator[Finding]:
        """From the name's look-up on, as far as the first failure."""
        ...


NETWORK = Service[Network]("network")

CA_CURE = (
    "If a company authority signed it, name that one's certificate as ca_file under [network]."
)
CLIENT_CURE = "Set client_cert and client_key under [network]."
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes


def network_fault(error: OSError | ProtocolError, server: str, proxy: Proxy | None) -> Failure:
    first = f"{proxy}" if proxy else server
    match error:
        case ConnectTimeout():
            cure = "" if proxy else " If this network needs a proxy, set https_proxy."
            return Failure("provider_timeout", f"No connection to {first} in time.{cure}", True)
        case IdleTimeout():
            return Failure("provider_timeout", f"{server} fell silent. Raise idle_timeout.", True)
        case TunnelRefused():
            return _tunnel_fault(error, server, first)
        case TlsSettingError() | ssl.SSLError() if not isinstance(
            error, ssl.SSLEOFError | ssl.SSLZeroReturnError
        ):
            return Failure("provider_tls", _tls_fault(error, server))
        case ProtocolError():
            silent = server.startswith("https") and "without an answer" in str(error)
            cure = f" It may want a client certificate. {CLIENT_CURE}" * silent
            return Failure(
                "provider_protocol", f"From {server}, {error}.{cure}", isinstance(error, Truncated)
            )
        case socket.gaierror():
            cure = "Check the address" + (
                "." if proxy else ", or set https_proxy if there must be one."
            )
            message = f"The host of {first} is not found: {error.strerror}. {cure}"
            return Failure("provider_unreachable", message, error.errno == socket.EAI_AGAIN)
        case _:
            cause = os.strerror(error.errno) if error.errno else str(error) or "connection lost"
            message = f"Cannot talk to {first}: {cause}. Check that it is running."
            return Failure("provider_unreachable", message, retryable=True)


def _tls_fault(error: OSError, server: str) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        mismatch = error.verify_code in _NAME_MISMATCHES
        cure = "Use a name that the certificate lists." if mismatch else CA_CURE
        why = error.verify_message.removesuffix(".")
        return f"The certificate of {server} is not trusted: {why}. {cure}"
    if not isinstance(error, ssl.SSLError):
        return str(error)
    reason = str(getattr(error, "reason", None) or error)
    wants_ours = any(word in reason for word in ("CERTIFICATE", "UNKNOWN_CA", "HANDSHAKE_FAILURE"))
    cure = CLIENT_CURE if wants_ours else "Check that it speaks https."
    return f"TLS with {server} failed: {reason}. {cure}"


def _tunnel_fault(error: TunnelRefused, server: str, proxy: str) -> Failure:
    status, headers = error.head.status, error.head.headers
    if status == 407:
        return proxy_wants_credentials(headers.get("proxy-authenticate", ""))
    page = " ".join(error.body.decode(errors="replace").split())[:300]
    quoted = f" ({headers.get('content-type', 'no type')}: {page})" * bool(page)
    problem = f"To a tunnel to {server}, {proxy} answered {status}{quoted}."
    if status in (500, 502, 503, 504):
        return Failure(
            "provider_unreachable", f"{problem} It cannot reach the server.", True, status
        )
    return Failure(
        "provider_blocked", f"{problem} Have it allowed, or list it in no_proxy.", status=status
    )


def proxy_wants_credentials(schemes: str) -> Failure:
    basic = "basic" in schemes.lower() or not schemes
    cure = (
        "Give them as http://USER:PASSWORD@HOST:PORT."
        if basic
        else "Only Basic is spoken here; use a local relay."
    )
    return Failure(
        "proxy_auth", f"The proxy wants other credentials ({schemes[:100]}). {cure}", status=407
    )
