"""Reads a log that was exported as JSON Lines."""

import io

from ..worker.text import Encoding
from .errors import ConfigError


def read_export(path: str) -> list[bytes]:
    """Its lines, however a shell or an editor has saved them. `-` is standard input."""
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    form = Encoding(data)
    data = form.decode(data).encode() if form.wide else data[len(form.mark) :]
    lines = io.BytesIO(data.replace(b"\r\n", b"\n")).readlines()
    # The header must be line 1. Blank lines go after it, so that the others keep their numbers.
    if start := next((n for n, line in enumerate(lines) if line.strip()), 0):
        lines.insert(0, lines.pop(start))
    return lines
