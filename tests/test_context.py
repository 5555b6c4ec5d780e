"""What the model is told about its workspace."""

import codecs
import os
import time

import pytest

from deepseek_harness.core.agents import AGENTS
from deepseek_harness.testing import call


def instructions(request):
    texts = [message["content"] for message in request.messages]
    return [text.split("\n\n", 1)[1] for text in texts if text.startswith("Instructions from")]


async def test_instructions_come_from_the_repository_root_down(desk):
    desk.write("AGENTS.md", "above the repository")
    desk.write("repo/.git/HEAD")
    desk.write("repo/AGENTS.md", "root")
    desk.write("repo/CLAUDE.md", "second choice")
    desk.write("repo/a/CLAUDE.md", "middle")
    desk.write("repo/a/b/AGENTS.md", "workspace")
    desk.write("repo/a/b/c/AGENTS.md", "below")
    desk.write("repo/a/b/c/d/file", "text")
    desk.write("repo/sibling/AGENTS.md", "elsewhere")
    async with desk.agent(*[call("read", file_path="c/d/file")] * 2) as scene:
        agent = await scene.runtime.ctx.get(AGENTS).open(str(desk.work / "repo/a/b"))
        await (await agent.followup("Go.")).result
        first, _, last = scene.server.requests
    assert instructions(first) == ["root", "middle", "workspace"]
    assert instructions(last) == ["root", "middle", "workspace", "below"]
    assert (
        f"Workspace: {desk.work}/repo/a/b\n" in first.text
        and first.messages[-1]["content"] == "Go."
    )


async def test_changes_are_appended_so_that_requests_only_grow(desk, monkeypatch):
    path, requests = desk.write("AGENTS.md", "old"), []

    def next_day():
        monkeypatch.setattr(time, "strftime", lambda _: "2999-01-01")

    for change in (str, str, lambda: path.write_text("new"), path.unlink, next_day, str):
        change()
        async with desk.agent(session="s") as scene:
            await scene.ask()
            requests += scene.server.requests
    last = requests[-1]
    assert instructions(last) == ["old", "new"]
    assert last.text.count("no longer apply") == last.text.count("2999-01-01") == 1
    assert all(r.messages == last.messages[: len(r.messages)] for r in requests)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + "规则\r\ntwo\r\n".encode(),
        "规则\r\ntwo".encode("utf-16"),
        "\n规则\rtwo".encode(),
    ],
)
async def test_instructions_are_read_as_people_save_them(desk, saved):
    desk.write("AGENTS.md", saved)
    async with desk.agent() as scene:
        await scene.ask()
        assert instructions(scene.server.requests[0]) == ["规则\ntwo"]


async def test_instructions_cannot_hang_flood_or_leak(desk, caplog):
    (desk.work / "AGENTS.md").symlink_to("/etc/passwd")
    os.mkfifo(desk.work / "CLAUDE.md")
    desk.write("sub/AGENTS.md", "x" * 1_000_000)
    async with desk.agent(call("write", file_path="sub/a", content="")) as scene:
        await scene.ask()
        request = scene.server.requests[-1]
    assert instructions(request) == ["x" * 64_000 + "\n[Cut at 64,000 characters.]"]
    assert "root:" not in request.text and caplog.text.count("Instructions skipped") == 2
