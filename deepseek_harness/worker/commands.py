"""What a command is started with: its shell, its streams and its temporary space."""

from __future__ import annotations

import os
import select
from contextlib import suppress
from functools import cache

from .children import spawn
from .faults import Fault
from .output import Scratch

MAX_COMMAND_BYTES = 4 << 20
_MAX_ERROR_BYTES = 50_000
_AWAIT_COMMAND = 'IFS= read -r dshpy_line && exec </dev/null && eval "$dshpy_line"'
# Tools that fail outright when the cache in the user's home is read-only.
_CACHES = ("GOCACHE", "UV_CACHE_DIR", "CCACHE_DIR", "npm_config_logs_dir")


class Shell:
    """A shell that waits to be told its one command.

    Starting a shell is most of what a small command costs, so the next is started ahead, while the
    model thinks. A pipe also takes commands that are too long for an argument.
    """

    def __init__(self, program: str, environment: dict[str, str]) -> None:
        self.environment = environment
        theirs, self._ours = os.pipe()
        try:
            argv = [program, "-c", _AWAIT_COMMAND, program, "\n"]
            self.pid, self.output = spawn(argv, "/", environment, stdin=theirs)
        except BaseException:
            os.close(self._ours)
            raise
        finally:
            os.close(theirs)

    def tell(self, line: bytes) -> None:
        with suppress(BrokenPipeError), open(self._ours, "wb") as pipe:  # its exit will tell
            pipe.write(line)

    @property
    def alive(self) -> bool:
        """While it is, its output has a writer."""
        poll = select.poll()
        poll.register(self.output, select.POLLHUP)
        return not poll.poll(0)

    def dismiss(self) -> None:
        os.close(self._ours)
        os.close(self.output)


def command_line(command: str, folder: str) -> bytes:
    """One line of shell code that runs `command`. In it, $1 stands for a line feed."""
    if "\0" in command or len(command.encode()) > MAX_COMMAND_BYTES:
        raise Fault(f"A command must hold no NUL, and at most {MAX_COMMAND_BYTES >> 20} MB.")
    there, code = (
        "'" + text.replace("'", "'\\''").replace("\n", "'\"$1\"'") + "'"
        for text in (folder, f"set --; unset dshpy_line; {command}")
    )
    return os.fsencode(f"cd {there} && eval ") + code.encode() + b"\n"


@cache
def temporary_variables(folder: str) -> dict[str, str]:
    caches = {name: os.path.join(folder, "cache", name.lower()) for name in _CACHES}
    return {**caches, **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), folder)}


class Streams:
    """For a command that is given input: files, since they never fill up as pipes do."""

    def __init__(self, scratch: Scratch, given: bytes) -> None:
        self._files = [scratch.create(named=False)[1] for _ in range(2 if given else 0)]
        self.descriptors = [file.fileno() for file in self._files]
        if given:
            self._files[0].write(given)
            self._files[0].seek(0)

    def finish(self) -> str:
        """What the command wrote to its standard error."""
        errors = os.pread(self.descriptors[1], _MAX_ERROR_BYTES, 0) if self._files else b""
        for file in self._files:
            file.close()
        return errors.decode(errors="replace")
