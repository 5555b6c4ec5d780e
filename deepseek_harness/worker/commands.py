"""What a command is started with: its arguments, its streams and its temporary space."""

from __future__ import annotations

import os

from .output import MAX_OUTPUT_BYTES, Scratch

_PIECE = 30_000  # characters; Linux refuses one argument of more than 128 KB
_JOIN_AND_RUN = 'eval "set --; $(printf %s "$@")"'
# Tools that fail outright when the cache in the user's home is read-only.
_CACHES = ("GOCACHE", "UV_CACHE_DIR", "CCACHE_DIR", "npm_config_logs_dir")


def shell_argv(shell: str, command: str) -> list[str]:
    if len(command) <= _PIECE:
        return [shell, "-c", command]
    pieces = [command[at : at + _PIECE] for at in range(0, len(command), _PIECE)]
    return [shell, "-c", _JOIN_AND_RUN, shell, *pieces]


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
        errors = os.pread(self.descriptors[1], MAX_OUTPUT_BYTES, 0) if self._files else b""
        for file in self._files:
            file.close()
        return errors.decode(errors="replace")
