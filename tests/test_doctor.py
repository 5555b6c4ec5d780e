"""`doctor` and `setup`."""

import os
import pty
import socket

import pytest
from support import KEY, finish

from deepseek_harness.testing import ModelServer, Reply, call, refuse, say

MODELS = {"/v1/models": {"data": [{"id": "big"}, {"id": "test", "max_model_len": 32768}]}}
READ = call("read", file_path="notes.txt")


def test_doctor_walks_every_stage_and_lists_the_hosts(desk):
    with ModelServer(READ, pages=MODELS) as server:
        done = desk.cli("doctor", "--llm-api-key-env", "K", server=server, env={"K": KEY})
    stages = "Configuration DNS Connection TLS Key Models Tool Context Sandbox".split()
    passed = [line.split()[1] for line in done.out.splitlines() if line.startswith("✓")]
    assert done.status == 0 and [stage for stage in passed if stage in stages] == stages, done.out
    assert server.url in done.out and "32,768 tokens, as the server says" in done.out
    assert KEY not in done.out and not desk.logs


@pytest.mark.parametrize(
    ("page", "reply", "stage", "cure"),
    [
        (refuse(401, f"bad {KEY}"), READ, "Key", "--llm-api-key-env"),
        (Reply([b"<html>Sign in"]), READ, "Models", "sign-in page"),
        (None, say("I cannot."), "Tool call", "--jinja"),
        (None, say("", finish="length"), "Tool call", "think less"),
        (None, refuse(404, "no such model"), "Tool call", "the model's name"),
    ],
)
def test_doctor_names_the_failing_stage_and_its_cure(desk, page, reply, stage, cure):
    with ModelServer(reply, pages={"/v1/models": page} if page else MODELS) as server:
        done = desk.cli("doctor", "--llm-api-key-env", "K", server=server, env={"K": KEY})
    assert done.status == 1 and f"Failed: {stage}." in done.out and cure in done.out, done.out
    assert KEY not in done.out


def test_doctor_names_bad_settings_and_a_closed_port(desk):
    def failed(url):
        return desk.cli("doctor", "--llm-base-url", url).out

    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        assert "✗ Configuration" in failed("localhost:1")
        assert "✗ Connection" in failed(f"http://127.0.0.1:{ours.getsockname()[1]}")


def converse(desk, *exchanges):
    """Runs `setup` on a terminal, answering each question once it has been asked."""
    ours, theirs = pty.openpty()
    process = desk.start("setup", stdin=theirs, stderr=theirs, start_new_session=True)
    os.close(theirs)
    screen = b""
    try:
        for question, answer in exchanges:
            start = len(screen)
            while question.encode() not in screen[start:]:
                screen += os.read(ours, 4096)
            os.write(ours, f"{answer}\n".encode())
        return finish(process), screen.decode()
    finally:
        os.close(ours)


@pytest.mark.parametrize("keep", ["y", "n"])
def test_setup_mends_the_url_offers_the_models_and_keeps_a_key_only_if_asked(desk, keep):
    with ModelServer(pages=MODELS) as server:
        url = server.url.removesuffix("/v1")
        done, screen = converse(desk, ("URL", url), ("API key", KEY), ("number", 2), ("Keep", keep))
        assert done.status == 0 and KEY not in screen + done.out
        env = {"DSHPY_API_KEY": KEY} if keep == "n" else {}
        assert desk.cli("run", "Go.", env=env).out == "done\n"
    [request] = server.requests
    assert (request.body["model"], request.headers["authorization"]) == ("test", f"Bearer {KEY}")
    holders = [p for p in desk.home.rglob("*") if p.is_file() and KEY.encode() in p.read_bytes()]
    assert [(p.name, p.stat().st_mode & 0o777) for p in holders] == [("model.key", 0o600)] * (
        keep == "y"
    )


def test_setup_by_flags_needs_no_terminal_and_saves_nothing_that_fails(desk):
    with ModelServer(pages={"/v1/models": refuse(401, "no")}) as server:
        assert desk.cli("setup", server=server).status != 0
        assert not (desk.home / "model.toml").exists()
        server.pages = MODELS
        assert desk.cli("setup", server=server).status == 0
        assert desk.cli("run", "Go.").out == "done\n"
    assert "Nobody is here" in desk.cli("setup").err


def test_setup_keeps_the_key_and_the_settings_of_the_same_server_only(desk):
    with ModelServer(pages=MODELS) as server, ModelServer(pages=MODELS) as other:
        converse(desk, ("URL", server.url), ("API key", KEY), ("number", 1), ("Keep", "y"))
        with (desk.home / "model.toml").open("a") as file:
            file.write('options.stop = ["x"]\n')
        for each in (server, other):
            assert desk.cli("setup", server=each).status == desk.cli("run", "Go.").status == 0
    [same], [another] = server.requests, other.requests
    assert (same.body["model"], same.body["stop"]) == ("test", ["x"])
    assert KEY in same.headers["authorization"] and "stop" not in another.body
    assert not any("authorization" in each.headers for each in (another, *other.visits))


def test_doctor_does_without_a_limit_that_the_server_refuses(desk):
    with ModelServer(refuse(400, "Unsupported parameter: 'max_tokens'"), READ) as server:
        assert desk.cli("doctor", server=server).status == 0
