"""The wire protocols. As a plugin, it lets logged requests be shown with no server set up."""

from collections.abc import Callable
from typing import NamedTuple

from ....core.llm import LLM, Request
from ....kernel import Context
from .reading import Reader

inject = (LLM,)

_NAMES = {"chat": "chat/completions", "anthropic": "anthropic/messages"}  # as logs have them


class Protocol(NamedTuple):
    name: str
    encode: Callable[[Request], bytes]
    reader: type[Reader]


def protocol(setting: str) -> Protocol:
    """Each is imported at first use."""
    if setting == "anthropic":
        from . import anthropic_request, anthropic_stream

        return Protocol(_NAMES[setting], anthropic_request.encode, anthropic_stream.EventReader)
    from . import chat_request, chat_stream

    return Protocol(_NAMES[setting], chat_request.Encoder().encode, chat_stream.RecordReader)


def apply(ctx: Context) -> None:
    for setting, name in _NAMES.items():
        ctx.get(LLM).encoders.add(ctx, name, lambda request, s=setting: protocol(s).encode(request))
