"""Files as text. A byte order mark decides the encoding, else the setting. Nothing is guessed."""

from __future__ import annotations

import codecs
import io
import re

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
SNIFF_BYTES = 8192


class Encoding:
    def __init__(self, head: bytes, setting: str = "utf-8") -> None:
        self.mark, self.codec = b"", setting
        if head[:1] in b"\xef\xff\xfe\0":
            marked = (pair for pair in _MARKS if head.startswith(pair[0]))
            self.mark, self.codec = next(marked, (b"", setting))
        self.wide = self.codec.startswith(("utf-16", "utf-32"))
        self.binary = not self.wide and head.find(0, 0, SNIFF_BYTES) >= 0
        # Either way, a character that cannot be decoded encodes back to as many bytes as it had.
        self.errors = "replace" if self.wide else "surrogateescape"

    def decode(self, data: bytes) -> str:
        return data[len(self.mark) :].decode(self.codec, self.errors)

    def reader(self, file: io.BufferedReader) -> io.TextIOWrapper:
        """The text from its start, with every kind of line end read as LF."""
        file.seek(len(self.mark))
        return io.TextIOWrapper(file, self.codec, self.errors)


def shown(text: str) -> str:
    """The text with U+FFFD for each byte that could not be decoded."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return re.sub("[\udc80-\udcff]", "\ufffd", text)
    return text


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def plain_text(data: bytes, setting: str = "utf-8") -> str:
    """A file that a person saved, for reading only."""
    return with_lf(shown(Encoding(data, setting).decode(data)))
