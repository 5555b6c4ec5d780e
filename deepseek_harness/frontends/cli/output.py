"""Standard output, where a command's result goes."""

import os
import re
import sys

from ...core.agents import Logged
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
        # JSON leaves the C1 controls as they are, and a terminal would obey them.
        line = logged.event.encode()
        self._write(re.sub(rb"\xc2([\x80-\x9f])", lambda found: b"\\u%04x" % found[1][0], line))

    def _write(self, data: bytes) -> None:
        try:
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if not isinstance(error, BrokenPipeError):  # a reader may leave, as `head` does
                log.error("Cannot write to stdout: %s. The session holds it all.", error.strerror)
                self.failed = True
