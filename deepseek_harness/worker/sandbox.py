"""Confines the worker, once, with the best that this machine has, and says what that amounts to."""

from __future__ import annotations

import os
from contextlib import suppress
from importlib import import_module

from .family import LINUX, stand_guard
from .faults import Fault
from .fence import GUARD, HIDE, WRITE, Fence, ancestors, git_folders, run_by_git
from .watch import Folders, Watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .namespaces import Keeper
    from .sockets import HostSockets
    from .undo import Snapshot

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")


def load_ahead() -> None:
    """A worker usually waits for the harness to start, and may as well import meanwhile."""
    for name in ("landlock", "namespaces", "seccomp") if LINUX else ():
        with suppress(ImportError):
            import_module(f".{name}", __package__)


class Sandbox:
    def __init__(self, plan: dict[str, Any], workspace: str, scratch: str) -> None:
        self.fence = fence = Fence(plan, workspace, scratch)
        self.temporary = scratch
        self.layers: list[str] = []
        self.lacks: list[str] = []
        """The names of the guarantees that do not hold here."""
        self._roots = [path for path in fence.having(WRITE) if path != scratch]
        self._keeper: Keeper | None = None
        self._sockets: HostSockets | None = None
        self._watch: Watch | None = None
        self._stores: Folders | None = None
        self._holders: Folders | None = None
        self._snapshot: Snapshot | None = None
        self._undoes = False
        if plan["wrapped"]:
            self._check_wrapper()
        elif LINUX:
            with suppress(ImportError):  # a Python without ctypes
                self._confine(plan, workspace)
        if not self.layers:
            self.lacks = ["writes"]

    @property
    def allows_background(self) -> bool:
        """A process that outlives its command could redo what was undone."""
        return not self._undoes

    def _cover(self, watch: Watch) -> None:
        """Whatever has been made or replaced since the mounts were."""
        if not self._keeper:
            return
        covers = [(path, HIDE) for path in self._sockets.paths()] if self._sockets else []
        hidden = [path for path in self.fence.having(HIDE) if path != "/dev"]
        covers += [(path, GUARD) for path in watch.found if path not in hidden]
        self._stores = self._stores or Folders(hidden)
        covers += [(path, HIDE) for path in hidden] if self._stores.changed() else ()
        try:
            self._keeper.protect(covers)
        except Fault:
            self._stores = None
            raise

    def before_command(self, others: bool, background: bool) -> list[str]:
        """Are other commands running, or any process of one? Returns notes on what those made."""
        self._watch = self._watch or Watch(self.fence, self._roots)
        notes = self._look(self._watch) * background
        if self._undoes and not others:
            from .undo import Snapshot

            self._snapshot = Snapshot(self._watch.found)
        self._cover(self._watch)
        return notes

    def after_command(self) -> list[str]:
        notes: list[str] = []
        if self._snapshot:
            copies = os.path.join(self.fence.scratch, f"undone-{os.urandom(4).hex()}")
            undone, gone = self._snapshot.restore(copies)
            change = f"{_some(undone)} is protected, and changed while a command ran. It was undone"
            notes += [f"{change}; what it had become is in {copies}."] * bool(undone)
            notes += [f"A command deleted or moved the repository {_some(gone)}."] * bool(gone)
        if self._watch and (made := self._look(self._watch)):
            self._cover(self._watch)
            notes += made
        return notes

    def _look(self, watch: Watch) -> list[str]:
        if not (new := watch.look()):
            return []
        pointers = [path for path in new if os.path.islink(path) or path.endswith("/.git")]
        targets = [os.path.realpath(path) for path in pointers]
        for path in pointers:
            for folder in git_folders(path):
                targets += folder, *run_by_git(folder, os.path.dirname(path))
        self.fence.guard(
            [t for t in targets if self.fence.access(t) == WRITE and t not in self._roots]
        )
        watch.look()  # so that those count as found, and are not reported
        advice = "Other programs run what such a path holds, so check it before you use it."
        return [f"A command created {_some(new)}. It is not trusted. {advice}"]

    def _confine(self, plan: dict[str, Any], workspace: str) -> None:
        from . import landlock, linux, seccomp

        fence, network = self.fence, plan["network"]
        abi = min(landlock.version(), plan["max_landlock_abi"])
        fence.add(HIDE, ["/dev"])
        fence.add(WRITE, (f"/dev/{name}" for name in _DEVICES))
        if plan["namespaces"]:
            self._enter_namespaces(network, abi)
        isolated = self._keeper is not None
        if not isolated:
            stand_guard()
        if not (isolated or abi):
            return
        # Root reaches other users' files only through capabilities. Its file tools keep them, to
        # preserve owners. Its commands get them only if the workspace itself is another user's.
        keep = linux.FILE_CAPABILITIES * (os.geteuid() == 0)
        linux.drop_privileges(keep, pass_on=keep * (os.stat(workspace).st_uid != 0))
        if not isolated:
            self._do_without_namespaces(abi)
        if abi >= landlock.RENAMES or not isolated:  # the first version breaks renaming
            landlock.restrict(fence, abi, hide=not isolated)
            self.layers.append(f"Landlock {abi}")
        families = seccomp.UNIX * (isolated or abi >= landlock.SOCKET_PATHS)
        families += seccomp.INTERNET * (isolated or network)
        if seccomp.install(
            families, ipc=isolated, truncation=isolated or abi >= landlock.TRUNCATION
        ):
            self.layers.append("seccomp")
        else:
            self.lacks.append("filter" if isolated else "writes")

    def _enter_namespaces(self, network: bool, abi: int) -> None:
        from . import landlock, namespaces

        try:
            if abi < landlock.SOCKET_PATHS:
                from .sockets import HostSockets

                self._sockets = HostSockets()
            follow = abi >= landlock.RENAMES
            self._keeper = namespaces.enter(self.fence, network=network, follow_host=follow)
        except OSError as error:
            raise Fault(f"Namespaces do not work here: {error}", "no_namespaces") from error
        if self._keeper:
            self.temporary = "/tmp"
            self.layers.append("namespaces")
            self.lacks += ["late_sockets"] * bool(self._sockets)

    def _do_without_namespaces(self, abi: int) -> None:
        from . import landlock
        from .undo import Snapshot, TooMuch

        self.fence.add(WRITE, ["/dev/shm"])  # multiprocessing keeps its locks there
        self._undoes = True
        self.lacks += ["guards", "metadata", "servers", *["signals"] * (abi < landlock.SCOPES)]
        # Landlock cannot hide a path in a writable folder. Absent ones are watched for instead.
        inside = [path for path in self.fence.exposed(HIDE) if path != "/dev"]
        if any(map(os.path.lexists, inside)):
            self.lacks += "writes", "secrets"
        self.fence.unenforced.update(inside)
        home = os.path.realpath(os.path.expanduser("~"))
        carved = {a for path in set(self.fence.having(HIDE)) - set(inside) for a in ancestors(path)}
        self._basis = (
            [f for f in carved if home in ancestors(f) and f not in self.fence.rules],
            inside,
        )
        self._holders, self._seen = (
            Folders([*inside, *(f"{f}/*" for f in self._basis[0])]),
            self._survey(),
        )
        try:
            Snapshot(self.fence.exposed(GUARD))
        except TooMuch:
            self.lacks.append("writes")

    def is_stale(self) -> bool:
        """Landlock's rules are on the very files that the user's home held when they were made."""
        return bool(self._holders and self._holders.changed() and self._survey() != self._seen)

    def _survey(self) -> set[object]:
        found: set[object] = set(filter(os.path.lexists, self._basis[1]))
        for folder in self._basis[0]:
            with suppress(OSError), os.scandir(folder) as entries:
                found.update((entry.path, entry.inode()) for entry in entries)
        return found

    def _check_wrapper(self) -> None:
        """Believe a wrapper such as sandbox-exec only if it refuses a write that it should."""
        probe = os.path.join(os.path.dirname(self.fence.scratch), f"probe-{os.getpid()}")
        try:
            os.mkdir(probe)
            os.rmdir(probe)
        except PermissionError:
            self.layers.append("sandbox-exec")
            self.lacks += ["servers"]


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + f" and {len(paths) - 5} more" * (len(paths) > 5)
