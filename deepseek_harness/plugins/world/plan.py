"""What a worker is told to confine itself to, for one mode and any rights on top."""

import os
import sys
from collections.abc import Sequence

from ...core.permissions import FULL_ACCESS, GIT, NETWORK, WORKSPACE_WRITE, Mode, Rights
from ...schema import Json
from .config import CREDENTIAL_STORES, Config

_START_UP_FILES = (
    ".bashrc .bash_profile .bash_login .profile .zshrc .zshenv .zprofile .gitconfig "
    ".config/git .config/fish .config/systemd .config/autostart .local/bin"
).split()
# What Python may import from the current folder under `-m`, before our first line runs.
_EARLY_MODULES = (
    "sitecustomize usercustomize runpy importlib warnings types contextlib collections "
    "operator keyword reprlib functools itertools threading"
).split()


def make_plan(
    config: Config, home: str, sources: Sequence[str], workspace: str, mode: Mode, rights: Rights
) -> Json | None:
    """None for no confinement at all."""
    if FULL_ACCESS in (mode, *rights):
        return None
    writable = [right for right in rights if right.startswith("/")]
    writable += [workspace, *config.writable] * (WORKSPACE_WRITE in (mode, *rights))
    stores = [path for path in CREDENTIAL_STORES if path not in config.reveal]
    user = os.getuid()
    package = (__package__ or "").rsplit(".", 2)[0]
    on_path = [path for path in map(os.path.abspath, sys.path) if path.startswith(f"{workspace}/")]
    # A script's own folder comes first on its path.
    on_path += (
        os.path.dirname(p) for p in sources if p.startswith(f"{workspace}/") and p.endswith(".py")
    )
    shadows = {
        workspace: tuple(_EARLY_MODULES),
        **dict.fromkeys(on_path, tuple(sys.stdlib_module_names)),
    }
    return {
        "writable": writable,
        "hidden": [home, *stores, f"/run/user/{user}", "/run/secrets", *config.hide],
        "guarded": [*_own_files(package), *sources, *(f"~/{name}" for name in _START_UP_FILES)],
        "package": package.rpartition(".")[2].lower(),
        "shadows": shadows,
        "git": GIT in rights,
        "network": NETWORK in rights,
        "namespaces": config.namespaces,
        "max_landlock_abi": config.max_landlock_abi,
        "wrapped": False,
    }


def _own_files(package: str) -> list[str]:
    """The package, and the Python environment that runs it."""
    module = sys.modules[package]
    code = getattr(module.__loader__, "archive", None) or module.__path__[0]
    parts = ("bin", "lib", "lib64", "pyvenv.cfg")  # not the prefix, which may be the workspace
    prefixes = {sys.prefix, sys.base_prefix}
    sites = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    return [code, *sites, *(os.path.join(prefix, part) for prefix in prefixes for part in parts)]
