"""Lists the regular files below a folder that git does not ignore. Links are not followed."""

from __future__ import annotations

import os

from .ignore import Rules, is_ignored, rules_in
from .wildcards import Wildcards

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def lineage(folder: str, stop: str | None = None) -> list[str]:
    """From the repository's root down to `folder`. Outside one, from `stop`, if it is above."""
    folders = [folder]
    while not os.path.lexists(os.path.join(folders[0], ".git")):
        parent = os.path.dirname(folders[0])
        if parent == folders[0]:
            return folders[folders.index(stop) :] if stop and stop in folders else [folder]
        folders.insert(0, parent)
    return folders


def walk(top: str, wanted: Wildcards | None, unreadable: list[str]) -> Iterator[str]:
    """Absolute paths in a stable order: a folder's files by name, then its folders."""
    top = os.path.realpath(top)
    inherited: list[Rules] = []
    for folder in lineage(top, os.getcwd())[:-1]:
        inherited = rules_in(os.path.join(folder, ""), inherited)
    top = os.path.join(top, "")
    unvisited = [(top, inherited)]
    while unvisited:
        folder, rules = unvisited.pop()
        try:
            files, folders = _list(folder)
        except OSError:
            unreadable.append(folder)
            continue
        if ".gitignore" in files or ".git" in folders or ".git" in files:
            rules = rules_in(folder, rules)
            files, folders = ([n for n in names if n != ".git"] for names in (files, folders))
        if wanted:
            files = [name for name in files if wanted.match(folder[len(top) - 1 :], name)]
        if rules:
            files = [name for name in files if not is_ignored(rules, folder, name, False)]
            folders = [name for name in folders if not is_ignored(rules, folder, name, True)]
        yield from [folder + name for name in sorted(files)]
        unvisited += [(f"{folder}{name}/", rules) for name in sorted(folders, reverse=True)]


def _list(folder: str) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                files.append(entry.name)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
    return files, folders
