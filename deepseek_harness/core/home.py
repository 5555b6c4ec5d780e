"""Where the harness keeps its state."""

import os

from ..kernel import Service

HOME = Service[str]("home")


def default_home() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("DSHPY_HOME") or "~/.dshpy"))


def make_private(folder: str) -> None:
    """Create a folder, and each missing parent, for its owner only."""
    if not os.path.isdir(folder):
        make_private(os.path.dirname(folder))
        os.makedirs(folder, 0o700, exist_ok=True)
