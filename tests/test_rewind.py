import asyncio
import json
import os
import pty
import random
import signal

import pytest
from support import FULL_ACCESS, bash, finish, person, until, wait_until

from deepseek_harness.core.commands import COMMANDS
from deepseek_harness.core.revisit import REWINDER
from deepseek_harness.testing import ModelServer, call, say

READ = call("read", file_path="a.txt")
OK = say("ok")


def write(path, content):
    return call("write", file_path=path, content=content)


def files(desk):
    paths = [
        p for p in desk.work.rglob("*") if ".git" not in p.parts and (p.is_symlink() or p.is_file())
    ]
    content = lambda p: os.readlink(p) if p.is_symlink() else p.read_bytes()  # noqa: E731
    return {str(p.relative_to(desk.work)): (p.lstat().st_mode, content(p)) for p in paths}


def rewinder(scene):
    rewind = scene.runtime.ctx.get(REWINDER).rewind
    return lambda turn, **options: rewind(scene.agent, turn, **{"apply": True, **options})


async def test_what_commands_did_is_undone_byte_for_byte_and_git_is_untouched(desk, git):
    desk.write(".gitattributes", "*.bat text eol=crlf\n")
    desk.write(".gitignore", "*.log\n")
    for name in ("run.bat", "forced.log", "folder/deep", "tool"):
        desk.write(name, "x\r\n")
    (desk.work / "link").symlink_to("a.txt")
    for command in ("add -f .", "commit -qm more"):
        git(*command.split())
    desk.write("a.txt", "stashed")
    git("stash", "-q")
    desk.write("a.txt", "the user's unsaved work")
    desk.write("kept", "newly ignored")
    desk.write("secret.log", "no longer ignored")
    desk.write("untracked 字", b"\0\xff")
    before, repository = (
        files(desk),
        {p: p.read_bytes() for p in (desk.work / ".git").rglob("*") if p.is_file()},
    )
    mess = (
        "echo y | tee a.txt run.bat forced.log; rm untracked*; chmod +x tool; ln -sfn tool link;"
        "rm -r folder; touch folder; mkdir -p new/er; touch new/er/file; echo 'kept' > .gitignore"
    )
    async with desk.agent(bash(mess)) as scene:
        await scene.ask()
        after, rewind = files(desk), rewinder(scene)
        preview = await rewind(1, apply=False)
        assert files(desk) == after and preview.files and not any(s.conflict for s in preview.files)
        await rewind(1)
        assert files(desk) == before and not (desk.work / "new").exists()
        await rewind(None)
        assert files(desk) == after
    assert {p: p.read_bytes() for p in (desk.work / ".git").rglob("*") if p.is_file()} == repository


@pytest.mark.parametrize("seed", range(6))
async def test_random_turns_and_rewinds_give_back_each_earlier_state(desk, git, seed):
    draw, states = random.Random(seed), []

    def step():
        name, text = draw.choice(["a.txt", "b", "sub/c"]), str(draw.randrange(3))
        commands = [f"mkdir -p sub; echo -n {text} > {name}", f"rm -f {name}", f"mv {name} b"]
        by_tool = [call("read", file_path=name), write(name, text)]
        return draw.choice([by_tool, [bash(draw.choice(commands))]])

    async with desk.agent() as scene:
        rewind, history = rewinder(scene), scene.agent.session.history
        for _ in range(6):
            states.append((files(desk), [m.id for m in history.messages]))
            scene.server.script += [*step(), *step(), *step()]
            await scene.ask()
            latest = files(desk), [m.id for m in history.messages]
            turn = draw.randint(1, len(states))
            assert not any(each.conflict for each in (await rewind(turn)).files)
            assert (files(desk), [m.id for m in history.messages]) == states[turn - 1]
            if draw.random() < 0.6:
                await rewind(None)
                assert (files(desk), [m.id for m in history.messages]) == latest


@pytest.mark.parametrize("between", [False, True])
async def test_the_users_later_edits_are_overwritten_only_on_request(desk, git, between):
    script = (
        bash("echo agent >> a.txt; touch b"),
        OK,
        bash(f"echo again >> {'a.txt' if between else 'b'}"),
    )
    async with desk.agent(*script) as scene:
        await scene.ask()
        desk.write("a.txt", "one\nagent\nmine\n")
        desk.write("c", "mine alone")
        await scene.ask()
        mine, rewind = (desk.work / "a.txt").read_text(), rewinder(scene)
        done = await rewind(1)
        assert [(os.path.basename(s.path), s.conflict) for s in done.files] == [
            ("a.txt", True),
            ("b", False),
        ]
        assert (desk.work / "a.txt").read_text() == mine and sorted(files(desk)) == ["a.txt", "c"]
        await rewind(1, force=True)
        assert (desk.work / "a.txt").read_text() == "one\n"
        await rewind(None)
        assert (desk.work / "a.txt").read_text() == mine


async def test_without_git_the_file_tools_changes_are_undone_and_the_gap_is_named(desk):
    desk.write("a.txt", b"one\r\n\x99")
    (desk.user / "outside").write_text("old")
    outside = call("read", file_path="~/outside"), write("~/outside", "new")
    edit = call("edit", file_path="a.txt", old_string="one", new_string="two")
    script = READ, edit, write("new/b", ""), *outside, bash("touch c")
    async with desk.agent(*script, plugins=[person("once")]) as scene:
        await scene.ask()
        done = await rewinder(scene)(1, conversation=False)
        await scene.ask()
        assert "took back changes to" in scene.server.requests[-1].text
        assert len(scene.server.requests[-1].results) == 6
    assert (
        sorted(os.listdir(desk.work)) == ["a.txt", "c"] and "not a git repository" in done.gaps[0]
    )
    assert ((desk.work / "a.txt").read_bytes(), (desk.user / "outside").read_text()) == (
        b"one\r\n\x99",
        "old",
    )


async def test_the_conversation_goes_back_past_a_compaction(desk):
    async with desk.agent(
        say(" ".join(map(str, range(500)))), write("a", ""), session="s"
    ) as scene:
        await scene.ask("one")
        await scene.ask("two")
        await scene.runtime.ctx.get(COMMANDS).find(scene.agent, "/compact")()
        await rewinder(scene)(2, files=False)
        second = scene.server.requests[1]
    async with desk.agent(session="s") as scene:
        await scene.ask("two")
        assert scene.server.requests[0].raw == second.raw and (desk.work / "a").exists()
    assert desk.data("request/break")[-1]["plugins"] == ["compaction", "rewind"]


async def test_a_cancelled_turn_is_recorded_and_git_never_runs_the_repositorys_programs(desk, git):
    git("config", "core.fsmonitor", "touch ~/ran ran;")
    async with desk.agent(bash("echo x > a.txt; sleep 1000"), rows=FULL_ACCESS) as scene:
        receipt = await scene.agent.followup("Go.")
        await until(lambda: "sleep 1000" in desk.processes())
        rewinding = asyncio.create_task(rewinder(scene)(1))  # it waits for the turn
        scene.agent.cancel()
        await asyncio.gather(receipt.result, rewinding)
    assert list(files(desk)) == ["a.txt"] and (desk.work / "a.txt").read_text() == "one\n"
    assert not (desk.user / "ran").exists()


def test_after_a_kill_the_changes_are_found_and_need_force(desk, git):
    with ModelServer(bash("echo x > a.txt; sleep 1000")) as server:
        process = desk.start("run", "Go.", server=server)
        wait_until(lambda: "sleep 1000" in desk.processes())
        process.send_signal(signal.SIGKILL)
        finish(process)
    timid = desk.cli("sessions", "rewind", "--yes")
    assert timid.status == 1 and "needs --force" in timid.out
    assert desk.cli("sessions", "rewind", "--yes", "--force").status == 0
    assert (desk.work / "a.txt").read_text() == "one\n"


def test_the_command_previews_asks_and_undoes(desk):
    with ModelServer(write("a", "1")) as server:
        desk.cli("run", "Go.", server=server)
    preview = desk.cli("sessions", "rewind")
    assert "delete  a" in preview.out and "Nothing was changed" in preview.err
    assert not json.loads(desk.cli("sessions", "rewind", "--json").out)["applied"]
    assert "has turns 1 to 1" in desk.cli("sessions", "rewind", "--turn", 2).err
    assert "never rewound" in desk.cli("sessions", "rewind", "--undo").err and files(desk)
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")
    assert finish(desk.start("sessions", "rewind", stdin=theirs)).status == 0 and not files(desk)
    os.close(ours), os.close(theirs)
    assert desk.cli("sessions", "rewind", "--undo", "--yes").status == 0
    assert (desk.work / "a").read_text() == "1"
