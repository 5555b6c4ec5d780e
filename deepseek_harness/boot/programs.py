"""Finds the files that settings cause to be run outside the sandbox."""

import os
import re
from collections.abc import Iterator

from ..schema import is_array, is_object
from .rows import Layer, plugin_path

_HERE = r"\$\{?((CLAUDE|DSHPY)_PROJECT_DIR|PWD)\}?|\$\((pwd|git rev-parse --show-toplevel)\)"
_WORD = r"""(?:"[^"]*"|'[^']*'|[^\s;&|<>()"'])+"""
_INTERPRETER = r"(ba|da|z)?sh|python[\d.]*|node|ruby|perl|source|\."
_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jq", ".ps1")


def programs_named(layer: Layer, workspace: str) -> list[str]:
    """The plugin files of a layer, and the scripts that its commands name. Some may not exist."""
    paths: list[str] = []
    unvisited: list[tuple[str, object]] = [("", layer.tables)]
    while unvisited:
        key, value = unvisited.pop()
        if is_object(value):
            unvisited += value.items() if value.get("sandbox") is not True else ()
        elif is_array(value):
            unvisited += ((key, each) for each in value)
        elif key == "plugin" and isinstance(value, str):
            paths += filter(os.path.isabs, [plugin_path(value, layer).partition(":")[0]])
        elif key in ("command", "args") and isinstance(value, str):
            paths += _scripts_in(value, workspace)
    return [os.path.normpath(path) for path in paths if not os.path.isdir(path)]


def _scripts_in(command: str, workspace: str) -> Iterator[str]:
    folder, previous = workspace, ""
    for quoted in re.findall(_WORD, re.sub(_HERE, "\0", command)):
        word = re.sub("[\"']", "", quoted).replace("\0", workspace)
        path = os.path.join(folder, os.path.expanduser(re.sub(r"^\$\{?HOME\}?", "~", word)))
        interpreted = re.fullmatch(_INTERPRETER, os.path.basename(previous))
        runnable = os.path.isfile(path) and (interpreted or os.access(path, os.X_OK))
        if previous == "cd":
            folder = path
        elif runnable or (path.endswith(_SCRIPTS) and not re.search(r"[*$\\\n]", word)):
            yield path
        previous = previous if word.startswith("-") else word
