"""No crash and no damage makes a session unusable, or loses what was acknowledged."""

import itertools
import json
import os
import random
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from support import finish, wait_until

from deepseek_harness.core.agents import AGENTS
from deepseek_harness.core.secrets import Secrets
from deepseek_harness.core.sessions import Session
from deepseek_harness.plugins.models.server.chat_request import Encoder
from deepseek_harness.plugins.storage.jsonl import Store
from deepseek_harness.testing import ModelServer, call, calls, refuse, running, say
from deepseek_harness.testing.server import _objection

KILLS = int(os.environ.get("DSHPY_KILLS", 20))
FIXTURE = Path(__file__).parent / "fixtures/format-1.jsonl"
BARE = {row: {"disabled": True} for row in ("file-tools", "search-tools", "shell-tool")}
BARE |= {"workspace-context": {"disabled": True}, "system-prompt": {"text": "Hi."}}


@pytest.mark.parametrize("first", range(0, KILLS, 5))
async def test_after_any_kill_all_that_was_acknowledged_is_there_and_nothing_reruns(desk, first):
    draw, luck, counter, acknowledged = (
        random.Random(first),
        random.Random(-first),
        itertools.count(),
        [],
    )

    def effect():
        return "bash", {
            "command": f"echo {next(counter)} >> effects; sleep 0.00{luck.randrange(9)}"
        }

    def model(_):
        write = "write", {"file_path": f"{next(counter)}", "content": "x"}
        moves = [say("ok"), say("ok"), calls(effect(), write, effect()), refuse(500, "oops")]
        return luck.choice(moves)

    with ModelServer(then=model) as server:
        for seed in range(first, first + 5):
            program = [sys.executable, Path(__file__).parent / "victim.py"]
            victim = desk.start(desk.home, server.url, seed, program=program)
            wait_until(lambda: victim.poll() is not None or list(desk.home.glob("*/*/s.holder~")))  # noqa: B023
            time.sleep(draw.uniform(0, 0.25))
            victim.kill()
            done = finish(victim)
            assert done.status == -9, done.err
            acknowledged += done.out.splitlines()
            wait_until(lambda: not desk.processes())
            next(desk.home.glob("*/*/s.holder~")).unlink()
        assert not server.refusals
    async with desk.agent(session="s") as scene:
        await scene.ask()
        last = scene.server.requests[-1]
    assert all(last.text.count(text) == 1 for text in acknowledged)
    effects = desk.work / "effects"
    ran = Counter(effects.read_text().split() if effects.exists() else ())
    assert set(ran.values()) <= {1}
    results = {m["tool_call_id"]: m["content"] for m in last.messages if m["role"] == "tool"}
    for asked in (each for m in last.messages for each in m.get("tool_calls", ())):
        command = json.loads(asked["function"]["arguments"]).get("command")
        if command and not (result := results[asked["id"]]).startswith("Outcome unknown"):
            assert (command.split()[1] in ran) != result.startswith("Never started"), result
    assert desk.cli("sessions", "verify", "s").status == 0


async def small_log(desk):
    async with desk.agent(calls(("a", {}), ("b", {})), say("好"), session="s", rows=BARE) as scene:
        await scene.agent.inject("note")
        await scene.ask("first 问")
        await scene.agent.inject("queued")
    return desk.log().read_bytes()


async def test_a_log_cut_at_any_byte_loses_only_the_unfinished_event(desk, monkeypatch):
    whole, log, store = await small_log(desk), desk.log(), Store(str(desk.home))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    ends = list(itertools.accumulate(map(len, whole.splitlines(keepends=True))))
    inputs = {
        text: min(e for e in ends if text.encode() in whole[:e])
        for text in ("note", "first 问", "queued")
    }
    for cut in range(len(whole) + 1):
        log.write_bytes(whole[:cut])
        journal = store.open("s", str(desk.work))
        session = Session(journal, Secrets())
        await session.recover()
        await journal.close()
        history = session.history
        held = [m.text for m in (*history.messages, *itertools.chain(*history.inbox.values()))]
        assert all(held.count(text) == (cut >= end - 1) for text, end in inputs.items()), cut
        assert (
            bool(session.damaged) == (cut not in (0, *ends) and cut + 1 not in ends)
            or cut + 1 in ends
        )
        assert log.read_bytes().startswith(whole[:cut]) and not history.in_turn
        if history.header:
            assert _objection(json.loads(Encoder().encode(history.request()))["messages"]) is None


async def test_damage_anywhere_is_reported_and_later_history_is_kept(desk):
    lines, log, draw = (
        (await small_log(desk)).splitlines(keepends=True),
        desk.log(),
        random.Random(5),
    )
    junk = [
        b"\0\xff\n",
        b"[]\n",
        b'{"seq":1,"type":"tool/result","time":1,"data":{}}\n',
        b"[" * 9999 + b"\n",
    ]
    with ModelServer() as server:
        async with running(desk.home, server.url, BARE) as runtime:
            for n, line in enumerate(lines):
                for damage in (
                    b"",
                    line * 2,
                    line[: len(line) // 2] + b"\n",
                    b"\0" * 99,
                    draw.choice(junk),
                ):
                    log.write_bytes(damaged := b"".join([*lines[:n], damage, *lines[n + 1 :]]))
                    agent = await runtime.ctx.get(AGENTS).open(str(desk.work), session_id="s")
                    result = await (await agent.followup("again")).result
                    await agent.close()
                    assert result.text == "done" and log.read_bytes().startswith(damaged)
                    if damage not in (b"", line * 2) and b"chunk" not in line:
                        assert agent.session.damaged == [n + 1]
                    assert "queued" in server.requests[-1].text or b"queued" in line
                    assert "好" in server.requests[-1].text or "好".encode() in line
        assert not server.refusals


async def test_run_and_verify_name_the_damaged_lines(desk):
    lines = (await small_log(desk)).splitlines(keepends=True)
    assert "No faults" in desk.cli("sessions", "verify").out
    desk.log().write_bytes(b"".join([*lines[:3], b"oops\n", *lines[4:8], *lines[9:]]))
    checked = desk.cli("sessions", "verify", "--json")
    assert checked.status == 1 and [p["line"] for p in json.loads(checked.out)["problems"]] == [
        4,
        9,
    ]
    with ModelServer() as server:
        done = desk.cli("run", "--continue", "Go.", server=server)
    assert done.status == 0 and f"damaged lines of {desk.log()}: 4." in done.err


async def test_resuming_from_the_cache_gives_what_the_whole_log_does(desk):
    desk.write("a", "some text\n" * 300)
    async with desk.agent(
        *[call("read", path="a", limit=200 + n) for n in range(20)], session="s", window=8000
    ) as scene:
        await scene.ask()
        await scene.agent.inject("queued")
    [cache] = desk.home.glob("*/*/s.state~")

    async def state():
        journal = Store(str(desk.home)).open("s", "")
        cached, session = journal.recall() is not None, Session(journal, Secrets())
        await journal.close()
        return cached, json.dumps(session.history.to_json()), session.next_seq, session.damaged

    cached, *expected = await state()
    saved = cache.read_bytes()
    cache.write_bytes(saved.replace(b"Go.", b"No."))
    assert cached and await state() == (False, *expected)
    cache.write_bytes(saved)
    desk.log().write_bytes(desk.log().read_bytes().replace(b'"seq":3,', b'"seq":3;'))
    cached, *_, damaged = await state()
    assert (cached, damaged) == (False, [5])


def test_a_format_1_log_opens_whole(desk):
    """The fixture is frozen. It has a compaction, a rewind, an approval and an open turn."""
    assert desk.cli("sessions", "import", FIXTURE, "--here").status == 0
    request = desk.cli("sessions", "verify", "--step", "4.1").out
    assert request == FIXTURE.with_suffix(".request.json").read_text()
    assert desk.cli("sessions", "verify").status == 0
    with ModelServer() as server:
        assert desk.cli("run", "--continue", "Go on.", server=server).status == 0
    [resumed] = server.requests
    assert (
        resumed.messages[1 : len(json.loads(request)["messages"])]
        == json.loads(request)["messages"][1:]
    )
    assert resumed.results[-1].startswith("Outcome unknown") and "queued" in resumed.text
    assert "rewound away" not in resumed.text and "rewound away" in desk.cli("sessions", "show").out
