"""The session log is the truth: requests come from it, and it survives what happens to it."""

import base64
import json
import os
import signal
import stat
import zlib

import pytest
from support import KEY, QUICK_RETRY, finish, until, wait_until

from deepseek_harness.core.agents import LOGGED
from deepseek_harness.core.errors import StorageError
from deepseek_harness.core.events import Event
from deepseek_harness.core.history import History
from deepseek_harness.core.tools import TOOLS
from deepseek_harness.plugins.models.server.chat_request import Encoder
from deepseek_harness.testing import (
    HOLD,
    ModelServer,
    Reply,
    call,
    calls,
    record,
    refuse,
    say,
)


def raw_records(desk):
    batches = (base64.b64decode(chunk["records"]) for chunk in desk.data("assistant/chunk"))
    return [each for batch in batches for each in zlib.decompress(batch).decode().split("\x1e")]


def test_every_request_is_rebuilt_from_the_file_alone(desk):
    desk.write("AGENTS.md", "Use tabs.")
    desk.write("a.txt", f"多字节\r\n{KEY}\n".encode() + b"\x99")
    script = [
        calls(("read", {"path": "a.txt"}), ("bash", '{"command": '), ("nope", {})),
        refuse(503, "busy"),
        say("half \ud83d"),
        call("bash", command="echo hi"),
    ]
    quick = "retry.first_delay = 0.001\n"
    other = desk.patch(f'{quick}system-prompt.text = "New."\nshell-tool.disabled = true', "2.toml")
    keyed = {"env": {"MY_VAR": KEY}}
    with ModelServer(*script) as server:
        for flags in (
            ["--patch", desk.patch(quick)],
            ["--continue"],
            ["--continue", "--patch", other],
        ):
            done = desk.cli(
                "run", "Go.", "--llm-api-key-env", "MY_VAR", *flags, server=server, **keyed
            )
            assert done.status == 0, done.err

    history, rebuilt = History(), []
    for line in desk.logs[0].read_bytes().splitlines()[1:]:
        event = Event.decode(line.decode())
        if event.type in ("assistant/message", "assistant/attempt"):
            rebuilt.append(Encoder().encode(history.request()))
        history.read(event)()
    assert len(rebuilt) == 6 and rebuilt == [request.raw for request in server.requests]
    assert not server.refusals and KEY.encode() not in desk.logs[0].read_bytes()


async def test_raw_records_are_kept_in_order_without_the_key(desk):
    first = say("a", "b", KEY)
    async with desk.agent(
        first, Reply([b"data: {oops\n\n"]), rows={**QUICK_RETRY, "model": {"api_key": KEY}}
    ) as scene:
        await scene.ask()
        await scene.ask()
    sent = first.pieces[0].decode().replace(KEY, "[key hidden]").split("\n\n")[:-1]
    assert raw_records(desk)[: len(sent) + 1] == [*(line[6:] for line in sent), "{oops"]


async def test_raw_records_reach_the_log_while_a_stream_stalls(desk):
    async with desk.agent(Reply([record({"content": "so far"}), HOLD])) as scene:
        await scene.agent.followup("Go.")
        await until(lambda: b"assistant/chunk" in desk.logs[0].read_bytes())
        assert scene.agent.running
    assert "so far" in raw_records(desk)[0]


async def test_the_log_is_on_disk_before_anything_depends_on_it(desk, monkeypatch):
    synced, checks, fsync = [b""], {}, os.fsync

    def recording(descriptor):
        content = desk.logs[0].read_bytes()
        fsync(descriptor)
        synced.append(content)

    def saved(text):
        return any(text in content for content in synced)

    async def change() -> None:
        """Have an effect."""
        checks["tool"] = saved(b'"tool/call"')

    def observe(logged):
        if logged.event.type == "turn/end":
            checks["end"] = saved(b'"turn/end"')

    def answer(_):
        checks["request"] = b'"request/header"' in desk.logs[0].read_bytes()
        return call("change")

    monkeypatch.setattr(os, "fsync", recording)
    async with desk.agent(answer) as scene:
        scene.runtime.ctx.get(TOOLS).register(scene.runtime.ctx, change)
        scene.runtime.ctx.on(LOGGED, observe)
        receipt = await scene.agent.followup("precious")
        checks["input"] = saved(b"precious")
        await receipt.result
    assert checks == {"input": True, "request": True, "tool": True, "end": True}


def test_session_and_continue_pick_the_history(desk):
    other = desk.root / "other"
    other.mkdir()
    with ModelServer() as server:

        def run(task, *flags, cwd=desk.work):
            done = desk.cli("run", task, *flags, server=server, cwd=cwd)
            assert done.status == 0, done.err
            return [m["content"] for m in server.requests[-1].messages[2::2]], done.err

        assert "Session one is new" in run("1", "--session", "one")[1]
        assert run("2")[0] == ["2"]
        assert run("elsewhere", cwd=other)[0] == ["elsewhere"]
        assert run("3", "--continue")[0] == ["2", "3"]
        history, notice = run("4", "--session", "one", cwd=other)
        assert history == ["1", "4"] and f"works in {desk.work}" in notice
        assert run("5", "--continue")[0] == ["1", "4", "5"]
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (desk.home, *desk.home.rglob("*"))}
    assert modes == {0o700, 0o600}


def test_after_a_kill_the_session_goes_on_and_nothing_is_run_again(desk):
    commands = ["echo once >> count; setsid sleep 1000 & sleep 1001", "touch never"]
    with ModelServer(calls(*(("bash", {"command": each}) for each in commands))) as server:
        process = desk.start("run", "Go.", server=server)
        wait_until(lambda: {"sleep 1000", "sleep 1001"} <= set(desk.processes()))
        second = desk.cli("run", "--continue", "Me too.", server=server)
        process.send_signal(signal.SIGKILL)
        finish(process)
        wait_until(lambda: not desk.processes())
        assert desk.cli("run", "--continue", "Go on.", server=server).status == 0
    assert second.status == 2 and f"held by process {process.pid} on" in second.err
    assert "dshpy sessions fork" in second.err
    outcomes = [text.split(":")[0] for text in server.requests[-1].results]
    assert outcomes == ["Outcome unknown", "Never started"]
    assert [path.read_text() for path in desk.work.iterdir()] == ["once\n"]
    assert [end["reason"]["kind"] for end in desk.data("turn/end")] == ["interrupted", "completed"]


async def test_a_newer_format_is_refused_and_left_alone(desk):
    async with desk.agent(session="s"):
        pass
    [log] = desk.logs
    header = json.loads(log.read_text())
    assert header.items() >= {"format": 1, "id": "s", "workspace": str(desk.work)}.items()
    log.write_text(newer := json.dumps({**header, "format": 99}))
    with pytest.raises(StorageError, match="format 99"):
        async with desk.agent(session="s"):
            pass
    assert log.read_text() == newer


async def test_a_malformed_event_is_refused_and_a_plugins_own_is_kept(desk):
    async with desk.agent(session="s") as scene:
        with pytest.raises(ValueError, match="malformed user/message"):
            scene.agent.session.append("user/message", {"role": "user", "content": 5})
        scene.agent.session.append("todo/set", {"items": ("a",)})
    async with desk.agent(session="s") as scene:
        assert scene.agent.session.history.latest == {"todo/set": {"items": ["a"]}}
        assert scene.agent.session.damaged == []


def test_a_log_that_cannot_grow_stops_the_turn_before_the_next_effect(desk):
    import resource

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    with ModelServer(call("bash", command=f"touch ran # {'x' * 30_000}")) as server:
        full = desk.cli(
            "run", "Go.", server=server, preexec_fn=small_disk, env={"PYTHONDONTWRITEBYTECODE": "1"}
        )
        again = desk.cli("run", "--continue", "Go on.", server=server)
    assert full.status == 1 and "Cannot write to" in full.err and "Traceback" not in full.err
    assert again.status == 0 and not (desk.work / "ran").exists()
