"""Turns what servers and networks do wrong into failures with stable codes."""

import json
import math
import os
import re
import socket
import ssl
import time
from collections.abc import Mapping

from ....core.errors import Failure, LlmError
from ....core.llm import OVERFLOW
from ....schema import is_object
from ....wire.client import ConnectTimeout, IdleTimeout
from ....wire.http import ProtocolError, Truncated
from .config import Config

MAX_MESSAGE_CHARACTERS = 1000

_KEY_CURE = "Check the API key, and that --llm-api-key-env names its variable."
_BY_STATUS = {
    401: ("provider_auth", False, _KEY_CURE),
    402: ("provider_quota", False, "Check the account's balance."),
    403: ("provider_auth", False, _KEY_CURE),
    404: ("provider_rejected", False, "Check the model's name and the base URL (most end in /v1)."),
    408: ("provider_timeout", True, ""),
    429: ("provider_rate_limit", True, ""),
    501: ("provider_rejected", False, "Check the base URL."),
    504: ("provider_timeout", True, ""),
}
# As DeepSeek, vLLM, SGLang, llama.cpp, Ollama, LM Studio, LiteLLM, OpenAI and Anthropic word it.
_OVERFLOW = (
    r"maximum context length|longer than the (maximum model|model's context|context) length"
    r"|exceeds the (maximum allowed length|available context size|context window)"
    r"|input token exceed|greater than the context length|context size has been exceeded"
    r"|context length of only|ContextWindowExceeded|context_length_exceeded|prompt is too long"
)
_SIZE = r"(\d[\d,]{0,12})"
_WINDOW = (
    rf'"n_ctx": ?{_SIZE}',
    rf"(?:context|model|allowed) (?:length|size|window)(?: is| of)?(?: only)? \(?{_SIZE}",
    rf"> {_SIZE} maximum",
)


def broken(problem: str) -> LlmError:
    message = f"The server's reply is broken: {problem}."
    return LlmError(Failure("provider_protocol", message, retryable=True))


def refusal(status: int, headers: Mapping[str, str], body: str) -> Failure:
    """For a response that is not 200. `body` must be masked, since it is cut here."""
    if overflow := _overflow(body, status):
        return overflow
    if status >= 500:
        usual = "provider_error", True, ""
    elif 300 <= status < 400:
        usual = "provider_rejected", False, "Redirects are not followed; use the final URL."
    else:
        usual = "provider_rejected", False, ""
    code, retryable, cure = _BY_STATUS.get(status, usual)
    wait = _seconds_until(headers.get("retry-after", ""))
    asked = f"It asks for a wait of {wait:.0f} s." if wait else ""
    said = _explanation(body).removesuffix(".")
    parts = f"The server answered {status}{': ' * bool(said)}{said}.", cure, asked
    return Failure(code, " ".join(filter(None, parts)), retryable, status, wait)


def stream_error(record: str) -> Failure:
    """For an error that came inside a stream. `record` must be masked."""
    if overflow := _overflow(record, None):
        return overflow
    error = _error_in(record)
    status = error.get("code") if is_object(error) else None
    if type(status) is int and 400 <= status < 500:
        return refusal(status, {}, record)
    message = f"The server failed in mid-reply: {_explanation(record)}"
    return Failure("provider_error", message, retryable=True)


def not_a_stream(content_type: str, body: str) -> Failure:
    problem = f"The server answered with {content_type or 'no content type'}, not an event stream"
    cure = "Check the base URL, and any proxy in between."
    return Failure("provider_protocol", f"{problem}: {_explanation(body)[:300]} {cure}")


def network_fault(error: OSError | ProtocolError, config: Config) -> Failure:
    server = config.base_url
    match error:
        case ConnectTimeout():
            message = f"No connection to {server} within {config.connect_timeout:g} s."
            return Failure("provider_timeout", message, retryable=True)
        case IdleTimeout():
            message = f"{server} sent nothing for {config.idle_timeout:g} s."
            return Failure("provider_timeout", message, retryable=True)
        case ssl.SSLCertVerificationError():
            problem = f"The certificate of {server} is not trusted: {error.verify_message}"
            cure = "For a private authority, set SSL_CERT_FILE to its certificate."
            return Failure("provider_tls", f"{problem.removesuffix('.')}. {cure}")
        case ssl.SSLError() if not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
            problem = f"TLS with {server} failed: {error.reason or error}"
            return Failure("provider_tls", f"{problem}. Check that it speaks https.")
        case ProtocolError():
            retryable = isinstance(error, Truncated)
            return Failure("provider_protocol", f"From {server}, {error}.", retryable)
        case socket.gaierror():
            message = f"The host of {server} is not found: {error.strerror}. Check the base URL."
            return Failure("provider_unreachable", message, error.errno == socket.EAI_AGAIN)
        case _:
            cause = os.strerror(error.errno) if error.errno else str(error) or "connection lost"
            message = f"Cannot talk to {server}: {cause}. Check that the server is running."
            return Failure("provider_unreachable", message, retryable=True)


def _overflow(body: str, status: int | None) -> Failure | None:
    if status in (401, 403, 429) or not (status == 413 or re.search(_OVERFLOW, body, re.I)):
        return None
    sizes = (found[1] for pattern in _WINDOW if (found := re.search(pattern, body, re.I)))
    window = int(next(sizes, "0").replace(",", ""))
    message = f"The conversation does not fit the model's context: {_explanation(body)}"
    return Failure(OVERFLOW, message, status=status, window=window if window >= 256 else None)


def _error_in(body: str) -> object:
    """Servers send an object under `error`, a string there, a flat object, or no JSON at all."""
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        return body
    return parsed.get("error") or parsed if is_object(parsed) else body


def _explanation(body: str) -> str:
    error = _error_in(body)
    said = error.get("message") or error.get("detail") if is_object(error) else error
    return " ".join((said if isinstance(said, str) else body).split())[:MAX_MESSAGE_CHARACTERS]


def _seconds_until(retry_after: str) -> float | None:
    if not retry_after:
        return None
    try:
        seconds = float(retry_after)
    except ValueError:
        from email.utils import mktime_tz, parsedate_tz

        try:
            seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(retry_after)) else 0
        except (ValueError, OverflowError):
            return None
    return max(seconds, 0) if math.isfinite(seconds) else None
