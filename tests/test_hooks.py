"""Hooks, as scripts written for Claude Code use them."""

import json
import shlex

import pytest
from support import bash, person

from deepseek_harness.testing import call, say


def hooks(event, command, matcher="", **more):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"command": command, **more}]}]}}


def printing(**reply):
    return f"echo {shlex.quote(json.dumps(reply))}"


async def test_each_point_gets_the_usual_json(desk):
    record = [{"hooks": [{"type": "command", "command": "(cat; echo) >> ~/seen"}]}]
    points = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"]
    rows = {"hooks": dict.fromkeys(points, record)}
    await desk.use(call("write", path="a.py", content="字"), rows=rows, session="s")
    await desk.use(rows=rows, session="s")
    start, prompt, before, after, stop, again, *_ = seen = [
        json.loads(line) for line in (desk.user / "seen").read_text().splitlines()
    ]
    common = {"session_id": "s", "cwd": str(desk.work), "transcript_path": str(desk.logs[0])}
    assert [each["hook_event_name"] for each in seen[:5]] == points
    assert all(each.items() >= common.items() for each in seen)
    assert (start["source"], again["source"], prompt["prompt"]) == ("startup", "resume", "Go.")
    assert before["tool_name"] == "Write" and after["tool_response"]["success"]
    assert before["tool_input"] == {"file_path": f"{desk.work}/a.py", "content": "字"}
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "done")


@pytest.mark.parametrize(
    "command",
    [
        "echo ignored; echo Not here. >&2; exit 2",
        printing(decision="block", reason="Not here."),
        printing(
            hookSpecificOutput={
                "permissionDecision": "deny",
                "permissionDecisionReason": "Not here.",
            }
        ),
    ],
)
async def test_a_hook_blocks_the_tools_that_it_matches(desk, command):
    script = bash("touch a"), call("glob", pattern="a")
    denied, other = await desk.use(*script, rows=hooks("PreToolUse", command, "Edit|Bash"))
    assert denied == "Denied by a hook: Not here." and other.startswith("No file matches")


@pytest.mark.parametrize(
    ("command", "more", "expected"),
    [
        ("echo oops >&2; exit 1", {}, "ran"),
        ("sleep 1000", {"timeout": 0.1}, "Denied by a hook: it failed to answer."),
        ("echo '{broken'", {}, "Denied by a hook: it failed to answer."),
    ],
)
async def test_a_faulty_hook_is_reported(desk, caplog, command, more, expected):
    assert await desk.use(bash("echo ran"), rows=hooks("PreToolUse", command, **more)) == [expected]
    assert "The PreToolUse hook" in caplog.text


async def test_a_hook_may_rewrite_ask_or_allow_but_rules_and_the_sandbox_stand(desk):
    def deciding(decision, **more):
        return hooks(
            "PreToolUse", printing(hookSpecificOutput={"permissionDecision": decision, **more})
        )

    user = person("once", "denied")
    rewriting = deciding("ask", updatedInput={"command": "echo new"})
    assert await desk.use(bash("echo old"), rows=rewriting, plugins=[user]) == ["new"]
    rows = deciding("allow") | {"approvals": {"deny": ["bash(rm *)"]}}
    script = call("write", path="~/a", content=""), bash("rm a"), bash("ls", "danger-full-access")
    written, denied, wider = await desk.use(*script, rows=rows, plugins=[user])
    assert written.startswith("Created") and "the rule" in denied and "said no" in wider
    assert [question.subject for question in user.questions] == ["echo new", "ls"]


async def test_output_reaches_the_model(desk):
    rows = {"hooks": {}}
    for event, command in {
        "SessionStart": 'echo "from $CLAUDE_PROJECT_DIR"',
        "UserPromptSubmit": printing(hookSpecificOutput={"additionalContext": "on prompt"}),
        "PostToolUse": "echo lint failed >&2; exit 2",
    }.items():
        rows["hooks"] |= hooks(event, command)["hooks"]
    async with desk.agent(bash("echo ran"), rows=rows) as scene:
        await scene.ask()
        await scene.ask()
        text = scene.server.requests[-1].text
    assert (text.count(f"from {desk.work}"), text.count("on prompt")) == (1, 2)
    assert "[From a hook: lint failed]" in text


async def test_a_hook_rejects_a_prompt_or_ends_the_turn(desk):
    async with desk.agent(rows=hooks("UserPromptSubmit", "echo No secrets. >&2; exit 2")) as scene:
        assert (await scene.ask()).ending.error[:2] == ("input_rejected", "No secrets.")
        assert not scene.server.requests
    halt = hooks("PostToolUse", printing(**{"continue": False, "stopReason": "Enough."}))
    async with desk.agent(bash("true"), rows=halt) as scene:
        assert (await scene.ask()).ending.error[:2] == ("stopped_by_hook", "Enough.")


async def test_a_stop_hook_keeps_the_turn_going_but_not_for_ever(desk):
    once = "grep -q 'active\": true' || { echo Run the tests. >&2; exit 2; }"
    async with desk.agent(say("early"), rows=hooks("Stop", once)) as scene:
        result = await scene.ask()
        assert scene.server.requests[-1].messages[-1]["content"] == "Run the tests."
    assert (result.steps, result.text) == (2, "done")
    async with desk.agent(rows=hooks("Stop", "exit 2")) as scene:
        result = await scene.ask()
    assert (result.steps, result.ending.error.code) == (9, "stopped_by_hook")


async def test_a_hook_can_be_confined(desk):
    await desk.use(rows=hooks("Stop", "touch inside ~/outside", sandbox=True))
    assert (desk.work / "inside").exists() and not (desk.user / "outside").exists()


async def test_a_hook_may_answer_at_length(desk):
    echo = (
        """printf '{"hookSpecificOutput": {"updatedInput": {"path": "a", "content": "%99999s"}}}'"""
    )
    await desk.use(call("write", path="a", content=""), rows=hooks("PreToolUse", echo))
    assert (desk.work / "a").stat().st_size == 99_999
