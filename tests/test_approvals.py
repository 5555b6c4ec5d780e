"""Questions and answers."""

import asyncio
import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest
from support import PROGRAM, bash, finish, person, plugin

from deepseek_harness.core.agents import AGENTS
from deepseek_harness.core.approvals import ASK, Answer
from deepseek_harness.testing import ModelServer, call

ONLINE = bash("echo 'a b' ran", "network", justification="To fetch.", description="Harmless")


async def test_once_no_and_nobody(desk):
    user = person("once", Answer("denied", "Use the mirror."))
    async with desk.agent(ONLINE, ONLINE, plugins=[user]) as scene:
        await scene.ask()
        await scene.mounts[0].dispose()
        scene.server.script.append(ONLINE)
        assert (await scene.ask()).ending.kind == "completed"
        yes, no, nobody = scene.server.requests[-1].results
    assert (yes, no) == ("a b ran", "The user said no: Use the mirror.") and "nobody" in nobody
    asked, decided = desk.data("approval/asked"), desk.data("approval/decided")
    assert [each["outcome"] for each in decided] == ["once", "denied", "unavailable"]
    assert [each["id"] for each in asked] == [each["id"] for each in decided]
    shown = {"subject": "echo 'a b' ran", "rights": ["network"], "reason": "To fetch."}
    assert asked[0].items() >= shown.items()
    order = [event["type"] for event in desk.events()]
    assert order.index("approval/decided") < order.index("tool/call")


async def test_always_is_stored_for_this_workspace_and_this_much(desk):
    user = person("always", "denied", "denied", "denied")
    await desk.use(ONLINE, ONLINE, plugins=[user])
    wider = [bash("echo 'a b' ran more", "network"), bash("echo 'a b' ran", "danger-full-access")]
    assert (await desk.use(ONLINE, *wider, plugins=[user]))[0] == "a b ran"
    desk.work = desk.temp
    await desk.use(ONLINE, plugins=[user])
    [stored] = desk.home.glob("rules/*")
    assert stored.read_text().strip() == "bash(echo 'a b' ran) with network"
    assert len(user.questions) == 4


async def test_a_write_outside_shows_its_diff_and_a_yes_covers_only_that_file(desk):
    (path := desk.user / "notes").write_text("one\ntwo\n")
    user = person("always", "once", "denied")
    results = await desk.use(
        call("edit", file_path="~/notes", old_string="two", new_string="2"),
        call("read", file_path="~/notes"),
        call("edit", file_path="~/notes", old_string="two", new_string="2"),
        call("edit", file_path=str(path), old_string="one", new_string="1"),
        call("write", file_path="~/new/deep/file", content="hello"),
        call("write", file_path="~/other", content=""),
        plugins=[user],
    )
    assert "Read it first" in results[0] and path.read_text() == "1\n2\n"
    assert user.questions[0].subject == str(path) and "\n-two\n+2" in user.questions[0].diff
    assert "+hello" in user.questions[1].diff and sorted(os.listdir(desk.user)) == ["new", "notes"]


async def test_a_file_that_becomes_a_link_while_the_person_decides_is_not_written(desk):
    @plugin()
    def slow(ctx):
        ctx.on(ASK, lambda _: (desk.user / "a").symlink_to(desk.root / "b") or Answer("once"))

    [result] = await desk.use(call("write", file_path="~/a", content="x"), plugins=[slow])
    assert "no longer the file that was approved" in result and not (desk.root / "b").exists()


async def test_read_only_asks_for_every_change_whatever_the_usual_rules_allow(desk):
    rows = {"permissions": {"mode": "read-only"}, "approvals": {"allow": ["write", "bash"]}}
    user = person("denied", "once", "once")
    writes = [call("write", file_path=name, content="") for name in "ab"]
    await desk.use(
        *writes, bash("touch c"), bash("touch d", "workspace-write"), rows=rows, plugins=[user]
    )
    assert sorted(os.listdir(desk.work)) == ["b", "d"] and len(user.questions) == 3


async def test_asking_for_what_is_held_just_runs_and_nonsense_is_explained(desk):
    rows = {"permissions": {"mode": "danger-full-access"}}
    script = bash("echo ok", "danger-full-access, network, /"), bash("echo ok", "root")
    held, nonsense = await desk.use(*script, rows=rows)
    assert held == "ok" and "is not a permission" in nonsense and not desk.data("approval/asked")


async def test_a_faulty_front_end_means_no(desk):
    [result] = await desk.use(ONLINE, plugins=[person()])
    assert "said no" in result and "IndexError" in result


async def test_a_cancel_withdraws_the_question(desk):
    async with desk.agent(ONLINE) as scene:

        async def ponder(_):
            scene.agent.cancel()
            await asyncio.Event().wait()

        scene.runtime.ctx.on(ASK, ponder)
        assert (await scene.ask()).ending.kind == "aborted"
    assert desk.data("approval/decided")[0]["outcome"] == "cancelled"
    assert "Never started" in str(desk.data("tool/result"))


async def test_a_childs_question_reaches_its_parents_person(desk):
    async with desk.agent(ONLINE) as scene:
        scene.runtime.ctx.within(scene.agent.ctx).on(ASK, lambda _: Answer("once"))
        child = await scene.runtime.ctx.get(AGENTS).open(str(desk.work), parent=scene.agent)
        await (await child.followup("Go.")).result
        assert scene.server.requests[-1].results == ["a b ran"]


def test_unattended_run_says_which_rule_would_allow_it_and_that_rule_does(desk, peer):
    subprocess.run([peer("git"), "init", "-q", desk.work], check=True)
    desk.write("a")
    with ModelServer(bash("git add a")) as server:
        refused = desk.cli("run", "Go.", server=server)
        assert refused.status == 0 and not (desk.work / ".git/index").exists()
        server.script.append(bash("git add a"))
        rule = re.search(r"--allow '(.*)'", refused.err)[1]
        assert desk.cli("run", "Go.", "--allow", rule, server=server).status == 0
    assert rule == "bash(git add *)" and (desk.work / ".git/index").exists()


@pytest.mark.parametrize(
    ("typed", "result"),
    [(b"y\n", "ran"), (b"a\n", "ran"), (b"not now\n", "no: not now"), (b"\n", "no.")],
)
def test_run_asks_on_a_terminal(desk, typed, result):
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")  # typed ahead, so no answer
    streams = {"stdin": theirs, "stderr": theirs, "program": ["setsid", "-cw", *PROGRAM]}
    with ModelServer(bash("echo ran # \x1b[2K", "network")) as server:
        process, screen = desk.start("run", "Go.", server=server, **streams), b""
        os.close(theirs)
        with suppress(OSError), open(ours, "r+b", buffering=0) as terminal:
            while b"why not" not in screen:
                screen += terminal.read(4096)
            terminal.write(typed)
            while terminal.read(4096):
                pass
        assert finish(process).status == 0
    assert "│ echo ran # \\x1b[2K" in screen.decode() and b"it would use the network" in screen
    assert server.requests[-1].results[0].endswith(result)
    assert bool(list(desk.home.glob("rules/*"))) == (typed == b"a\n")
