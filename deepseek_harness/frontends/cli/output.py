"""Standard output, where a command's result goes."""

import json
import os
import re
import sys
from collections.abc import Iterable

from ...core.agents import Logged
from ...core.errors import ConfigError
from ...core.home import write_whole
from ...kernel import log
from .screen import harmless


class Output:
    """If writing fails, the turn goes on, and its log is complete."""

    def __init__(self) -> None:
        self.failed = False

    def text(self, text: str) -> None:
        shown = harmless(text) if sys.stdout.isatty() else text
        self._write(f"{shown}\n".encode(sys.stdout.encoding, "replace"))

    def event(self, logged: Logged) -> None:
        self._write(_without_c1(logged.event.encode()))

    def json(self, *values: object) -> None:
        lines = "".join(f"{json.dumps(value, ensure_ascii=False)}\n" for value in values)
        self._write(_without_c1(lines.encode(errors="replace")))

    def save(self, path: str | None, pieces: Iterable[bytes]) -> None:
        """Exact bytes, to a file that only its owner reads, or else to stdout."""
        if path:
            try:
                _replace(path, pieces)
            except OSError as error:
                raise ConfigError(f"Cannot write {path}: {error.strerror}.") from error
        elif sys.stdout.isatty():
            self.text(b"".join(pieces).decode(errors="replace").removesuffix("\n"))
        else:
            self._write(b"".join(pieces))

    def _write(self, data: bytes) -> None:
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):  # a reader may leave, as `head` does
                log.error("Cannot write to stdout: %s. The session holds it all.", error.strerror)
                self.failed = True


def _replace(path: str, pieces: Iterable[bytes]) -> None:
    if os.path.exists(path) and not (os.path.isfile(path) and os.access(path, os.W_OK)):
        with open(path, "wb") as file:  # a pipe or a device, or else this gives the right error
            file.writelines(pieces)
    else:
        write_whole(os.path.realpath(path), pieces)


def _without_c1(line: bytes) -> bytes:
    """JSON leaves these controls as they are, and a terminal would obey them."""
    return re.sub(rb"\xc2([\x80-\x9f])", lambda found: b"\\u%04x" % found[1][0], line)
