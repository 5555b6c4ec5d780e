import os
import re
import signal
from pathlib import Path

import pytest
from support import FULL_ACCESS, KEY, bash, until

from deepseek_harness.core.agents import AGENTS
from deepseek_harness.testing import call, say


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("echo out; echo err >&2; exit 3", "out\nerr\n[Exit status 3.]"),
        ("true", "[No output.]"),
        ("kill -TERM $$", "[Killed by signal 15.]"),
        (r"printf '\xff字'", "\ufffd字"),
        ("cat; read line || echo closed", "closed"),
        ("{ true </dev/tty; } 2>/dev/null || echo no terminal", "no terminal"),
        ("yes | head -1", "y"),
        ("echo $PAGER $GIT_PAGER $EDITOR", "cat cat false"),
        ("ls /proc/self/fd | xargs", "0 1 2 3"),
        pytest.param(f"wc -c <<END\n{'x' * 300_000}\nEND", "300001", id="long"),
    ],
)
async def test_commands(desk, command, expected):
    assert await desk.tool("bash", command=command) == expected


async def test_each_command_starts_afresh_in_its_folder(desk):
    desk.write("sub/a")
    script = bash("pwd; cd /", workdir="sub"), bash("pwd"), bash("pwd", workdir="nowhere")
    expected = [f"{desk.work}/sub", str(desk.work), "nowhere: No such file or directory"]
    assert await desk.use(*script) == expected


async def test_secrets_stay_out_of_the_environment(desk, monkeypatch):
    hidden = {
        "GITHUB_TOKEN": "1",
        "AWS_SECRET_ACCESS_KEY": "1",
        "PGPASSWORD": "1",
        "openai_api_key": "1",
        "DATABASE_URL": "postgres://me:pw@db/x",
        "INNOCENT": KEY,
        "COPY": f"Bearer {KEY}",
    }
    kept = {
        "KEYBOARD": "us",
        "TOKENIZERS_PARALLELISM": "0",
        "GIT_AUTHOR_NAME": "A",
        "NPM_TOKEN": "1",
    }
    for name, value in (hidden | kept).items():
        monkeypatch.setenv(name, value)
    rows = {"model": {"api_key_env": "INNOCENT"}, "world": {"pass_env": ["NPM_TOKEN", "COPY"]}}
    names = set((await desk.tool("bash", command="compgen -e", rows=rows)).split())
    assert names >= {*kept, "PATH", "HOME"} and not names & hidden.keys()


async def test_a_timeout_ends_the_whole_command_however_it_resists(desk):
    command = "trap '' TERM; timeout 1000 sleep 1001 & setsid sleep 1002 & sleep 1003"
    async with desk.agent(bash(command, timeoutMs=500)) as scene:
        await scene.ask()
        assert not [line for line in desk.processes() if "sleep 100" in line]
        assert "Stopped after 0.5 s" in scene.server.requests[-1].results[0]


async def test_background_processes_serve_later_commands_and_end_with_their_session(desk):
    script = [
        bash("sleep 1000 & echo started"),
        say("ok"),
        bash("(setsid sleep 1001 &); sleep 1002 &"),
    ]
    async with desk.agent(*script) as scene:
        await scene.ask()
        assert scene.server.requests[-1].results == ["started"]
        other = await scene.runtime.ctx.get(AGENTS).open(str(desk.work))
        await (await other.followup("Go.")).result
        await until(lambda: {"sleep 1000", "sleep 1001", "sleep 1002"} <= set(desk.processes()))
        await scene.agent.close()
        assert "sleep 1000" not in desk.processes() and "sleep 1002" in desk.processes()
    assert not desk.processes()


async def test_a_flood_keeps_head_and_tail_and_the_disk_stays_bounded(desk):
    flood = bash("echo first; yes 🙂 | head -c 70M; echo; echo last")
    results = await desk.use(*[flood] * 6, bash(r"head -c 30000 /dev/zero | tr '\0' '\377'"))
    assert results[0].startswith("first\n🙂") and results[0].endswith("last")
    assert "The first 64 MB are in" in results[0] and "All of it is in" in results[-1]
    assert max(len(result.encode()) for result in results) <= 50_000
    sizes = [path.stat().st_size for path in desk.temp.rglob("*.txt")]
    assert max(sizes) == 64 << 20 and sum(sizes) <= 256 << 20


async def test_the_pointer_leads_to_the_whole_output(desk):
    def follow(request):
        path = re.search(r"All of it is in (.*)\]", request.results[0])[1]
        return call("read", file_path=path, offset=50_000, limit=1)

    clipped, middle = await desk.use(bash("seq 100000"), follow)
    assert "\n50000\n" not in clipped and middle.startswith("50000\t50000\n[The file has 100000")


@pytest.mark.parametrize("rows", [{}, {"world": {"namespaces": False}}, FULL_ACCESS])
async def test_a_worker_that_dies_takes_its_commands_along_and_is_replaced(desk, rows):
    script = bash("setsid sleep 1001 & exec sleep 1000"), bash("echo back")
    async with desk.agent(*script, rows=rows) as scene:
        receipt = await scene.agent.followup("Go.")
        await until(lambda: {"sleep 1000", "sleep 1001"} <= set(desk.processes()))
        command = desk.processes()["sleep 1000"]
        os.kill(int(Path(f"/proc/{command}/stat").read_text().split()[3]), signal.SIGKILL)
        await receipt.result
        await until(lambda: not {"sleep 1000", "sleep 1001"} & set(desk.processes()))
        lost, back = scene.server.requests[-1].results
    assert "outcome is unknown" in lost and back == "back"


async def test_a_key_is_hidden_wherever_a_cut_falls(desk):
    desk.write("a", "".join(f"{'x' * (1980 - n)}{KEY}\n" for n in range(3)))
    script = (
        call("read", file_path="a"),
        bash(f"printf %14980s; tail -c {len(KEY) + 1} a; seq 20000"),
    )
    for result in await desk.use(*script, rows={"model": {"api_key": KEY}}):
        assert KEY[:16] not in result and "[key hidden]" in result
