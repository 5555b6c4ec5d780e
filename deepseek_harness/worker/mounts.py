"""Makes a private view of the file system look as the fence says.

These functions run with the process's own /proc/self/fd as the current folder. A descriptor's
number is then a path, which no link can divert, and which works when /proc has been covered.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from contextlib import suppress

from .fence import GUARD, HIDE, WRITE, Fence, ancestors
from .linux import call

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 1, 32, 4096, 16384
_PRIVATE, _SLAVE = 1 << 18, 1 << 19
_LOCKED_FLAGS = {b"nosuid": 2, b"nodev": 4, b"noexec": 8}
_INERT = sum(_LOCKED_FLAGS.values())
_UNREACHABLE = (
    errno.ENOENT,
    errno.EINVAL,
    errno.EACCES,
    errno.ENOTDIR,
    errno.ESTALE,
    errno.ENOTCONN,
)
_PRIVATE_DEVICES = {"/dev/pts": ("devpts", "newinstance,ptmxmode=666"), "/dev/shm": ("tmpfs", "")}
_DEVICE_LINKS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}


def add_private_places(fence: Fence) -> None:
    if "/tmp" not in fence.rules:  # unless it is the workspace
        fence.temporary.add("/tmp")
    fence.add(WRITE, [*fence.temporary, *_PRIVATE_DEVICES])


def build(fence: Fence, follow_host: bool) -> None:
    """`follow_host` lets later mounts in, such as an automounter's. They arrive writable."""
    call("mount", None, "/", None, _RECURSIVE | (_SLAVE if follow_host else _PRIVATE), None)
    sources = {path: path for path in fence.rules if path not in _PRIVATE_DEVICES}
    sources.update(dict.fromkeys(fence.temporary, fence.scratch))
    # All are opened first, since one mount may cover the source of the next.
    opened = {path: _open(source) for path, source in sources.items() if os.path.lexists(source)}
    placed: set[str] = set()
    try:
        for path in sorted(opened, key=lambda path: (not path.startswith("/dev"), len(path))):
            _place(fence, path, opened[path], placed)
    finally:
        for descriptor in opened.values():
            os.close(descriptor)
    _furnish_devices()
    call("mount", "proc", "/proc", "proc", _INERT, None)
    protect(fence, [])


def protect(fence: Fence, paths: list[tuple[str, str]]) -> None:
    """Guard or hide more paths. This can only take rights away, so anyone may ask for it."""
    for path, rule in paths:
        with suppress(FileNotFoundError):
            _cover(path, rule)
    mounted = _mount_points()
    for path in [*fence.exposed(GUARD), *fence.exposed(HIDE)]:
        # A mount point cannot be renamed, so this keeps the path from being moved out of the way.
        for above in list(ancestors(path))[1:] if path in mounted else ():
            if above not in mounted and fence.access(above) == WRITE:
                _cover(above, WRITE)
                mounted[above] = None
    for path, flags in _mount_points().items():
        if flags is not None and not _stays_writable(fence, path, paths):
            # In the workspace, a hidden file must not take writes and drop them.
            flags |= _LOCKED_FLAGS[b"nodev"] * (path in fence.exposed(HIDE))
            try:
                call("mount", None, path, None, _REMOUNT | _BIND | _READ_ONLY | flags, None)
            except OSError as error:
                if error.errno not in _UNREACHABLE:
                    raise


def is_covered(path: str, rule: str) -> bool:
    """Whether a path is absent, or as its rule wants. Replacing it from outside drops its mount."""
    try:
        status = os.lstat(path)
        if rule == HIDE and stat.S_ISDIR(status.st_mode):
            return status.st_dev != os.lstat(os.path.dirname(path)).st_dev and _is_mask(status)
        if rule == HIDE:
            return stat.S_ISCHR(status.st_mode)
        descriptor = _open(path)
    except OSError:
        return True
    try:
        return bool(os.fstatvfs(descriptor).f_flag & os.ST_RDONLY)
    finally:
        os.close(descriptor)


def _is_mask(status: os.stat_result) -> bool:
    return stat.S_IMODE(status.st_mode) in (0, 0o111)


def _open(path: str) -> int:
    return os.open(path, os.O_PATH | os.O_NOFOLLOW)


def _place(fence: Fence, path: str, source: int, placed: set[str]) -> None:
    rule = fence.rules[path]
    outer = next((above for above in ancestors(path) if above in placed), None)
    if outer and (fence.rules[outer] == HIDE or outer in fence.temporary):
        _make_mount_point(path, outer, stat.S_ISDIR(os.fstat(source).st_mode))
    elif rule not in (WRITE, HIDE) and fence.access(os.path.dirname(path)) != WRITE:
        return  # it is in view already, and read-only as everything is
    _cover(path, rule, source, rule == HIDE and any(p.startswith(f"{path}/") for p in fence.rules))
    placed.add(path)


def _make_mount_point(path: str, top: str, is_folder: bool) -> None:
    """Temporary space lasts, so an earlier command may have left a link in the way."""
    for each in reversed([above for above in ancestors(path) if len(above) > len(top)]):
        folder = is_folder or each != path
        if (os.path.islink(each) and each != path) or (folder and os.path.isfile(each)):
            os.unlink(each)
        if folder:
            with suppress(FileExistsError):
                os.mkdir(each)
        elif not os.path.lexists(each):
            os.close(os.open(each, os.O_CREAT | os.O_EXCL, 0o600))


def _cover(path: str, rule: str, source: int | None = None, passable: bool = False) -> None:
    target = _open(path)
    try:
        if rule != HIDE:
            origin = target if source is None else source
            call("mount", str(origin), str(target), None, _BIND | _RECURSIVE, None)
        elif stat.S_ISDIR(os.fstat(target).st_mode):
            # Where nothing lies inside, refuse: git would take "no such file" for a deletion.
            mode = "755" if path == "/dev" else "111" if passable else "000"
            call("mount", "hidden", str(target), "tmpfs", _INERT, f"mode={mode}")
        else:  # it reads as empty, which programs take better than a refusal
            call("mount", os.devnull, str(target), None, _BIND, None)
    finally:
        os.close(target)


def _furnish_devices() -> None:
    for folder, (kind, options) in _PRIVATE_DEVICES.items():
        if not os.path.exists(folder):  # or a workspace lies in there
            os.mkdir(folder)
            call("mount", kind, folder, kind, 0, options)
    os.symlink("pts/ptmx", "/dev/ptmx")
    for name, number in _DEVICE_LINKS.items():
        os.symlink(f"/proc/self/fd{number}", f"/dev/{name}")


def _mount_points() -> dict[str, int | None]:
    """Each with the flags that a remount must keep, or None if it is read-only."""
    points: dict[str, int | None] = {}
    with open("../mountinfo", "rb") as file:
        for line in file:
            path, options = line.split(b" ")[4:6]
            if b"\\" in path:
                path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path)
            flags = sum(_LOCKED_FLAGS.get(option, 0) for option in options.split(b","))
            points[os.fsdecode(path)] = None if options.startswith(b"ro") else flags
    return points


def _stays_writable(fence: Fence, path: str, protected: list[tuple[str, str]]) -> bool:
    if any(above == each for above in ancestors(path) for each, _ in protected):
        return False
    if fence.access(path) != WRITE or path.startswith(("/proc", "/sys")):
        return False
    # A device takes writes on a read-only mount too, and then its mode cannot be changed.
    return os.path.isdir(path) or os.path.isfile(path)
