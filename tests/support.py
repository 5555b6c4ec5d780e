"""What the tests share: a scratch home and workspace, and ways to run the product in them."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

from deepseek_harness.core.agents import AGENTS
from deepseek_harness.core.approvals import ASK, Answer
from deepseek_harness.testing import ModelServer, call, running

ROOT = Path(__file__).resolve().parent.parent
KEY = "sk-test-0123456789abcdef0123456789abcdef"
PROGRAM = (sys.executable, "-m", "deepseek_harness")
QUICK_RETRY = {"retry": {"first_delay": 0.001}}
FULL_ACCESS = {"permissions": {"mode": "danger-full-access"}}
NO_RETRY = {"retry": {"disabled": True}}


class Desk:
    def __init__(self, root):
        self.root, self.home, self.work = root, root / "home", root / "work"
        self.user, self.temp = root / "user", root / "temp"
        for folder in (self.work, self.user, self.temp):
            folder.mkdir()
        self.places = {
            "DSHPY_HOME": str(self.home),
            "HOME": str(self.user),
            "TMPDIR": str(self.temp),
        }

    def write(self, name, content=""):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def patch(self, text, name="patch.toml"):
        (self.root / name).write_text(text)
        return str(self.root / name)

    @property
    def logs(self):
        return sorted(self.home.glob("sessions/**/*.jsonl"))

    def log(self, session=None):
        [log] = [path for path in self.logs if session in (None, path.stem)]
        return log

    def events(self, kind=None, session=None):
        """From the file of this session, or of the only one."""
        log = self.log(session)
        events = [json.loads(line) for line in log.read_bytes().splitlines()[1:]]
        return [event for event in events if kind in (None, event["type"])]

    def data(self, kind, session=None):
        return [event["data"] for event in self.events(kind, session)]

    # The command, as a process

    def start(self, *arguments, server=None, env=None, program=PROGRAM, **options):
        route = ["--llm-base-url", server.url, "--llm-model", "test"] if server else []
        base = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "PYTHONPATH": str(ROOT)}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*program, *map(str, arguments), *route],
            env={**base, **self.places, **(env or {})},
            **{"cwd": self.work, **pipes, **options},
        )

    def cli(self, *arguments, stdin=None, **options):
        if stdin is not None:
            options["stdin"] = subprocess.PIPE
        return finish(self.start(*arguments, **options), stdin)

    # The runtime, in this process

    @asynccontextmanager
    async def agent(self, *script, rows=None, plugins=(), session=None, **server_options):
        """An agent on the real plugin tree, whose model follows `script` over a socket."""
        with ModelServer(*script, **server_options) as server:
            async with running(self.home, server.url, rows) as runtime:
                mounts = [runtime.ctx.plugin(each) for each in plugins]
                await runtime.kernel.settle()
                assert all(mount.state == "active" for mount in mounts), [m.error for m in mounts]
                agent = await runtime.ctx.get(AGENTS).open(str(self.work), session_id=session)
                yield Scene(agent, server, runtime, mounts)
            assert not server.refusals

    async def use(self, *script, **options):
        """The results of one turn's tool calls."""
        async with self.agent(*script, **options) as scene:
            assert (await scene.ask()).ending.kind == "completed"
            return scene.server.requests[-1].results

    async def tool(self, name, /, rows=None, **arguments):
        return (await self.use(call(name, **arguments), rows=rows))[0]

    def processes(self):
        """The id, by command line, of every live process that works below this desk."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (entry / "cwd").readlink().is_relative_to(self.root):
                    found[(entry / "cmdline").read_text().replace("\0", " ").strip()] = entry.name
        return found


class Scene:
    def __init__(self, agent, server, runtime, mounts):
        self.agent, self.server, self.runtime, self.mounts = agent, server, runtime, mounts

    async def ask(self, text="Go."):
        return await (await self.agent.followup(text)).result


def finish(process, stdin=None, patience=100):
    with process:
        try:
            out, err = process.communicate(stdin, timeout=patience)
        finally:
            process.kill()
    texts = {"out": (out or b"").decode(), "err": (err or b"").decode()}
    return SimpleNamespace(status=process.returncode, **texts)


def plugin(*inject):
    """Makes a plugin of an `apply` function."""
    return lambda apply: SimpleNamespace(apply=apply, inject=inject, __name__=apply.__name__)


def bash(command, rights=None, **more):
    return call("bash", command=command, sandbox_permissions=rights, **more)


def person(*answers):
    """A plugin that answers approval questions in turn, and keeps them in `questions`."""
    queue = [answer if isinstance(answer, Answer) else Answer(answer) for answer in answers]
    made = plugin()(lambda ctx: ctx.on(ASK, lambda q: made.questions.append(q) or queue.pop(0)))
    made.questions = []
    return made


def after(action, reply):
    """A move that does something first."""
    return lambda _: (action(), reply)[1]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, **options):
    """An outside server, from when it listens on `port`."""

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet, **options, start_new_session=True) as process:
        try:
            wait_until(listens)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def pieces_of(data, draw):
    """`data` cut at random places."""
    cuts = sorted(draw.sample(range(len(data) + 1), min(len(data), draw.randint(0, 12))))
    return [data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)]
