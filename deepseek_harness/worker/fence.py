"""Which paths are writable, guarded or hidden. File requests obey it, and the kernel is told it.

The rule on the nearest folder above a path decides.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from functools import cache

from .faults import Fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

WRITE, READ, GUARD, HIDE = "write", "read", "guard", "hide"
_MODULE_ENDINGS = (".py", ".pyc", ".so", ".pyd")
REFUSALS = {
    READ: "is not in a place where the sandbox lets you write",
    GUARD: "is protected, because what it holds is later run outside the sandbox",
    HIDE: "is hidden by the sandbox, because it may hold credentials",
}


def ancestors(path: str) -> Iterator[str]:
    """From an absolute path itself up to the root."""
    while len(path) > 1:
        yield path
        path = path[: path.rfind("/")]
    yield "/"


def is_outside(path: str, workspace: str) -> bool:
    return os.path.isabs(path) and workspace not in ancestors(os.path.realpath(path))


def has_git(folder: str) -> bool:
    return os.path.lexists(os.path.join(folder, ".git"))


def lineage(folder: str, stop: str | None = None) -> list[str]:
    """From the repository's root down to `folder`. Outside one, from `stop`, if it is above."""
    folders: list[str] = []
    for above in ancestors(folder):
        folders.insert(0, above)
        if has_git(above):
            return folders
    return folders[folders.index(stop) :] if stop and stop in folders else [folder]


def git_folders(dot_git: str) -> list[str]:
    """Where a repository's data lies. In a worktree or submodule, `.git` only points there."""
    folders = [os.path.realpath(dot_git)]
    for pointer, prefix in (("", b"gitdir:"), ("/commondir", b"")):
        if os.path.isfile(path := folders[-1] + pointer):
            with suppress(OSError, ValueError), open(path, "rb") as file:
                target = os.fsdecode(file.read(4096).removeprefix(prefix).strip())
                folders.append(os.path.realpath(os.path.join(os.path.dirname(path), target)))
    # A command can plant a pointer, which must not make just any folder count as a repository.
    return [folder for folder in folders if os.path.isfile(f"{folder}/HEAD")]


def run_by_git(folder: str, top: str) -> list[str]:
    """Where a repository's hooks and settings lead, by a link or by `core.hooksPath`."""
    paths = [f"{folder}/hooks", f"{folder}/config"]
    with suppress(OSError):
        paths += [f"{folder}/hooks/{name}" for name in os.listdir(paths[0]) if "." not in name]
    with suppress(OSError), open(os.open(paths[1], os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        named = re.findall(rb'(?im)^\s*hooksPath\s*=\s*"?([^"\r\n\0]+)', file.read(1 << 20) or b"")
        paths += (os.path.join(top, os.fsdecode(each.strip())) for each in named)
    return [
        real for real in map(os.path.realpath, paths) if real != top and is_outside(real, folder)
    ]


class Fence:
    def __init__(self, plan: dict[str, Any], workspace: str, scratch: str) -> None:
        _real_folder.cache_clear()
        self.scratch = scratch
        self.temporary = {scratch}
        """Where any name may be used, since nothing there is ever run by others."""
        self.rules: dict[str, str] = {}
        self.unenforced: set[str] = set()
        """Hidden paths that only file requests keep to."""
        self._sorted: tuple[dict[str, list[str]], dict[str, list[str]]] | None = None
        self._names = {".dshpy"} if plan["git"] else {".dshpy", ".git"}
        self._package: str = plan["package"]
        self._shadows = {_real(folder): set(names) for folder, names in plan["shadows"].items()}
        self.stems = {"", "__init__", self._package}.union(*self._shadows.values())
        """A quick test: only a name that has one of these before its first dot can be guarded."""
        root = lineage(workspace)[0]
        repository = git_folders(os.path.join(root, ".git"))
        self.add(HIDE, map(_real, [os.path.dirname(scratch)]))
        self.add(READ, map(_real, [root, workspace]))
        self.add(WRITE, map(_real, [scratch, *plan["writable"], *repository * plan["git"]]))
        self.add(HIDE, map(_real, plan["hidden"]))
        linked = [path for folder in repository for path in run_by_git(folder, root)]
        linked = [path for path in linked if self.access(path) == WRITE and path != workspace]
        self.guard([*plan["guarded"], *(repository + linked) * (not plan["git"])])

    def guard(self, paths: list[str]) -> None:
        _real_folder.cache_clear()
        for path in paths:
            folder, name = os.path.split(os.path.expanduser(path))
            for spelling in (
                os.path.join(_real(folder), name),
                _real(path),
            ):  # a link and its target
                if not self.hides(spelling):
                    self.add(GUARD, [spelling])

    def access(self, path: str) -> str:
        """For an absolute path whose links are resolved."""
        if self.hides(path):
            return HIDE
        base, rule = self._rule(path)
        if rule in (WRITE, READ) and base not in self.temporary:
            below = [each for each in ancestors(path) if len(each) > len(base)]
            if any(self.guards_name(*os.path.split(each)) for each in below):
                return GUARD
        return rule

    def hides(self, path: str) -> bool:
        of_a_process = path.startswith("/proc/") and path.endswith(("/environ", "/mem"))
        return of_a_process or self._rule(path)[1] == HIDE

    def guards_name(self, folder: str, name: str) -> bool:
        """Whether this is a repository's data, our settings, or a module that poses as ours."""
        name = name.lower()  # some file systems ignore case
        if name in self._names or name == self._package:
            return True
        if not name.endswith(_MODULE_ENDINGS):
            return False
        module = name.partition(".")[0]
        if module == "__init__":
            folder, module = os.path.split(folder)
        return module == self._package or module in self._shadows.get(folder, ())

    def locate(self, path: str) -> tuple[str, str]:
        """The path with its links resolved, and its access. A guarded link guards its target."""
        real, spelled = os.path.realpath(path), os.path.abspath(path)
        access = self.access(real)
        if access != HIDE and spelled != real and self.access(spelled) == GUARD:
            return real, GUARD
        return real, access

    def require_readable(self, path: str) -> str:
        """Returns the path with its links resolved."""
        if self.hides(real := os.path.realpath(path)):
            _refuse(path, HIDE)
        return real

    def require_writable(self, path: str, follow: bool = True) -> None:
        if (
            access := self.locate(path)[1] if follow else self.access(os.path.abspath(path))
        ) != WRITE:
            _refuse(path, access)

    def having(self, rule: str) -> list[str]:
        return self._lists()[0].get(rule, [])

    def exposed(self, rule: str) -> list[str]:
        """The paths with this rule that lie inside a writable folder."""
        return self._lists()[1].get(rule, [])

    def add(self, rule: str, paths: Iterable[str]) -> None:
        """For paths that are resolved already."""
        self.rules.update(dict.fromkeys(paths, rule))
        self._sorted = None

    def _lists(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        if self._sorted is None:  # these are asked for around every command
            every, exposed = self._sorted = dict[str, list[str]](), dict[str, list[str]]()
            for path, rule in self.rules.items():
                every.setdefault(rule, []).append(path)
                if self._rule(os.path.dirname(path))[1] == WRITE:
                    exposed.setdefault(rule, []).append(path)
        return self._sorted

    def _rule(self, path: str) -> tuple[str, str]:
        for above in ancestors(path):
            if above in self.rules:
                return above, self.rules[above]
        return "/", READ


def _real(path: str) -> str:
    folder, name = os.path.split(path := os.path.expanduser(path))
    if name in ("", ".", "..") or os.path.islink(path):
        return os.path.realpath(path)
    return os.path.join(_real_folder(folder), name)


_real_folder = cache(os.path.realpath)  # a fence has a hundred paths in a few folders


def _refuse(path: str, access: str) -> None:
    raise Fault(f"{path} {REFUSALS[access]}.", "sandbox")
