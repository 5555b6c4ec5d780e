"""What the file and search tools share."""

import codecs
from dataclasses import dataclass

from ...core.errors import ToolError


@dataclass
class Config:
    encoding: str = "utf-8"
    """Of files that have no byte order mark."""

    def __post_init__(self) -> None:
        try:
            self.encoding = codecs.lookup(self.encoding).name
            fits = "a\n".encode(self.encoding) == b"a\n"
        except LookupError:
            fits = False
        if not fits:
            raise ValueError(
                "encoding must be one that extends ASCII, such as utf-8, gbk or cp1252"
            )


def at_least(least: int, **values: int) -> None:
    for name, value in values.items():
        if value < least:
            raise ToolError(f"{name} must be at least {least}.")
