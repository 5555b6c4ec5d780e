"""Measures long sessions, and many sessions. Run: python3 tests/bench/sessions.py"""

import compileall
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parents[1]), str(Path(__file__).parents[2])]

from support import ROOT, Desk, finish

from deepseek_harness.testing import ModelServer, call, say

WINDOW = 128_000


def prose(draw, words):
    return " ".join("".join(draw.choices("etaoinshrdlu数据", k=5)) for _ in range(words))


def milliseconds(desk, *arguments, rounds=7, **options):
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        done = desk.cli(*arguments, **options)
        times.append(1000 * (time.perf_counter() - began))
        assert done.status == 0, done.err
    return statistics.median(times)


class TimedServer(ModelServer):
    """Counts only the client's time: from a reply being ready to the next request being read."""

    def __init__(self, *script):
        super().__init__(*script, window=WINDOW)
        self.gaps, self.sizes, self._replied = [], [], None

    def _answer(self, request):
        self.gaps += [request.time - self._replied] if self._replied else []
        self.sizes.append(request.tokens)
        reply = super()._answer(request)
        self.requests.clear()
        self._replied = time.perf_counter()
        return reply


def long_session(desk, steps):
    draw, memory = random.Random(1), []
    for n in range(steps):
        desk.write(f"{n}.txt", "\n".join(prose(draw, 9) for _ in range(50)))

    def measure(_):
        status = Path(f"/proc/{process.pid}/status").read_text()
        memory.append(int(status.split("VmHWM:")[1].split()[0]) / 1024)
        return say("done")

    flags = ["--context-window", WINDOW, "--max-steps", steps + 1]
    with TimedServer(
        *(call("read", file_path=f"{n}.txt") for n in range(steps)), measure
    ) as server:
        with open(os.devnull, "w") as nowhere:
            process = desk.start("run", "Go.", *flags, server=server, stderr=nowhere)
        process.wait()
        assert finish(process).status == 0
        step, live = 1000 * statistics.mean(server.gaps), statistics.mean(server.sizes)
        resume = milliseconds(desk, "run", "--continue", "Go on.", *flags, server=server)
    log = desk.log().stat().st_size / 2**20
    print(f"| {steps:,} | {live:,.0f} | {log:.1f} | {step:.1f} | {resume:.0f} | {memory[0]:.1f} |")


def many_sessions(desk, count):
    desk.write("a", "text\n" * 50)
    with ModelServer(call("read", path="a"), say("ANSWER")) as server:
        desk.cli("run", "--session", "s", "PROMPT", server=server)
    log, draw = desk.log(), random.Random(2)
    for n in range(count):
        text = log.read_text().replace("PROMPT", f"common w{n} {prose(draw, 10)}")
        text = text.replace("ANSWER", prose(draw, 100)).replace(
            '"id":"s"', f'"id":{json.dumps(str(n))}'
        )
        (log.parent / f"{n}.jsonl").write_text(text)
    building = milliseconds(desk, "sessions", "search", "a", rounds=1)
    print(f"| first search, which builds the index | {building:.0f} |")
    for command in (
        "--version",
        "sessions list",
        "sessions search w5000",
        "sessions search common",
        "sessions search 数据",
    ):
        print(f"| `dshpy {command}` | {milliseconds(desk, *command.split(), rounds=11):.0f} |")


def on_a_desk(measure, size):
    root = Path(tempfile.mkdtemp(dir="/var/tmp"))
    try:
        measure(Desk(root), size)
    finally:
        shutil.rmtree(root)


if __name__ == "__main__":
    compileall.compile_dir(ROOT / "deepseek_harness", quiet=2)
    print("| Steps | Mean live tokens | Log MB | ms a step | Resume ms | Peak MB |")
    for steps in (500, 5000):
        on_a_desk(long_session, steps)
    print("\n| 10,000 sessions | ms |")
    on_a_desk(many_sessions, 10_000)
