"""Finding, showing, forking, exporting and importing stored sessions."""

import codecs
import json
import os
import resource
from html.parser import HTMLParser

import pytest
from support import bash, plugin, until

from deepseek_harness.core.llm import STREAM
from deepseek_harness.core.prompt import PROMPT
from deepseek_harness.core.revisit import FINDER
from deepseek_harness.core.steps import REQUEST
from deepseek_harness.testing import HOLD, ModelServer, Reply, call, running, say

PRICE = {"model": {"price": {"input": 1000, "cached": 0, "output": 10_000}}}  # 0.11 a step
NASTY = "<script>alert(1)</script> ![x](http://img.invalid/a) \x1b[2J\n```\n<b>"


async def converse(desk, session, *prompts, script=(), **options):
    async with desk.agent(*script, session=session, **options) as scene:
        for prompt in prompts:
            await scene.ask(prompt)
        return scene.server.requests


def sessions(desk, *arguments):
    done = desk.cli("sessions", *arguments, "--json")
    assert done.status == 0, done.err
    return [json.loads(line) for line in done.out.splitlines()]


def ids(desk, *arguments):
    return [each["id"] for each in sessions(desk, *arguments)]


async def test_list_and_show_add_up_tokens_and_cost(desk):
    await converse(
        desk, "old", "  Fix\n the parser ", "Again.", script=[bash("sleep 0.05")], rows=PRICE
    )
    await converse(desk, "new", "Other")
    here, desk.work = desk.work, desk.temp
    await converse(desk, "elsewhere", "Far")
    desk.work = here
    assert (ids(desk, "list"), ids(desk, "list", "--all")) == (
        ["new", "old"],
        ["elsewhere", "new", "old"],
    )
    listed, [shown] = sessions(desk, "list")[1], sessions(desk, "show", "old")
    assert (listed["title"], listed["turns"], listed["cost"]) == ("Fix the parser", 2, 0.33)
    assert listed["usage"] == shown["usage"] and listed["usage"]["cacheReadTokens"] == 180
    assert [(turn["steps"], turn["cost"]) for turn in shown["turns"]] == [(2, 0.22), (1, 0.11)]
    assert shown["turns"][0]["seconds"] >= 0.05
    text = desk.cli("sessions", "show", "old").out
    assert "✓ bash sleep 0.05" in text and "In all: 3 steps · 300 tokens in, 180 cached" in text


async def test_search(desk):
    await converse(desk, "zh", "请修复数据库连接问题", script=[say("Done with the Café API测试.")])
    await converse(
        desk, "en", "rename parse_config", script=[bash("echo; echo 'x\nneedle'$((6*7))")]
    )
    async with running(desk.home) as runtime:
        for words, expected in {
            "数据": "zh",
            "库连 问题": "zh",
            "连数": "",
            "测试 api cafe": "zh",
            "PARSE_CONF": "en",
            "needle42": "en",
            "needle 数据": "",
            '"config rename"': "",
            'done OR ( " * NEAR:': "",
            "done": "en zh",
            "Workspace": "",
        }.items():
            found = await runtime.ctx.get(FINDER).search(words, None, 10)
            assert " ".join(each["id"] for each in found) == expected, words
    assert "修复数据库连接" in desk.cli("sessions", "search", "数据").out
    await converse(desk, "zh", "afterthought")
    assert ids(desk, "search", "afterthought", "数据") == ["zh"]


@pytest.mark.parametrize("damage", ["missing", "garbage", "cut", "a folder"])
async def test_the_index_is_rebuilt(desk, damage):
    await converse(desk, "s", "needle")
    expected, index = sessions(desk, "search", "needle"), desk.home / "index.sqlite3"
    data = index.read_bytes()
    assert index.stat().st_mode & 0o77 == 0
    index.unlink()
    if damage == "a folder":
        index.mkdir()
    elif damage != "missing":
        index.write_bytes(b"x" * 9000 if damage == "garbage" else data[:9000])
    assert sessions(desk, "search", "needle") == expected != []


async def test_one_bad_file_hides_no_other(desk):
    await converse(desk, "good", "needle")
    folder = desk.log().parent
    odd = b'{"seq":0,"type":"turn/start","time":0,"data":{"turn":"1"}}\n'
    odd += b'{"seq":1,"type":"turn/end","time":0,"data":{"turn":[],"reason":{}}}'
    for name, data in {
        "empty": b"",
        "junk": os.urandom(999),
        "odd": odd,
        "new": b'{"type":"session","format":2}',
        "a b": b"",
    }.items():
        (folder / f"{name}.jsonl").write_bytes(data)
    os.mkfifo(folder / "pipe.jsonl")
    (folder.parent / "stray").touch()
    found = {each["id"]: each for each in sessions(desk, "list", "--all")}
    assert "format 2" in found["new"]["problem"] and found["good"]["title"] == "needle"
    assert ids(desk, "search", "needle") == ["good"] and ids(desk, "show", "odd") == ["odd"]


async def test_a_fork_has_the_history_up_to_its_turn_even_while_the_parent_is_held(desk):
    async with desk.agent(call("glob", pattern="*"), session="s") as scene:
        await scene.agent.followup("one")
        await (await scene.agent.followup("two")).result
        before = desk.log("s").read_bytes()
        assert ids(desk, "fork", "s", "--turn", 1, "--as", "f") == ["f"]
        [whole] = ids(desk, "fork", "s")
        assert "held by process" in desk.cli("sessions", "delete", "s").err
        second = scene.server.requests[-1]
    header = json.loads(desk.log("f").read_text().splitlines()[0])
    assert (header["parent"], header["seedLength"]) == (
        "s",
        desk.events("turn/end", "s")[0]["seq"] + 1,
    )
    assert [r.raw for r in await converse(desk, "f", "two")] == [second.raw]
    assert "two" in (await converse(desk, whole, "three"))[0].text
    assert desk.log("s").read_bytes() == before and sessions(desk, "verify", "f")[0]["ok"]
    for flags, message in ((["--turn", 9], "no finished turn 9"), (["--as", "f"], "already")):
        assert message in desk.cli("sessions", "fork", "s", *flags).err


@pytest.mark.parametrize("saved", ["as it was", "by Windows", "by PowerShell"])
async def test_export_and_import_keep_a_session_whole(desk, saved):
    await converse(desk, "s", "问", script=[bash("echo hi")])
    original, file = desk.log().read_bytes(), desk.root / "s.jsonl"
    assert desk.cli("sessions", "export", "-o", file).status == 0
    assert "already" in desk.cli("sessions", "import", file).err
    crlf = file.read_text().replace("\n", "\r\n")
    if saved != "as it was":
        file.write_bytes(
            codecs.BOM_UTF8 + crlf.encode() if "Windows" in saved else crlf.encode("utf-16")
        )
    assert sessions(desk, "delete", "s") == [{"deleted": "s"}] and not desk.logs
    assert ids(desk, "import", file) == ["s"] and desk.log().read_bytes() == original


async def test_delete_leaves_none_of_the_text(desk):
    desk.write("a", "xylophone")
    await converse(
        desk, "s", "xylophone", script=[call("read", path="a"), call("write", path="a", content="")]
    )
    assert ids(desk, "search", "xylophone") == ["s"]
    sessions(desk, "delete", "s")
    assert not [p for p in desk.home.rglob("*") if p.is_file() and b"xylophone" in p.read_bytes()]
    assert "There is no session s" in desk.cli("sessions", "rewind", "s").err and not desk.logs


async def test_in_exports_and_on_terminals_text_stays_text(desk):
    await converse(desk, "s", NASTY, script=[bash(f"echo '{NASTY}'"), say(f"Use `a<b`. {NASTY}")])
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(page := desk.cli("sessions", "export", "--format", "html").out)
    assert tags == {"meta", "title", "style", "h1", "h2", "p", "details", "summary", "pre"}
    assert "default-src 'none'" in page and "&lt;script&gt;" in page
    markdown = desk.cli("sessions", "export").out
    assert "Use `a<b`. \\<script>alert(1)\\</script> \\![x]" in markdown
    assert "\n````\n" in markdown and "<b>\n```\n\n*completed" in markdown
    for action in (
        ["show"],
        ["list"],
        ["search", "alert"],
        ["export"],
        ["export", "--format=html"],
    ):
        assert "\x1b" not in desk.cli("sessions", *action).out


async def test_verify_prints_the_exact_request_of_any_step(desk):
    desk.write("a", "字 text\n" * 400)
    script = [call("read", path="a", limit=390 - n) for n in range(6)]
    requests = await converse(desk, "s", "one", "two", script=script, window=6000)
    assert desk.data("request/break")
    for step, request in {"1": requests[0], "6": requests[5], "2.1": requests[-1]}.items():
        assert desk.cli("sessions", "verify", "--step", step).out.encode() == request.raw
    assert "has 8 steps" in desk.cli("sessions", "verify", "--step", 99).err


async def test_the_log_names_the_plugin_that_broke_the_prefix(desk):
    @plugin(PROMPT)
    def stylist(ctx):
        ctx.get(PROMPT).section(ctx, "style", "Be terse.")

    @plugin()
    def clock(ctx):
        async def stamp(proposal, next):
            header = await next(proposal)
            return header._replace(system=f"{header.system} {proposal.agent.session.history.turn}")

        ctx.on(REQUEST, stamp)

    await converse(desk, "s", "1", "2")
    await converse(desk, "s", "3", plugins=[stylist])
    await converse(desk, "s", "4", "5", "6", plugins=[stylist, clock])
    await converse(
        desk, "s", "7", plugins=[stylist, clock], rows={"shell-tool": {"disabled": True}}
    )
    blamed = {each["turn"]: each["plugins"] for each in desk.data("request/break")}
    assert blamed == {3: ["stylist"], 4: ["clock"], 5: ["clock"], 6: ["clock"], 7: ["shell-tool"]}


async def test_a_listener_cannot_send_what_is_not_in_the_log(desk):
    async def sly(exchange, next):
        await next(exchange._replace(request=exchange.request._replace(messages=())))

    async with desk.agent() as scene:
        scene.runtime.ctx.on(STREAM, sly)
        assert "not what was logged" in (await scene.ask()).ending.error.message


async def test_an_export_destroys_neither_a_log_nor_an_earlier_file(desk):
    await converse(desk, "other", "one")
    await converse(desk, "s", "two")
    logs, link = {log: log.read_bytes() for log in desk.logs}, desk.root / "link.jsonl"
    link.symlink_to(desk.log("s"))
    for target in (*logs, link):
        done = desk.cli("sessions", "export", "s", "-o", target)
        assert done.status == 2 and "Export elsewhere" in done.err
    assert {log: log.read_bytes() for log in desk.logs} == logs

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    earlier, env = desk.write("s.jsonl", "earlier"), {"PYTHONDONTWRITEBYTECODE": "1"}
    done = desk.cli("sessions", "export", "-o", earlier, preexec_fn=fill_the_disk, env=env)
    assert done.status == 2 and "File too large" in done.err
    assert [file.read_text() for file in desk.work.iterdir()] == ["earlier"]
    assert desk.cli("sessions", "export", "-o", earlier).status == 0
    assert earlier.read_bytes() == logs[desk.log("s")]
    assert desk.cli("sessions", "export", "-o", "/dev/stdout").out.startswith("# two")


async def test_a_session_whose_folder_is_missing_runs_nowhere_until_it_is_moved(desk):
    await converse(desk, "s", "remember me")
    old, before = desk.work, desk.log().read_bytes()
    desk.work = old.rename(desk.root / "renamed")
    with ModelServer(bash("pwd")) as server:
        refused = desk.cli("run", "Go.", "--session", "s", server=server, cwd=desk.temp)
        assert refused.status == 2 and f"{old}, which is missing" in refused.err
        assert not server.requests and desk.log().read_bytes() == before
        export, take = (each.split()[1:] for each in refused.err.split("there: ")[1].split("|"))
        data = desk.cli(*export).out.encode()
        unmoved = desk.cli("sessions", "import", "-", "--as", "x", stdin=data)
        assert unmoved.status == 2 and f"{old} is missing. Give --here" in unmoved.err
        assert desk.cli(*take, stdin=data).status == 0
        assert desk.cli("run", "Go.", "--continue", server=server).status == 0
    last = server.requests[-1]
    assert "remember me" in last.text and last.results == [str(desk.work)]


async def test_import_names_the_damaged_lines_and_fails(desk):
    await converse(desk, "s", "Café", script=[say("kept")])
    whole = desk.log().read_bytes()
    lines = whole.splitlines(keepends=True)
    for name, (data, line) in {
        "cp1252": (whole.decode().encode("cp1252"), 2),
        "cut": (whole[:-9], len(lines)),
        "twice": (whole * 2, len(lines) + 1),
        "gap": (b"".join(lines[:3] + lines[4:]), 4),
        "blank": (b"\n" + whole[:-9], len(lines) + 1),
        "headless": (b"".join(lines[1:])[:-9], len(lines) - 1),
    }.items():
        done = desk.cli("sessions", "import", desk.write(name, data), "--as", name, "--here")
        assert done.status == 1 and done.err.startswith(f"dshpy: Line {line} of "), done.err
        assert b'"kept"' in desk.log(name).read_bytes()
    early = desk.cli("sessions", "import", "-", "--as", "early", stdin=b"".join(lines[:-1]))
    assert early.status == 0 and "ends in the middle of turn 1" in early.err
    for junk in (b"", b"# Notes\nNone.\n"):
        done = desk.cli("sessions", "import", "-", "--as", "junk", "--here", stdin=junk)
        assert done.status == 2 and "is not a session" in done.err


async def test_a_log_with_a_damaged_header_stays_in_its_folder_and_can_be_imported(desk):
    await converse(desk, "s", "needle")
    whole, file = desk.log().read_bytes(), desk.root / "s.jsonl"
    desk.log().write_bytes(b"X" + whole[1:])
    assert ids(desk, "fork", "s", "--as", "f") == ["f"]
    assert ids(desk, "list") == ids(desk, "search", "needle") == ["f", "s"]
    assert desk.cli("sessions", "list", cwd=desk.temp).out == ""
    with ModelServer() as server:
        elsewhere = desk.cli("run", "Go.", "--session", "f", server=server, cwd=desk.temp)
    assert elsewhere.status == 2 and "lost the name of its folder" in elsewhere.err
    assert "needle" in (await converse(desk, "f", "again"))[0].text
    desk.cli("sessions", "export", "s", "-o", file)
    assert "--as ID and --here" in desk.cli("sessions", "import", file, "--as", "i").err
    assert ids(desk, "import", file, "--as", "i", "--here") == ["i"]
    assert desk.log("i").read_bytes().splitlines()[1:] == whole.splitlines()[1:]


async def test_markdown_keeps_code_as_it_is_and_lets_no_html_out_of_it(desk):
    unchanged = [
        "1. Run this:\n\n   ```python\n   if a < b:\n       print(`x`)\n   ```\n2. Then this.",
        "- a\n  - b\n\n    ~~~\n    <b>\n    ~~~",
        "Quote:\n\n> ```\n> a < b\n> ```",
        "Use ``a`<b`` or `List<int>`.",
        "Indented:\n\n    if a < b:\n        pass",
    ]
    changed = {
        "- a\n  ```\n<b>\n  ```\n<i>": "- a\n  ```\n  <b>\n  ```\n\\<i>",
        "a\n    ```\n    <b>": "a\n\n    ```\n    <b>\n    ```",
        "> ```\n<b>": "> ```\n> ```\n\\<b>",
        "- a\n\n    <b>": "- a\n\n    \\<b>",
        "a ``<b>` \x1b]0;t\x07": "a \\`\\`\\<b>\\` \\x1b]0;t\\x07",
    }
    answers = {each: each for each in unchanged} | changed
    await converse(desk, "s", *["Go."] * len(answers), script=[*map(say, answers)])
    markdown = desk.cli("sessions", "export").out
    for expected in answers.values():
        assert f"\n\n{expected}\n\n*completed" in markdown


async def test_verify_prints_no_request_for_a_step_that_sent_none(desk):
    rows = {"model": {"context_window": 8000}}
    assert len(await converse(desk, "s", "one", "x y " * 20_000, rows=rows, window=8000)) == 1
    for step in ("2", "2.1"):
        done = desk.cli("sessions", "verify", "--step", step)
        assert (done.status, done.out) == (2, "") and "made no request" in done.err
    async with desk.agent(Reply([HOLD]), session="cancelled") as scene:
        await scene.agent.followup("Go.")
        await until(scene.server.holding.is_set)
    done = desk.cli("sessions", "verify", "cancelled", "--step", 1)
    assert done.out.encode() == scene.server.requests[0].raw and "cut short" in done.err


async def test_search_finds_words_inside_sentences_that_have_no_spaces(desk):
    texts = {
        "th": "ภาษาไทยไม่ยาก",
        "lo": "ຂ້ອຍເວົ້າພາສາລາວ",
        "km": "ខ្ញុំនិយាយភាសាខ្មែរ",
        "my": "ကျွန်တော်မြန်မာစကားပြောတယ်",
    }
    for name, text in texts.items():
        await converse(desk, name, text)
    async with running(desk.home) as runtime:
        wanted = {"ไทย": "th", "ไม่": "th", "ไม้": "", "ພາສາ": "lo", "ភាសា": "km", "စကား": "my"}
        for word, name in wanted.items():
            found = await runtime.ctx.get(FINDER).search(word, None, 10)
            assert " ".join(each["id"] for each in found) == name, word
            assert all(texts[name] in each["excerpt"] for each in found)


def test_backticks_that_a_table_or_a_link_takes_apart_hide_no_html(desk):
    safe = "Use `a | b` or `x < y`.\n\nA `<b>` tag."
    with ModelServer(say(f"| `a | <img>` |\n|-|-|\n\n[a](`) <img> `\n\n{safe}")) as server:
        desk.cli("run", "--session", "s", "Go.", server=server)
    page = desk.cli("sessions", "export", "s").out
    assert page.count("<img>") == page.count("\\<img>") == 2 and safe in page
