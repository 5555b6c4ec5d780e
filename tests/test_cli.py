"""The command, as a user meets it."""

import codecs
import os
import pty
import re
import signal
import sys
from contextlib import suppress

import pytest
from support import KEY, finish, wait_until

from deepseek_harness.testing import HOLD, ModelServer, Reply, call, record, refuse, say


def test_run_fixes_a_failing_test(desk):
    source = desk.write("calc.py", "def add(a, b):\n    return a - b\n")
    desk.write("check.py", "from calc import add\nassert add(1, 2) == 3\n")
    check = call("bash", command=f"{sys.executable} -B check.py")
    script = [
        check,
        call("grep", pattern="def add"),
        call("read", file_path="calc.py"),
        call("edit", file_path="calc.py", old_string="a - b", new_string="a + b"),
        check,
        say("Fixed."),
    ]
    with ModelServer(*script) as server:
        done = desk.cli("run", "fix", "the failing test", server=server)
    results = server.requests[-1].results
    assert (done.status, done.out) == (0, "Fixed.\n") and "a + b" in source.read_text()
    assert server.requests[0].messages[-1]["content"] == "fix the failing test"
    assert "AssertionError" in results[0] and results[-1] == "[No output.]"
    assert "✓ edit calc.py\n" in done.err and "\x1b" not in done.err
    assert "6 steps · 600 tokens in, 360 cached (60%), 42 out" in done.err.splitlines()[-1]


@pytest.mark.parametrize("piped", ["任务\n".encode(), "任务\r\n".encode("utf-16")])
def test_the_task_may_come_on_stdin(desk, piped):
    with ModelServer() as server:
        assert desk.cli("run", server=server, stdin=piped).status == 0
    assert server.requests[0].messages[-1]["content"] == "任务"


def test_json_prints_the_events_of_the_log(desk):
    with ModelServer(call("bash", command="echo 字")) as server:
        done = desk.cli("run", "--json", "Go.", server=server)
    assert done.status == 0 and done.out == desk.logs[0].read_text().split("\n", 1)[1]


def test_a_reader_that_leaves_does_not_spoil_the_turn(desk):
    with ModelServer() as server:
        ours, theirs = os.pipe()
        os.close(ours)
        done = desk.cli("run", "--json", "Go.", server=server, stdout=theirs)
        os.close(theirs)
    assert done.status == 0 and len(done.err.splitlines()) == 1


def test_a_failed_turn_exits_1_with_one_message_and_shows_each_retry(desk):
    flags = ["--llm-api-key-env", "K", "--patch", desk.patch("retry.first_delay = 0.001")]
    with ModelServer(refuse(503, "busy"), refuse(401, f"{KEY} is wrong")) as server:
        done = desk.cli("run", "Go.", *flags, server=server, env={"K": KEY})
    retry, _, error = done.err.splitlines()
    assert (done.status, done.out) == (1, "") and "503: busy. Retry 1 of 5" in retry
    assert error.startswith("dshpy: The server answered 401: [key hidden] is wrong. Check")


def test_a_cut_answer_is_printed_and_is_no_success(desk):
    with ModelServer(say("half", finish="length")) as server:
        done = desk.cli("run", "Go.", server=server)
    assert (done.status, done.out) == (1, "half\n") and "output limit" in done.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_exits_130_and_leaves_a_closed_turn(desk, number):
    with ModelServer(call("bash", command="sleep 1000 &"), Reply([HOLD])) as server:
        process = desk.start(
            "run",
            "Go.",
            server=server,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        wait_until(server.holding.is_set)
        process.send_signal(number)
        done = finish(process)
    assert (done.status, done.out) == (130, "") and "Traceback" not in done.err
    assert desk.events()[-1]["data"]["reason"] == {"kind": "aborted"} and not desk.processes()


def test_a_terminal_shows_the_reply_live_and_is_never_commanded(desk):
    ours, theirs = pty.openpty()
    screen, attack = bytearray(), "\x1b]0;title\x07"

    def shown():
        while b"pondering" not in screen:
            screen.extend(os.read(ours, 4096))

    command = call("bash", command=f"echo '{attack}'")
    reply = Reply([record({"reasoning_content": f"{attack} pondering"}), shown, *command.pieces])
    with ModelServer(reply, say(f"answer {attack}")) as server:
        assert desk.cli("run", "Go.", server=server, stdout=theirs, stderr=theirs).status == 0
    os.close(theirs)
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            screen.extend(more)
    text = re.sub(r"\x1b\[(\d*m|K)", "", screen.decode())
    assert (
        "thinking: " in text
        and "2 steps" in text
        and text.endswith("answer \\x1b]0;title\\x07\r\n")
    )
    assert "\x1b" not in text and "\x07" not in text


def test_a_deepseek_key_alone_is_a_whole_set_up(desk):
    with ModelServer() as server:
        env = {"DEEPSEEK_API_KEY": KEY, "DEEPSEEK_BASE_URL": server.url}
        assert desk.cli("run", "Go.", env=env).status == 0
        assert desk.cli("run", "Go.", "--llm-model", "deepseek-v4-pro", env=env).status == 0
        forgot_the_url = desk.cli("run", "Go.", "--llm-model", "qwen", env=env)
    assert [r.body["model"] for r in server.requests] == ["deepseek-flash", "deepseek-v4-pro"]
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert forgot_the_url.status == 2 and "--llm-base-url" in forgot_the_url.err


def test_flags_change_the_configured_model_but_never_carry_its_key_elsewhere(desk):
    with ModelServer() as configured, ModelServer() as other:
        desk.home.mkdir()
        settings = (
            f'[model]\r\nbase_url = "{configured.url}"\r\nmodel = "a"\r\napi_key_env = "K"\r\n'
        )
        (desk.home / "config.toml").write_bytes(codecs.BOM_UTF8 + settings.encode())
        env = {"K": KEY, "DEEPSEEK_API_KEY": "unused", "DEEPSEEK_BASE_URL": other.url}
        assert desk.cli("run", "Go.", env=env).status == 0
        assert desk.cli("run", "Go.", "--llm-model", "b", env=env).status == 0
        assert desk.cli("run", "Go.", server=other, env=env).status == 0
    assert [r.body["model"] for r in configured.requests + other.requests] == ["a", "b", "test"]
    assert "authorization" in configured.requests[1].headers
    assert "authorization" not in other.requests[0].headers


ROUTE = ["--llm-base-url", "http://127.0.0.1:9/v1", "--llm-model", "m"]


@pytest.mark.parametrize(
    ("arguments", "patch", "message"),
    [
        (ROUTE, None, "No task was given"),
        (["Go."], None, "No model is set up. Set DEEPSEEK_API_KEY"),
        (["Go.", "--llm-provider", "deepseek"], None, "Set DEEPSEEK_API_KEY"),
        (["Go.", *ROUTE, "--llm-request-timeout", "0"], None, "must be greater than 0"),
        (["Go.", *ROUTE, "--continue"], None, "no session to continue"),
        (["Go.", *ROUTE, "--session", "../x"], None, "A session id is"),
        (["Go.", *ROUTE, "--patch", "nowhere.toml"], None, "Cannot read nowhere.toml"),
        (
            ["Go.", "--llm-provider", "x"],
            'model = {model="m", base_url="http://h"}',
            "among: custom/m",
        ),
        (["Go.", *ROUTE], "[retry\n", "not valid TOML"),
        (["Go.", *ROUTE], "[retyr]", "patch.toml, [retyr]: there is no such row"),
        (["Go.", *ROUTE], "retry.retires = 1", "retires is unknown. Did you mean retries?"),
        (["Go.", *ROUTE], 'retry.retries = "many"', "retries must be a whole number"),
        (["Go.", *ROUTE], 'model = "m"', "must stand under the name of its row"),
        (["Go.", *ROUTE], "world.disabled = true", "[file-tools] for world"),
        (["Go.", *ROUTE], 'x.plugin = "no_such_module"', "cannot load the plugin"),
        (["Go.", "--llm-request-timeout", "1"], None, "which server the --llm flags are for"),
        (["Go."], 'model = {model="m", base_url="http://h", options.a=2027-01-01}', "no date"),
        (["Go.", *ROUTE, "--allow", "bash(ls"], None, "is not a rule"),
        (["Go.", *ROUTE], 'world.hide = ["*.pem"]', "not patterns"),
        (["Go.", *ROUTE, "--max-steps", "0"], None, "steps must be greater than 0"),
        (["Go.", *ROUTE], 'x.plugin = "json"', "no function `apply`"),
    ],
)
def test_bad_usage_exits_2_with_one_message_and_logs_nothing(desk, arguments, patch, message):
    done = desk.cli("run", *arguments, *(["--patch", desk.patch(patch)] if patch else []))
    assert (done.status, done.out, desk.logs) == (2, "", [])
    assert message in done.err and len(done.err.splitlines()) == 1, done.err
    assert not desk.processes()


def test_no_flag_takes_a_key_and_tracebacks_need_debug(desk):
    refused = desk.cli("run", "Go.", *ROUTE, "--llm-api-key", KEY)
    assert refused.status == 2 and KEY not in refused.err
    desk.patch(
        "import os\nfrom deepseek_harness.core.llm import STREAM\n"
        "def fail(exchange, next): raise ValueError(os.environ['K'])\n"
        "def apply(ctx): ctx.on(STREAM, fail)",
        "faulty.py",
    )
    flags = [*ROUTE, "--llm-api-key-env", "K", "--patch", desk.patch('x.plugin = "faulty.py"')]
    plain, debug = (
        desk.cli("run", "Go.", *flags, *more, env={"K": KEY}) for more in ([], ["--debug"])
    )
    assert "Traceback" not in plain.err and "Traceback" in debug.err
    assert "ValueError: [key hidden]" in plain.err and KEY not in plain.err + debug.err


def test_an_unwritable_home_is_named(desk):
    done = desk.cli("run", "Go.", *ROUTE, env={"DSHPY_HOME": "/dev/null/home"})
    assert done.status == 2 and "point DSHPY_HOME at a writable folder" in done.err


def test_demo_needs_nothing_and_leaves_nothing(desk):
    done = desk.cli("demo")
    assert done.status == 0 and "Both tests pass" in done.out and "scripted model" in done.err
    assert not desk.home.exists() and not list(desk.work.iterdir())
    assert not list(desk.temp.glob("dshpy-demo-*"))


def test_piped_input_joins_the_task_on_request_and_is_never_dropped_in_silence(desk):
    with ModelServer() as server:
        joined = desk.cli("run", "explain", "--json", "this", "-", server=server, stdin=b"BOOM")
        ignored = desk.cli("run", "explain", server=server, stdin=b"BOOM")
    assert [r.messages[-1]["content"] for r in server.requests] == [
        "explain this\n\nBOOM",
        "explain",
    ]
    assert "give - as well" in ignored.err and "give -" not in joined.err


def test_a_full_stdout_is_named(desk):
    with ModelServer() as server, open("/dev/full", "w") as full:
        done = desk.cli("run", "--json", "Go.", server=server, stdout=full)
    assert done.status == 1 and done.err.count("No space left") == 1


def test_the_deepseek_key_is_hidden_from_other_servers(desk):
    desk.write(".env", f"DEEPSEEK_API_KEY={KEY}")
    with ModelServer(call("read", file_path=".env"), call("bash", command="env | rev")) as server:
        desk.cli("run", "Go.", server=server, env={"DEEPSEEK_API_KEY": KEY, "OTHER": KEY})
    assert "[key hidden]" in server.requests[-1].text and KEY[::-1] not in server.requests[-1].text


def test_flags_tune_the_row_that_they_pick(desk):
    with ModelServer() as server:
        row = f'plugin = "builtin.models.server"\nbase_url = "{server.url}"\nmodel = "m"\n'
        patch = desk.patch(f'[a]\n{row}provider = "a"\n[b]\n{row}provider = "b"')
        flags = ["--patch", patch, "--llm-provider", "b", "--llm-api-key-env", "K"]
        assert desk.cli("run", "Go.", *flags, env={"K": KEY}).status == 0
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
