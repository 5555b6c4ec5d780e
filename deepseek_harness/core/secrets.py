"""Keeps keys out of logs, errors and child processes, and keeps stored text valid."""

import json
import logging
import re
import traceback
from typing import Any

from ..kernel import Service
from ..schema import is_array, is_object

MASK = "[key hidden]"

# Local servers are given keys such as "EMPTY" or "placeholder". Hiding every such word would
# mangle the files that the model reads, so these are hidden only where a server repeats them.
_MERE_WORD = re.compile(r".{0,7}|[A-Za-z_-]{8,15}")
_TELLING = 16  # characters of a key; more than the prefix that a vendor gives to all


def valid_text(text: str) -> str:
    """Join surrogate halves that arrived apart, and replace those that are alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _mask_start(text: str, key: str, mask: str = MASK) -> str:
    start, rest = key[:_TELLING], key[_TELLING:]
    first, *others = text.split(start)
    lengths = (next(n for n in range(len(rest), -1, -1) if o.startswith(rest[:n])) for o in others)
    return mask.join([first, *(other[n:] for other, n in zip(others, lengths, strict=True))])


class Secrets:
    """The keys that this runtime has seen. One stays hidden after its plugin has gone."""

    def __init__(self) -> None:
        self._keys: list[str] = []
        self._ends: set[str] = set()
        self._words: set[str] = set()

    def add(self, key: str) -> None:
        if _MERE_WORD.fullmatch(key):
            self._words.add(key)
        else:
            spellings = {*self._keys, key, json.dumps(key, ensure_ascii=False)[1:-1]}
            self._keys = sorted(spellings, key=len, reverse=True)
            self._ends = {end for key in spellings for end in (key[:_TELLING], key[-_TELLING:])}

    def found_in(self, text: str) -> bool:
        return any(end in text for end in self._ends)

    def is_key(self, text: str) -> bool:
        """Whether a variable's value gives a key away. Values such as `1` are everyone's."""
        return self.found_in(text) or (len(text) > 3 and text.strip() in self._words)

    def mask(self, text: str) -> str:
        """Hide each key, and either end of one that a cut has left."""
        if self.found_in(text):
            for key in self._keys:
                text = _mask_start(text, key)
                text = _mask_start(text[::-1], key[::-1], MASK[::-1])[::-1]
        return text

    def mask_error(self, text: str) -> str:
        """Mask a server's error message, where even a weak key is a key."""
        text = self.mask(text)
        for word in filter(None, self._words):
            text = re.sub(rf"(?<![\w-]){re.escape(word)}(?![\w-])", MASK, text)
        return text

    def clean(self, value: Any) -> Any:
        """A copy of a JSON value in which every string is valid and masked."""
        if isinstance(value, str):
            return self.mask(valid_text(value))
        if is_object(value):
            return {self.clean(key): self.clean(item) for key, item in value.items()}
        return [self.clean(item) for item in value] if is_array(value) else value

    def filter(self, record: logging.LogRecord) -> bool:
        """Makes this a filter for `logging`."""
        record.msg, record.args = self.mask(record.getMessage()), None
        if record.exc_info:
            lines = record.exc_text or "".join(traceback.format_exception(record.exc_info[1]))
            record.exc_text = self.mask(lines).rstrip()
        return True


SECRETS = Service[Secrets]("secrets")
