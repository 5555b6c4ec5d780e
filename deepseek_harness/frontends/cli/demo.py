"""`dshpy demo`: a scripted model fixes a small temporary project with the real tools."""

import argparse
import asyncio
import os
import shlex
import sys
import tempfile
from pathlib import Path

from ...boot import Layer, bundle
from ...core.agents import AGENTS
from ...schema import Json
from ...worker.launch import Launched
from .output import Output
from .run import conclude, one_turn
from .startup import started

TASK = "Fix the failing test."
TESTS = f"{shlex.quote(sys.executable)} -B -m unittest"

PROJECT = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest

from stats import median


class MedianTest(unittest.TestCase):
    def test_odd(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}

FAULT = "    return ordered[middle]\n"
FIX = """\
    if len(ordered) % 2:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2
"""


def main(options: argparse.Namespace, spares: list[Launched]) -> int:
    print("This demo uses a scripted model: its replies are fixed.", file=sys.stderr)
    print(f"The tools are real, and work in a temporary folder.\n\n> {TASK}", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="dshpy-demo-") as folder:
        workspace = Path(folder, "project")
        workspace.mkdir()
        for name, text in PROJECT.items():
            (workspace / name).write_text(text)
        return asyncio.run(_play(os.path.join(folder, "home"), str(workspace), spares))


async def _play(home: str, workspace: str, spares: list[Launched]) -> int:
    model = {"plugin": "builtin.models.scripted", "model": "demo", "replies": _script()}
    rules = {"allow": [f"bash({TESTS})"]}  # for machines that cannot confine commands
    layers = [bundle("base"), Layer("the demo", {"model": model, "approvals": rules})]
    async with started(home, workspace, layers, spares) as runtime:
        agent = await runtime.ctx.get(AGENTS).open(workspace, session_id="demo")
        return conclude(await one_turn(runtime.ctx, agent, TASK), Output())


def _script() -> list[Json]:
    def step(expect: str, text: str, tool: str | None = None, **arguments: str) -> Json:
        return {"expect": expect, "text": text, "tool": tool, "arguments": arguments}

    diagnosis = "An even count has two middle values, and this takes only the upper one."
    report = "Fixed median() in stats.py: for an even count it now averages the two middle values."
    return [
        step(TASK, "First, the tests.", "bash", command=TESTS),
        step("3 != 2.5", "test_even gets 3, not 2.5.", "grep", pattern=r"def median\("),
        step("stats.py:1:", "", "read", file_path="stats.py"),
        step("middle", diagnosis, "edit", file_path="stats.py", old_string=FAULT, new_string=FIX),
        step("Edited", "", "bash", command=TESTS),
        step("\nOK", f"{report} Both tests pass."),
    ]
