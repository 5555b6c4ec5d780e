"""Starts a worker on this machine. The only module here that runs in the harness alone."""

from __future__ import annotations

import marshal
import os
import socket
import subprocess
import sys
from importlib.util import find_spec

MODULES = (
    "children",
    "commands",
    "faults",
    "family",
    "fence",
    "files",
    "frames",
    "grep",
    "ignore",
    "landlock",
    "linux",
    "literals",
    "main",
    "memory",
    "mounts",
    "namespaces",
    "output",
    "sandbox",
    "search",
    "seccomp",
    "snapshot",
    "sockets",
    "text",
    "undo",
    "walk",
    "watch",
    "wildcards",
)

# The modules arrive on stdin, so the worker needs no file of ours: a zip or a vendored copy works.
_BOOTSTRAP = """
import marshal, sys
from _frozen_importlib import ModuleSpec
def take(size):
    data = b""
    while len(data) < size:
        data += sys.stdin.buffer.raw.read(size - len(data)) or sys.exit()
    return data
code = marshal.loads(take(int(take(10))))
class Loader:
    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package="." not in name) if name in code else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        exec(code.pop(module.__name__), vars(module))
sys.meta_path.insert(0, Loader())
from dshpy_worker.main import serve
serve()
"""

_INHERITED = ("HOME", "PATH", "TMPDIR", "LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH")


class Launched:
    """A worker that waits for its first request. It ends when `channel` closes."""

    def __init__(self, python: str | None = None, wrapper: tuple[str, ...] = ()) -> None:
        """Another `python` than ours is sent source, since it cannot read our bytecode."""
        self.channel, theirs = socket.socketpair()
        self.channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)  # never to wait below
        with theirs:
            self.process = subprocess.Popen(
                [*wrapper, python or sys.executable, "-I", "-S", "-W", "ignore", "-c", _BOOTSTRAP],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                env={name: os.environ[name] for name in _INHERITED if name in os.environ},
                start_new_session=True,  # Ctrl-C is for the harness, which then stops the work
            )
        code = {f"dshpy_worker.{name}": _load(name, source=bool(python)) for name in MODULES}
        package = marshal.dumps({"dshpy_worker": "", **code})
        self.channel.sendall(b"%10d%b" % (len(package), package))

    def end(self, patience: float) -> str:
        """Close the channel and wait for the process. Returns the end of its standard error."""
        self.channel.close()
        try:
            errors = self.process.communicate(timeout=patience)[1]
        except subprocess.TimeoutExpired as late:
            self.process.kill()
            with self.process:
                errors = late.stderr
        return (errors or b"")[-500:].decode(errors="replace").strip()


def _load(name: str, source: bool) -> object:
    spec = find_spec(f".{name}", __package__)
    assert spec
    return getattr(spec.loader, "get_source" if source else "get_code")(spec.name)
