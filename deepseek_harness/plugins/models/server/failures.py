"""Turns what servers answer when they fail into failures with stable codes."""

import json
import math
import re
import time
from collections.abc import Mapping

from ....core.errors import Failure, LlmError
from ....core.llm import OVERFLOW
from ....core.network import CLIENT_CURE, proxy_wants_credentials
from ....schema import is_object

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
OUTPUT_LIMIT, STALE_SIGNATURE = "output_limit", "stale_signature"
_MENDABLE = {
    OUTPUT_LIMIT: r"max_(completion_)?tokens.{0,60}"
    r"(cannot be greater than|is too large|valid range|maximum allowed)",
    STALE_SIGNATURE: r"bound to a different conversation|invalid .?signature",
    # These come with status 500, though a retry cannot help.
    "provider_rejected": r"failed to parse tool call arguments|json\.exception\.parse_error",
}
_BARRED = r"\bblocked\b|access (is )?denied|\bpolicy violation|\bweb filter"
_NO_CERTIFICATE = "No required SSL certificate was sent|The SSL certificate error"  # nginx
_TOO_MANY_BYTES = "The server answered 413, a limit on bytes such as nginx's client_max_body_size"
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
    kind = headers.get("content-type", "")
    if status == 407:
        return proxy_wants_credentials(headers.get("proxy-authenticate", ""))
    if status in (400, 495, 496) and (fault := re.search(_NO_CERTIFICATE, body)):
        return Failure("provider_tls", f"The server says: {fault[0]}. {CLIENT_CURE}", status=status)
    # A gateway's own error pages are HTML too, and those may pass.
    if _is_page(kind, body) and (
        status in (302, 401, 403, 451, 511) or re.search(_BARRED, body, re.I)
    ):
        return _blocked(status, kind, body)
    if mendable := _mendable(body, status):
        return mendable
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
    cure += (
        f" Its trace id is {headers['x-ds-trace-id'][:80]}." if "x-ds-trace-id" in headers else ""
    )
    parts = f"The server answered {status}{': ' * bool(said)}{said}.", cure.strip(), asked
    return Failure(code, " ".join(filter(None, parts)), retryable, status, wait)


def stream_error(record: str) -> Failure:
    """For an error that came inside a stream. `record` must be masked."""
    if mendable := _mendable(record, None):
        return mendable
    error = _error_in(record)
    status = error.get("code") if is_object(error) else None
    if type(status) is int and 400 <= status < 500:
        return refusal(status, {}, record)
    message = f"The server failed in mid-reply: {_explanation(record)}"
    return Failure("provider_error", message, retryable=True)


def wrong_kind(content_type: str, body: str, expected: str) -> Failure:
    """For a 200 that is not what was asked for. `body` must be masked."""
    if _is_page(content_type, body):
        return _blocked(200, content_type, body)
    if is_object(parsed := _parsed(body)) and parsed.get("error"):
        return stream_error(body)
    problem = f"The server answered with {content_type or 'no content type'}, not {expected}"
    cure = "Check the base URL, and any proxy in between."
    return Failure("provider_protocol", f"{problem}: {_explanation(body)[:300]} {cure}")


def _is_page(content_type: str, body: str) -> bool:
    return "html" in content_type.lower() or body.lstrip().lower().startswith(
        ("<!doctype", "<html")
    )


def _blocked(status: int, content_type: str, body: str) -> Failure:
    start = " ".join(body.split())[:300]
    problem = f"A web page came in place of the model's answer ({status}, {content_type}: {start})"
    cure = "A proxy or a sign-in page is in the way, or the base URL is wrong."
    return Failure("provider_blocked", f"{problem}. {cure}", status=status)


def _mendable(body: str, status: int | None) -> Failure | None:
    """Refusals that a plugin can cure, whichever status this server gives them."""
    if status in (401, 403, 404, 405, 407, 429):
        return None
    if overflow := _overflow(body, status):
        return overflow
    for code, pattern in _MENDABLE.items():
        if re.search(pattern, body, re.I):
            return Failure(
                code, f"The server refused the request: {_explanation(body)}", status=status
            )
    return None


def _overflow(body: str, status: int | None) -> Failure | None:
    if not (status == 413 or re.search(_OVERFLOW, body, re.I)):
        return None
    sizes = (found[1] for pattern in _WINDOW if (found := re.search(pattern, body, re.I)))
    window = int(next(sizes, "0").replace(",", ""))
    problem = (
        _TOO_MANY_BYTES if status == 413 else "The conversation does not fit the model's context"
    )
    message = f"{problem}: {_explanation(body)}"
    return Failure(OVERFLOW, message, status=status, window=window if window >= 256 else None)


def _parsed(body: str) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _error_in(body: str) -> object:
    """Servers send an object under `error`, a string there, a flat object, or no JSON at all."""
    return parsed.get("error") or parsed if is_object(parsed := _parsed(body)) else body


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
