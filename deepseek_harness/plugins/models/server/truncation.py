"""Notices a server that silently drops part of the prompt, as Ollama does. Only usage shows it."""

import re

from ....core.errors import Failure, LlmError
from ....core.llm import Request
from ....core.messages import Image
from ....core.stream import Usage
from .known import Facts

_SMALLEST_COUNT = 1000  # no real context is so small that less would be left
_NOTE = "counted"


def check_truncation(request: Request, size: int, usage: Usage, facts: Facts) -> None:
    """`size` is the body's, in bytes. Raises LlmError."""
    if (counted := usage.input + usage.cached) < _SMALLEST_COUNT:
        return
    full = facts.refuses is False and facts.window and abs(counted - facts.window) <= 1
    too_large = _fills_a_window(counted, size) or _has_shrunk(counted, size, request)
    if full or (too_large and not _has_images(request)) or _is_too_few(counted, size, request):
        problem = f"The server read only {counted:,} tokens, and silently dropped the rest"
        cure = (
            "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, such as 32768, "
            "or set num_ctx in the Modelfile. To work within the present size, give it as "
            "--context-window"
        )
        raise LlmError(Failure("context_truncated", f"{problem}. {cure}."))
    request.messages[-1].encoded[_NOTE, request.header.route] = b"%d %d" % (counted, size)


def _has_images(request: Request) -> bool:
    """With them, a request's size says nothing of its tokens."""
    return any(isinstance(block, Image) for each in request.messages for block in each.content)


def _fills_a_window(counted: int, size: int) -> bool:
    """A prompt that was cut to fit is exactly as long as the window, a power of two."""
    return 1 in (counted.bit_count(), (counted + 1).bit_count()) and size > 4.5 * counted


def _has_shrunk(counted: int, size: int, request: Request) -> bool:
    """The request grew and its count fell. Only within a turn: templates drop old reasoning."""
    for message in reversed(request.messages[-20:]):
        if note := message.encoded.get((_NOTE, request.header.route)):
            counted_before, size_before = map(int, note.split())
            return size > size_before and counted < 0.98 * counted_before
        if message.role == "user":
            break
    return False


def _is_too_few(counted: int, size: int, request: Request) -> bool:
    """Every word is at least one token, whatever the tokenizer."""
    if size < 6 * counted:
        return False
    texts = (request.header.system, *(message.text for message in request.messages))
    return (
        sum(len(re.findall(r"[A-Za-z0-9]+|[\u4e00-\u9fff]{1,4}", text)) for text in texts)
        > 1.1 * counted
    )
