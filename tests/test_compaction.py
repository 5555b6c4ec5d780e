import itertools

import pytest
from support import QUICK_RETRY, bash

from deepseek_harness.core.tokens import estimate_text
from deepseek_harness.testing import ModelServer, Reply, call, calls, record, refuse, say

TASK = "Fix the parser, and never touch the lexer."


def window(tokens):
    return {"model": {"context_window": tokens}}


def reads(desk, count, line="a line of some file\n", lines=150):
    for n in range(count):
        desk.write(f"{n}.txt", f"file {n}\n{line * lines}")
    return [call("read", file_path=f"{n}.txt") for n in range(count)]


def spec(tokens, word="req"):
    return " ".join(f"{word}{n:05}" for n in range(tokens * 4 // 9))


def chatter(count, size=1500):
    """Steps whose bulk is the model's own words, which pruning cannot touch."""
    thoughts = (" ".join(f"thought{n}.{i}" for i in range(size // 12)) for n in range(count))
    return [Reply([record({"content": t}), *call("glob", pattern=t[:12]).pieces]) for t in thoughts]


@pytest.mark.parametrize(
    ("size", "line", "lines"),
    [(8000, "ascii text\n", 400), (8000, "中文比较密集\n", 400), (32_000, "text\n", 1500)],
)
async def test_long_work_stays_within_the_window(desk, size, line, lines):
    desk.write("AGENTS.md", "Use tabs.")
    async with desk.agent(*reads(desk, 60, line, lines), rows=window(size), window=size) as scene:
        result = await scene.ask(TASK)
        requests = scene.server.requests
    assert (result.text, scene.server.overflows) == ("done", 0)
    assert all(TASK in r.text and r.text.count("Use tabs.") == 1 for r in requests)
    assert all(f"file {n}\n2\t" in r.results[-1] for n, r in enumerate(requests[1:]))
    assert max(len(r.results[-1].encode()) for r in requests[1:]) <= size // 2
    assert "Go on with offset" in requests[1].results[0] or size > 8000
    assert desk.data("compaction/pruned") and len(desk.data("tool/result")) == 60
    assert {tuple(each["plugins"]) for each in desk.data("request/break")} == {("compaction",)}


async def test_a_million_token_window_is_used_and_kept(desk):
    steps = [bash(f"yes {n} long line of output | head -c 49000") for n in range(80)]
    async with desk.agent(*steps, rows=window(1_000_000), window=1_000_000) as scene:
        assert (await scene.ask()).text == "done"
    assert 800_000 < max(r.tokens for r in scene.server.requests) < 870_000
    assert len(desk.data("compaction/pruned")) == 1 and not scene.server.summary_requests


async def test_a_summary_reuses_the_prefix_and_keeps_the_users_words(desk):
    async with desk.agent(say("ok"), *chatter(40), rows=window(16_000), window=16_000) as scene:
        await scene.ask(TASK)
        result = await scene.ask("Now the tests.")
        asked, requests = scene.server.summary_requests[0], scene.server.requests
    assert any(r.messages[: len(asked.messages) - 1] == asked.messages[:-1] for r in requests)
    assert asked.body["tools"] == requests[0].body["tools"]
    texts = [message["content"] for message in requests[-1].messages]
    assert (
        TASK in texts and "Now the tests." in texts and requests[-1].text.count("A summary.") == 1
    )
    assert (
        "thought0.0" not in requests[-1].text and "thought0.0" in desk.cli("sessions", "show").out
    )
    spent = desk.data("compaction/attempt") + desk.data("assistant/message")[1:]
    assert sum(result.usage) == sum(each["usage"]["totalTokens"] for each in spent)


@pytest.mark.parametrize(("size", "tokens"), [(8000, 3750), (32_000, 15_000), (32_000, 22_000)])
async def test_a_large_task_that_fits_stays_word_for_word(desk, caplog, size, tokens):
    async with desk.agent(*reads(desk, 20), rows=window(size), window=size) as scene:
        assert (await scene.ask(spec(tokens))).text == "done"
        requests = scene.server.requests
    assert all(spec(tokens) in request.text for request in requests)
    assert all(r.results[-1].count("a line of some file") > 75 for r in requests[1:])
    assert desk.data("request/break") and not scene.server.overflows and not caplog.text


async def test_a_large_task_outlasts_a_retry_that_has_only_an_estimate(desk):
    script = itertools.chain(*((refuse(503, "busy"), step) for step in reads(desk, 8)))
    async with desk.agent(*script, rows=window(32_000) | QUICK_RETRY, window=32_000) as scene:
        assert (await scene.ask(spec(21_000))).text == "done"
    assert desk.data("request/break") and spec(21_000) in scene.server.requests[-1].text


async def test_the_first_and_latest_messages_come_first_and_a_loss_is_told(desk, caplog):
    first, middle, latest = (spec(6000, word) for word in ("one", "two", "end"))
    script = say("ok"), say("ok"), *reads(desk, 15)
    async with desk.agent(*script, rows=window(32_000), window=32_000) as scene:
        for text in (first, middle, latest):
            assert (await scene.ask(text)).text
        last = scene.server.requests[-1].text
    assert first in last and latest in last and middle not in last
    assert caplog.text.count("a summary has replaced your message 'two00000 two00001") == 1


@pytest.mark.parametrize(("tokens", "most"), [(2250, 5), (3000, 8), (3750, 15)])
async def test_a_mid_sized_task_does_not_make_every_compaction_a_summary(desk, tokens, most):
    options = {"summary": say("word " * 200), "rows": window(8000), "window": 8000}
    async with desk.agent(*reads(desk, 30), **options) as scene:
        assert (await scene.ask(spec(tokens))).text == "done"
    assert len(scene.server.summary_requests) <= most and desk.data("compaction/pruned")


async def test_after_a_move_to_a_smaller_window_it_summarises_in_pieces(desk):
    async with desk.agent(*chatter(40), session="s") as scene:
        await scene.ask(TASK)
    counter = itertools.count()
    options = {"summary": lambda _: say(f"Part {next(counter)}."), "window": 8000}
    async with desk.agent(session="s", **options) as scene:  # only an overflow tells the size
        assert (await scene.ask("More.")).text == "done"
        pieces, [request] = scene.server.summary_requests, scene.server.requests
    assert len(pieces) > 2 and scene.server.overflows == 1
    assert all(f"Part {n}." in piece.text for n, piece in enumerate(pieces[1:]))
    assert all(f"thought{n}.1 " in "".join(p.text for p in pieces) for n in range(0, 30, 7))
    assert TASK in request.text and f"Part {len(pieces) - 1}." in request.text


@pytest.mark.parametrize(
    ("message", "learned"),
    [
        ("This model's maximum context length is 4096 tokens. However, you requested 9999", 4096),
        ("The decoder prompt (length 9999) is longer than the maximum model length of 4096.", 4096),
        ("Input length (9999 tokens) exceeds the maximum allowed length (4096 tokens).", 4096),
        ("request (9999 tokens) exceeds the available context size (4096 tokens)", 4096),
        ("the model is loaded with context length of only 4,096 tokens", 4096),
        ("prompt is too long: 9999 tokens > 4096 maximum", 4096),
        ("Input token exceed the limit", None),
    ],
)
async def test_an_overflow_teaches_the_limit_and_the_turn_goes_on(desk, message, learned):
    async with desk.agent(*reads(desk, 8), refuse(400, message), window=10**6) as scene:
        assert (await scene.ask()).text == "done"
        refused, accepted = scene.server.requests[-2:]
    assert desk.data("assistant/attempt")[0]["error"].get("window") == learned
    assert accepted.tokens < (learned or 0.8 * refused.tokens)


async def test_with_no_progress_it_stops_says_why_and_the_session_lives(desk):
    async with desk.agent(window=8000) as scene:
        failure = (await scene.ask(" ".join(map(str, range(20_000))))).ending.error
        assert failure.code == "context_overflow" and "8,000 tokens" in failure.message
        assert "Send a shorter message" in failure.message and scene.server.overflows == 1
        assert (await scene.ask("Sorry.")).text == "done"


def test_a_refused_paste_costs_nothing_and_the_session_goes_on(desk):
    paste = b"START\n" + b"some log line 123\n" * 300_000 + b"END"
    flags = "--session", "s", "--context-window", 8000
    with ModelServer(*chatter(5), window=8000) as server:
        desk.cli("run", TASK, *flags, server=server)
        refused = desk.cli("run", *flags, server=server, stdin=paste)
        assert "Send a shorter message" in refused.err and not desk.data("compaction/pruned")
        done = desk.cli("run", "Sorry.", *flags, server=server)
    assert done.out == "done\n" and "start and end are sent of your message 'START\\n" in done.err
    assert not server.summary_requests and not server.overflows
    for part in (TASK, "thought0.0", "START", "never sent", "123\nEND", "Sorry."):
        assert part in server.requests[-1].text


async def test_a_paste_just_too_large_does_not_push_out_the_task(desk):
    async with desk.agent(rows=window(32_000), window=32_000) as scene:
        await scene.ask(spec(5000))
        assert (await scene.ask(spec(32_000, "log"))).ending.error.code == "context_overflow"
        assert (await scene.ask("Sorry.")).text == "done"
    assert spec(5000) in scene.server.requests[-1].text and not scene.server.summary_requests


async def test_a_refused_paste_is_whole_for_a_larger_model(desk):
    async with desk.agent(session="s", rows=window(8000), window=8000) as scene:
        assert (await scene.ask(spec(20_000))).ending.error.code == "context_overflow"
    async with desk.agent(session="s", rows=window(32_000), window=32_000) as scene:
        assert (await scene.ask("Try now.")).text == "done"
    assert spec(20_000) in scene.server.requests[-1].text


async def test_a_summary_of_too_many_pieces_is_not_begun(desk):
    async with desk.agent(session="s", rows=window(2_000_000)) as scene:
        await scene.ask("some log line 123\n" * 200_000)
    async with desk.agent(session="s", rows=window(8000), window=8000) as scene:
        failure = (await scene.ask("More.")).ending.error
    assert "too small to summarise in" in failure.message and not scene.server.summary_requests


async def test_one_huge_step_is_survived(desk):
    many = calls(*(("read", {"path": f"{n}.txt"}) for n in range(len(reads(desk, 10)))))
    huge = call("write", file_path="big", content=" ".join(map(str, range(9000))))
    async with desk.agent(many, huge, rows=window(8000), window=8000) as scene:
        assert (await scene.ask(TASK)).text == "done"
        assert all(f"file {n}" in scene.server.requests[1].text for n in range(10))
        assert TASK in scene.server.requests[-1].text


@pytest.mark.parametrize("bad", [say(" "), say("half", finish="length"), call("glob", pattern="*")])
async def test_a_bad_summary_never_replaces_the_history(desk, bad):
    async with desk.agent(*chatter(40), summary=bad, rows=window(8000), window=8000) as scene:
        failure = (await scene.ask()).ending.error
        assert "thought0.0" in scene.server.requests[-1].text
    assert not desk.data("compaction/summary") and "summary" in failure.message


async def test_a_passing_fault_in_a_summary_is_retried(desk):
    replies = itertools.chain([refuse(503, "busy")], itertools.repeat(say("Fine.")))
    options = {"summary": lambda _: next(replies), "rows": window(8000) | QUICK_RETRY}
    async with desk.agent(*chatter(15), window=8000, **options) as scene:
        assert (await scene.ask()).text == "done"
    assert len(desk.data("llm/retry")) == 1 and "Fine." in scene.server.requests[-1].text


async def test_the_servers_count_rules_and_only_what_is_new_is_estimated(desk):
    usage = {"prompt_tokens": 31_000, "completion_tokens": 1}
    dense = Reply([record({"content": "ok"}, "stop", usage=usage)])
    async with desk.agent(*chatter(5), dense, rows=window(32_000)) as scene:
        await scene.ask()
        assert not scene.server.summary_requests
        await scene.ask()
    assert desk.data("compaction/summary")[0]["tokensBefore"] > 31_000
    assert estimate_text("中文" * 100) > 3 * estimate_text("ab" * 100)


async def test_a_pruned_read_no_longer_counts_as_reading(desk):
    overwrite = call("write", file_path="0.txt", content="from memory")
    results = await desk.use(*reads(desk, 8), overwrite, rows=window(8000), window=8000)
    assert "Read it first" in results[-1]


@pytest.mark.parametrize(
    ("summary", "status", "words"),
    [
        (refuse(401, "bad key"), 1, "bad key"),
        (say(" "), 1, "summary was empty"),
        (refuse(400, "prompt is too long: 9999 tokens > 4096 maximum"), 1, "too small"),
        (say(spec(6000)), 0, "already as short"),
    ],
)
def test_compact_by_hand_changes_nothing_without_a_summary(desk, summary, status, words):
    with ModelServer(*reads(desk, 4), summary=summary) as server:
        desk.cli("run", TASK, server=server)
        done = desk.cli("run", "--continue", "/compact", server=server)
        desk.cli("run", "--continue", "More.", server=server)
    before, after = server.requests[-2:]
    assert done.status == status and words in done.out + done.err
    assert after.messages[: len(before.messages)] == before.messages


def test_compact_by_hand(desk):
    with ModelServer(*chatter(5)) as server:
        desk.cli("run", TASK, server=server)
        done = desk.cli("run", "--continue", "/compact the file names", server=server)
        assert desk.cli("run", "--continue", "/usr/bin is a path", server=server).out == "done\n"
    assert done.status == 0 and done.out.startswith("Compacted from about")
    assert server.summary_requests[0].text.endswith("keep this: the file names")
    assert TASK in server.requests[-1].text and "thought" not in server.requests[-1].text
