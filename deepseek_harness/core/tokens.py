"""Estimates of tokens, for what no server has counted yet. They err on the high side."""

from collections.abc import Iterable

from .history import History
from .llm import Header
from .messages import Block, Image, Message, ToolCall

CHARACTERS_PER_TOKEN = 3.3
_PER_MESSAGE, _PER_CALL, _PER_IMAGE = 12, 20, 1000


def estimate_text(text: str) -> int:
    """A Chinese character, at three bytes, counts as one token."""
    wide = 0 if text.isascii() else (len(text.encode(errors="replace")) - len(text)) // 2
    return int((len(text) - wide) / CHARACTERS_PER_TOKEN) + wide


def estimate_header(header: Header) -> int:
    return estimate_text(header.system) + sum(estimate_text(str([*tool])) for tool in header.tools)


def context_tokens(history: History, header: Header) -> int:
    """The server's last count, and an estimate of only what is new."""
    tokens, counted = history.measured or (estimate_header(header), 0)
    return tokens + estimate_messages(history.messages[counted:])


def estimate_messages(messages: Iterable[Message]) -> int:
    return sum(_PER_MESSAGE + sum(map(_estimate_block, message.content)) for message in messages)


def _estimate_block(block: Block) -> int:
    if isinstance(block, ToolCall):
        return _PER_CALL + estimate_text(block.arguments)
    return _PER_IMAGE if isinstance(block, Image) else estimate_text(block.text)
