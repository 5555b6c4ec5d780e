"""`dshpy trust`: shows this folder's own settings, and lets them take effect."""

import argparse
import os
import sys

from ...boot import WorkspaceSettings
from ...core.errors import ConfigError
from ...core.home import default_home
from ...worker.launch import Launched
from ...worker.text import plain_text
from .screen import confirm, harmless


def main(options: argparse.Namespace, spares: list[Launched]) -> int:
    settings = WorkspaceSettings(default_home(), os.getcwd())
    if options.revoke:
        settings.revoke()
        print("This folder's settings are not trusted.")
        return 0
    if not settings.exists:
        raise ConfigError("This folder has no .dshpy/config.toml of its own to trust.")
    _, files, digest = settings.review()
    with open(settings.path, "rb") as file:
        print(harmless(f"{settings.path}:\n\n{plain_text(file.read()).strip()}\n"))
    print(harmless("Trust covers:" + "".join(f"\n  {os.path.relpath(path)}" for path in files)))
    print("These can run programs with all your rights, and send your code and keys anywhere.")
    if not options.yes:
        if not sys.stdin.isatty():
            raise ConfigError("Nobody is here to ask. Read those files, and then give --yes.")
        if not confirm("Trust them?"):
            return 1
    settings.trust(digest)
    print("Trusted, until any of them changes.")
    return 0
