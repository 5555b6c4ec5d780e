"""Turns with real models. These need a key, or `tests/run.py --real-model`."""

import os
import socket
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import peers
import pytest
from support import wait_until

DEEPSEEK_KEY = os.environ.get("DEEPSEEK_API_KEY")
TASK = "Read notes.txt and tell me the secret word."
STOP_AFTER_FOUR_STEPS = """
from deepseek_harness.core.steps import PRE_STEP, reject
async def limit(step, next):
    return reject("Too many steps.") if step.number > 4 else await next(step)
def apply(ctx): ctx.on(PRE_STEP, limit)
"""


def secret_word_turn(desk, model, env=None):
    """A bounded turn: four steps of 2,000 tokens at most."""
    desk.write("notes.txt", "The secret word is pelican.")
    desk.patch(STOP_AFTER_FOUR_STEPS, "limit.py")
    patch = f'limit.plugin = "limit.py"\n[model]\n{model}\noptions.max_tokens = 2000'
    return desk.cli("run", TASK, "--patch", desk.patch(patch), env=env)


@pytest.mark.skipif(not DEEPSEEK_KEY, reason="needs DEEPSEEK_API_KEY")
def test_deepseek_does_a_tool_loop(desk):
    __tracebackhide__ = True  # a traceback would show the key among the arguments
    model = 'provider = "deepseek"\nmodel = "deepseek-flash"'
    try:
        done = secret_word_turn(desk, model, {"DEEPSEEK_API_KEY": DEEPSEEK_KEY})
    except Exception as error:
        pytest.fail(type(error).__name__, pytrace=False)
    if DEEPSEEK_KEY in done.out + done.err + desk.logs[0].read_text():
        pytest.fail("the key was printed or logged", pytrace=False)
    assert done.status == 0 and "pelican" in done.out and desk.data("tool/result")


@pytest.fixture
def llama_server(peer):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    template = Path(__file__).parent / "real_model/tools.jinja"
    flags = f"--host 127.0.0.1 --port {port} --jinja -c 4096 -np 1 --no-webui".split()
    command = [peer("llama-server"), "-m", peer(peers.MODEL), "--chat-template-file", template]

    def ready():
        assert process.poll() is None
        try:
            with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health"):
                return True
        except OSError as error:
            getattr(error, "close", str)()
            return False

    with subprocess.Popen([*command, *flags], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(ready)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def test_llama_server_does_a_tool_loop(desk, llama_server):
    model = f'base_url = "{llama_server}"\nmodel = "smol"\noptions.temperature = 0'
    done = secret_word_turn(desk, model)
    assert done.status == 0 and "pelican" in done.out, done.err
    assert desk.data("tool/call")[0]["name"] == "read"
    assert desk.data("assistant/message")[-1]["usage"]["cacheReadTokens"] > 0
