"""Serves requests from stdin until it closes, and then ends every process that it started."""

from __future__ import annotations

import json
import os
import selectors
import signal
import sys
from contextlib import suppress
from functools import partial

from . import files, frames
from .children import Child, Children, fork, spawn
from .commands import Shell, Streams, command_line, temporary_variables
from .family import stand_guard
from .faults import Fault, report
from .fence import WRITE, ancestors, has_git, is_outside, lineage
from .memory import keep_buffers_on_the_heap
from .output import Capture, Scratch
from .sandbox import Sandbox, load_ahead

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Json = dict[str, Any]

_SLOW_FILE_BYTES = 4 << 20
_FORK_SECONDS = 27


class Request:
    def __init__(self, message: Json, payload: bytes, send: Callable[[bytes], None]) -> None:
        self.id: int = message["id"]
        self.operation: str = message["operation"]
        self.owner: str = message["owner"]
        self.arguments: Json = message["arguments"]
        self.payload = payload
        self._send = send

    def answer(self, outcome: Json, payload: bytes = b"") -> None:
        self._send(frames.encode({"id": self.id, **outcome}, payload))

    def succeed(self, value: object, payload: bytes = b"") -> None:
        self.answer({"value": value}, payload)


class Worker:
    """Each `do_` method is an operation. Quick ones answer at once; the others start a child."""

    def __init__(self) -> None:
        # The channel moves off 0 and 1, so that no child can inherit it.
        self._input, self._output = os.dup(0), os.dup(1)
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(nothing, 1)
        os.close(nothing)
        self._decoder = frames.Decoder()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._input, selectors.EVENT_READ, self._receive)
        self.children = Children(self._selector)
        self._cancellable: dict[int, Child] = {}
        self._workspace = "/"
        self._sandbox: Sandbox | None = None
        self._commands = 0
        self._next_shell: Shell | None = None

    def run(self) -> None:
        while True:
            for key, _ in self._selector.select(self.children.enforce_deadlines()):
                key.data()

    def do_open(self, request: Request, workspace: str, plan: Json | None) -> None:
        """With a plan, confine this process for good. Nothing else is served before."""
        os.chdir(workspace)
        self._workspace = workspace = os.getcwd()
        self._scratch = Scratch(workspace)
        folders = [folder for folder in os.get_exec_path() if is_outside(folder, workspace)]
        shells = (os.path.join(folder, "bash") for folder in (*folders, "/bin"))
        self._shell = next((shell for shell in shells if os.access(shell, os.X_OK)), "/bin/sh")
        place: Json = {"workspace": workspace, "folders": lineage(workspace), "shell": self._shell}
        place |= {"platform": os.uname().sysname, "repository": has_git(place["folders"][0])}
        if plan:
            self._sandbox = sandbox = Sandbox(plan, workspace, self._scratch.path)
            self.children.allow_background = sandbox.allows_background
            place |= {"layers": sandbox.layers, "lacks": sandbox.lacks}
            place["temporary"] = sandbox.temporary
        else:
            stand_guard()
        os.chdir(workspace)
        request.succeed(place)

    def do_is_stale(self, request: Request) -> None:
        request.succeed(bool(self._sandbox and self._sandbox.is_stale()))

    def do_locate(self, request: Request, path: str) -> None:
        fence = self._sandbox and self._sandbox.fence
        real, access = fence.locate(path) if fence else (os.path.realpath(path), WRITE)
        there = next(above for above in ancestors(real) if os.path.exists(above))
        names = {"path": real, "spelled": os.path.abspath(path), "existing": there}
        request.succeed({**names, "access": access})

    def do_read(self, request: Request, path: str) -> None:
        real = self._resolve_readable(path)
        stamp, data = files.read(path)
        request.succeed({"path": real, "stamp": stamp}, data)

    def do_read_lines(self, request: Request, path: str, **options: Any) -> None:
        work = partial(files.read_lines, path, self._resolve_readable(path), **options)
        if os.stat(path).st_size > _SLOW_FILE_BYTES:
            self._fork(request, work)
        else:
            request.succeed(work())

    def do_write(self, request: Request, path: str, stamp: str | None) -> None:
        if self._sandbox:
            self._sandbox.fence.require_writable(path)
        request.succeed(files.write(path, stamp, request.payload))

    def do_glob(self, request: Request, **arguments: Any) -> None:
        from .search import glob

        self._fork(request, lambda: glob(self._sandbox and self._sandbox.fence, **arguments))

    def do_grep(self, request: Request, **arguments: Any) -> None:
        from .search import grep

        self._fork(request, lambda: grep(self._sandbox and self._sandbox.fence, **arguments))

    def do_snapshot(self, request: Request, **arguments: Any) -> None:
        from .snapshot import take

        os.chdir(self._workspace)
        fence = self._sandbox and self._sandbox.fence
        self._fork(request, lambda: take(fence, request.payload, **arguments))

    def do_capture(self, request: Request, path: str) -> None:
        from .snapshot import capture

        self._resolve_readable(os.path.dirname(path) or "." if os.path.islink(path) else path)
        state, data = capture(path)
        request.succeed(state or "", data)

    def do_from_git(self, request: Request, ids: list[str]) -> None:
        from .snapshot import from_git

        os.chdir(self._workspace)
        request.succeed(*from_git(ids, room=16 << 20))

    def do_restore(
        self, request: Request, path: str, state: str | None, expected: str | None
    ) -> None:
        from .snapshot import restore

        if self._sandbox:
            self._sandbox.fence.require_writable(path, follow=False)
        request.succeed(restore(path, state, expected, request.payload))

    def do_clip(self, request: Request, room: int) -> None:
        capture = Capture(self._scratch, room)
        capture.add(request.payload)
        request.succeed(capture.finish())

    def do_run(
        self,
        request: Request,
        command: str,
        path: str,
        timeout: float,
        environment: dict[str, str],
        room: int,
    ) -> None:
        """A payload is the command's input. Its errors then come apart from its output."""
        sandbox, capture, notes = self._sandbox, Capture(self._scratch, room), list[str]()
        if sandbox:
            notes += sandbox.before_command(self._commands > 0, self.children.busy)
            environment = {**environment, **temporary_variables(sandbox.temporary)}
        streams = Streams(self._scratch, request.payload)

        def finish(status: int, stopped: bool) -> None:
            self._commands -= 1
            texts = {"output": capture.finish(), "errors": streams.finish()}
            notes.extend(sandbox.after_command() if sandbox else ())
            request.succeed({**texts, "status": status, "timed_out": stopped, "notes": notes})
            if not (request.payload or self._commands or self._next_shell):
                with suppress(OSError):
                    self._next_shell = Shell(self._shell, environment)

        if request.payload:
            started = spawn([self._shell, "-c", command], path, environment, *streams.descriptors)
        else:
            os.chdir(path)
            started = self._tell_shell(command_line(command, os.getcwd()), environment)
        self._commands += 1
        self._watch(request, started, timeout, capture.add, finish)

    def do_cancel(self, request: Request, id: int) -> None:
        if child := self._cancellable.get(id):
            self.children.stop(child)
        request.succeed(None)

    def do_release(self, request: Request) -> None:
        self.children.release(request.owner)
        request.succeed(None)

    def _tell_shell(self, line: bytes, environment: dict[str, str]) -> tuple[int, int]:
        shell, self._next_shell = self._next_shell, None
        if shell and not (shell.environment == environment and shell.alive):
            shell.dismiss()
            shell = None
        shell = shell or Shell(self._shell, environment)
        shell.tell(line)
        return shell.pid, shell.output

    def _resolve_readable(self, path: str) -> str:
        return (
            self._sandbox.fence.require_readable(path) if self._sandbox else os.path.realpath(path)
        )

    def _fork(self, request: Request, work: Callable[[], object]) -> None:
        """Run slow work in a child, where it can be killed and delays no other request."""
        pieces: list[bytes] = []

        def attempt() -> bytes:
            try:
                return json.dumps({"value": work()}).encode()
            except Exception as error:
                return json.dumps(report(error)).encode()

        def finish(status: int, stopped: bool) -> None:
            try:
                request.answer(json.loads(b"".join(pieces)))
            except ValueError:
                cause = f"took more than {_FORK_SECONDS} s" if stopped else f"died ({status})"
                request.answer(report(Fault(f"The operation {cause}. Ask for less at once.")))

        self._watch(request, fork(attempt, own_session=True), _FORK_SECONDS, pieces.append, finish)

    def _watch(
        self,
        request: Request,
        started: tuple[int, int],
        timeout: float,
        take: Callable[[bytes], object],
        finish: Callable[[int, bool], None],
    ) -> None:
        def finished(status: int, stopped: bool) -> None:
            del self._cancellable[request.id]
            try:
                finish(status, stopped)
            except Exception as error:
                request.answer(report(error))

        child = self._cancellable[request.id] = Child(*started, timeout, take, finished)
        self.children.add(child, request.owner if request.operation == "run" else None)

    def _receive(self) -> None:
        if not (data := os.read(self._input, 1 << 18)):
            sys.exit()
        for message, payload in self._decoder.feed(data):
            request = Request(message, payload, self._send)
            try:
                if "path" in request.arguments:
                    os.chdir(self._workspace)  # by name: a command may have made it anew
                    request.arguments["path"] = os.path.expanduser(request.arguments["path"])
                getattr(self, f"do_{request.operation}")(request, **request.arguments)
            except Exception as error:
                request.answer(report(error))

    def _send(self, frame: bytes) -> None:
        rest = memoryview(frame)
        while rest:
            rest = rest[os.write(self._output, rest) :]


def _leave(*_: object) -> None:
    sys.exit()


def serve() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _leave)
    keep_buffers_on_the_heap()
    load_ahead()
    worker = Worker()
    try:
        with suppress(SystemExit, ConnectionError):
            worker.run()
    finally:
        worker.children.close()
    os._exit(0)
