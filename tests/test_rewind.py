import asyncio
import json
import os
import pty
import random
import shutil
import signal
import sys
import time

import pytest
from support import FULL_ACCESS, after, bash, finish, person, until, wait_until

from deepseek_harness.core.commands import COMMANDS
from deepseek_harness.core.errors import ConfigError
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
        changed, rewind = files(desk), rewinder(scene)
        preview = await rewind(1, apply=False)
        assert (
            files(desk) == changed and preview.files and not any(s.conflict for s in preview.files)
        )
        await rewind(1)
        assert files(desk) == before and not (desk.work / "new").exists()
        await rewind(None)
        assert files(desk) == changed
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


def steps(desk, plan):
    return {os.path.relpath(s.path, desk.work): (s.action, s.conflict) for s in plan.files}


def back(desk, *flags, **options):
    return desk.cli("sessions", "rewind", "--yes", *flags, **options)


async def test_an_ignored_file_that_was_moved_is_kept_and_one_that_is_gone_is_named(desk, git):
    desk.write(".gitignore", ".env\n/data/raw/\n*.key\n")
    desk.write("data/README", "x")
    for name in (".env", "data/raw/m.csv", "gone.key"):
        desk.write(name, f"the only {name}")
        os.utime(desk.work / name, (1e9, 1e9))
    async with desk.agent(bash("mv .env .env.bak; mv data dataset; rm gone.key")) as scene:
        await scene.ask()
        assert steps(desk, await rewinder(scene)(1)) == {
            **dict.fromkeys([".env", "data/raw", "gone.key"], ("lost", False)),
            **dict.fromkeys([".env.bak", "dataset/raw/m.csv"], ("delete", True)),
            "data/README": ("restore", False),
            "dataset/README": ("delete", False),
        }
    assert (desk.work / ".env.bak").read_text() == "the only .env"
    assert (desk.work / "dataset/raw/m.csv").read_text() == "the only data/raw/m.csv"


async def test_a_session_imported_here_rewinds_this_folder_only(desk, git):
    async with desk.agent(write("new", "x"), bash("touch made"), session="s") as scene:
        await scene.ask()
    copy, before = shutil.copytree(desk.work, desk.user / "copy"), files(desk)
    desk.cli("sessions", "import", desk.logs[0], "--here", "--as", "t", cwd=copy)
    assert back(desk, "t", cwd=copy).status == 0
    assert files(desk) == before and sorted(os.listdir(copy)) == [".git", "a.txt"]


async def test_what_the_user_changes_between_commands_is_a_conflict(desk, git):
    def meanwhile():
        time.sleep(0.05)  # clear of the commands on either side, by the clock that stamps files
        for name in ("a.txt", "notes", "shared"):
            desk.write(name, "mine")
        (desk.work / "sub/old").unlink()
        time.sleep(0.05)

    desk.write("sub/old", "x")
    shared = call("read", file_path="shared"), write("shared", "mine, and the agent's")
    script = bash("touch early"), after(meanwhile, bash("touch late")), *shared
    async with desk.agent(*script) as scene:
        await scene.ask()
        assert steps(desk, await rewinder(scene)(1)) == {
            **dict.fromkeys(["early", "late"], ("delete", False)),
            **dict.fromkeys(["notes", "shared"], ("delete", True)),
            **dict.fromkeys(["a.txt", "sub/old"], ("restore", True)),
        }
    assert sorted(files(desk)) == ["a.txt", "notes", "shared"]
    assert (desk.work / "a.txt").read_text() == "mine"


@pytest.mark.skipif(sys.platform == "darwin", reason="its file names are always UTF-8")
async def test_names_that_are_not_utf8_come_back_exactly(desk, git):
    desk.write(os.fsdecode(b"caf\xe9.txt"), "keep")
    before = files(desk)
    async with desk.agent(bash(r"rm caf*; touch $'n\351w'"), session="s") as scene:
        await scene.ask()
    done = back(desk, "s")
    assert done.status == 0 and r"restore caf\xe9.txt" in done.out and files(desk) == before


async def test_folders_come_back_as_they_were(desk, git):
    def folders():
        found = (p for p in desk.work.rglob("*") if p.is_dir() and ".git" not in p.parts)
        return {p: p.stat().st_mode for p in found}

    for name in ("uploads/tmp", "empty", "also"):
        (desk.work / name).mkdir(parents=True)
    for name, mode in (("private", 0o700), ("sealed", 0o555)):
        desk.write(f"{name}/k", name)
        (desk.work / name).chmod(mode)
    before = folders(), files(desk)
    mess = bash("chmod u+w sealed; rm -r private sealed empty; touch also/x; mkdir -p made/empty")
    async with desk.agent(write("uploads/tmp/x", ""), write("new/er/x", ""), OK, mess) as scene:
        await scene.ask()
        await scene.ask()
        changed, rewind = (folders(), files(desk)), rewinder(scene)
        assert not (await rewind(1)).gaps and (folders(), files(desk)) == before
        (desk.work / "sealed").chmod(0o755)
        await rewind(None)
        assert (folders(), files(desk)) == changed


async def test_undo_goes_back_through_every_rewind_to_what_force_overwrote(desk, git):
    async with desk.agent(write("b", ""), OK, bash("echo 2 > a.txt")) as scene:
        await scene.ask()
        await scene.ask()
        desk.write("a.txt", "my work")
        mine, rewind = files(desk), rewinder(scene)
        await rewind(2, force=True)
        between = files(desk)
        await rewind(1)
        for expected in (between, mine):
            await rewind(None)
            assert files(desk) == expected
        with pytest.raises(ConfigError, match="no rewind left to undo"):
            await rewind(None)


async def test_an_undo_can_be_finished_by_force_and_what_that_overwrote_is_reachable(desk):
    async with desk.agent(write("a", "agent")) as scene:
        await scene.ask()
        await (rewind := rewinder(scene))(1)
        desk.write("a", "mine")
        for force, expected in ((False, "mine"), (True, "agent"), (False, "mine")):
            await rewind(None, force=force)
            assert (desk.work / "a").read_text() == expected


async def test_each_plain_rewind_goes_back_one_more_turn(desk):
    script = write("1", ""), OK, write("2", ""), OK, write("3", ""), OK, write("4", "")
    async with desk.agent(*script, session="s") as scene:
        for _ in range(3):
            await scene.ask()
        await rewinder(scene)(3)
        await scene.ask()
    desk.write("4", "mine")
    for flags, left in (((), "124"), (["--force"], "12"), ((), "1"), (["--undo"], "12"), ((), "1")):
        back(desk, "s", *flags)
        assert "".join(sorted(files(desk))) == left


async def test_the_model_is_not_told_of_a_rewind_that_was_undone(desk):
    async with desk.agent(write("a", "")) as scene:
        await scene.ask()
        await (rewind := rewinder(scene))(1, conversation=False)
        await scene.agent.inject("Other news.")
        await rewind(None)
        await scene.ask()
        told = scene.server.requests[-1].text
        assert "took back" not in told and "Other news." in told and files(desk)
        await rewind(1, conversation=False)
        await scene.ask()
        await rewind(None, conversation=False)
        await scene.ask()
        assert f"The user restored: {desk.work}/a" in scene.server.requests[-1].text


async def test_with_a_damaged_snapshot_no_file_passes_for_new(desk, git):
    def damage():
        next(desk.home.glob("files/*/*.span")).write_text("[")

    async with desk.agent(bash("touch b"), after(damage, OK)) as scene:
        await scene.ask()
        done = await rewinder(scene)(1, force=True)
    assert "damaged" in done.gaps[0] and sorted(files(desk)) == ["a.txt", "b"]


async def test_saved_contents_go_with_the_folders_last_session(desk, git):
    async with desk.agent(bash("echo 2 > a.txt"), session="s") as scene:
        await scene.ask()
    desk.cli("sessions", "fork", "s", "--as", "t")
    desk.cli("sessions", "delete", "s")
    assert back(desk, "t").status == 0 and (desk.work / "a.txt").read_text() == "one\n"
    desk.cli("sessions", "delete", "t")
    assert not list(desk.home.glob("files/*"))
