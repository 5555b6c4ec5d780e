"""Lists the regular files below a folder that git does not ignore. Links are not followed."""

from __future__ import annotations

import os

from .fence import lineage
from .ignore import Rules, is_ignored, rules_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    Filter = Callable[[str, str], bool] | None  # is given a folder and a name


def walk(
    top: str,
    wanted: Filter,
    skipped: Filter,
    unreadable: list[str],
    ignored: list[str] | None = None,
) -> Iterator[str]:
    """Absolute paths in a stable order: a folder's files by name, then its folders.

    With `ignored`, it surveys everything: links are listed too, and what git ignores goes in there.
    """
    top = os.path.realpath(top)
    inherited: list[Rules] | None = []
    for folder in lineage(top, os.getcwd())[:-1]:
        inherited = rules_in(os.path.join(folder, ""), inherited)
    if top != os.getcwd() and not any(_walk(top, inherited, None, skipped, [], None)):
        inherited = None  # all of it is ignored, and yet it was asked for by name
    return _walk(top, inherited, wanted, skipped, unreadable, ignored)


def _walk(
    top: str,
    inherited: list[Rules] | None,
    wanted: Filter,
    skipped: Filter,
    unreadable: list[str],
    ignored: list[str] | None,
) -> Iterator[str]:
    top = os.path.join(top, "")
    unvisited = [(top, inherited)]
    while unvisited:
        folder, rules = unvisited.pop()
        try:
            files, folders = _list(folder, links=ignored is not None)
        except OSError:
            unreadable.append(folder)
            continue
        if ".gitignore" in files or ".git" in folders or ".git" in files:
            rules = None if rules is None else rules_in(folder, rules)
            files, folders = ([n for n in names if n != ".git"] for names in (files, folders))
        if wanted:
            files = [name for name in files if wanted(folder, name)]
        if rules:
            everything = {*files, *folders}
            files = [name for name in files if not is_ignored(rules, folder, name, False)]
            folders = [name for name in folders if not is_ignored(rules, folder, name, True)]
            if ignored is not None:
                ignored += (folder + name for name in everything.difference(files, folders))
        if skipped:
            files, folders = (
                [n for n in names if not skipped(folder, n)] for names in (files, folders)
            )
        yield from [folder + name for name in sorted(files)]
        unvisited += [(f"{folder}{name}/", rules) for name in sorted(folders, reverse=True)]


def _list(folder: str, links: bool) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False) or (links and entry.is_symlink()):
                files.append(entry.name)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
    return files, folders
