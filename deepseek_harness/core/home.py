"""Where the harness keeps its state."""

import os
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress

from ..kernel import Service

HOME = Service[str]("home")

SOURCES = Service[list[str]]("sources")
"""The files that settings, plugins and hooks come from. The sandbox keeps them from the model."""


def default_home() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("DSHPY_HOME") or "~/.dshpy"))


def make_private(folder: str) -> None:
    """Create a folder, and each missing parent, for its owner only."""
    if not os.path.isdir(folder):
        make_private(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)


def for_owner(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def write_whole(path: str, pieces: Iterable[bytes]) -> None:
    """For its owner only. A file that is there stays as it is until the new one is on disk."""
    draft = os.path.join(os.path.dirname(path), f".dshpy-{os.urandom(4).hex()}~")
    try:
        with open(draft, "xb", opener=for_owner) as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def workspace_key(workspace: str) -> str:
    """A file name that people recognise, made unique by two checksums of the whole path."""
    path = os.fsencode(workspace)
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", os.path.basename(workspace))[:40].strip("-")
    return f"{name or 'folder'}-{zlib.crc32(path):08x}{zlib.adler32(path):08x}"


def whole_path(setting: str, path: str | None) -> str | None:
    """Raises ValueError for a relative one: it would lie in the workspace, which a model writes."""
    if path and not os.path.isabs(path := os.path.expanduser(path)):
        raise ValueError(f"{setting} must be a whole path, which begins with / or ~")
    return path
