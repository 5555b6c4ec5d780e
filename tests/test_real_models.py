"""Turns with real models. These need a key, or `tests/run.py --real-model`."""

import os
import shutil
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import peers
import pytest
from support import finish, free_port, serving, wait_until

DEEPSEEK_KEY = os.environ.get("DEEPSEEK_API_KEY")
TEMPLATES = Path(__file__).parent / "real_model"
TASK = "Read notes.txt and tell me the secret word."
# The folder's random name and the date would change its answer from run to run.
FOR_A_TINY_MODEL = """
workspace-context.disabled = true
system-prompt.text = "You are a helpful assistant."
"""
STOP_AFTER_FOUR_STEPS = """
from deepseek_harness.core.steps import PRE_STEP, reject
async def limit(step, next):
    return reject("Too many steps.") if step.number > 4 else await next(step)
def apply(ctx): ctx.on(PRE_STEP, limit)
"""


def secret_word_turn(desk, model, env=None, rows=""):
    """A bounded turn: four steps of 2,000 tokens at most."""
    desk.write("notes.txt", "The secret word is pelican.")
    desk.patch(STOP_AFTER_FOUR_STEPS, "limit.py")
    patch = f'{rows}limit.plugin = "limit.py"\n[model]\n{model}\noptions.max_tokens = 2000'
    return finish(desk.start("run", TASK, "--patch", desk.patch(patch), env=env), patience=600)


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


@pytest.fixture(scope="module")
def llama_server(peer):
    port = free_port()
    flags = f"--host 127.0.0.1 --port {port} --jinja -c 4096 -np 1 --no-webui".split()
    files = ["-m", peer(peers.MODEL), "--chat-template-file", TEMPLATES / "tools.jinja"]

    def loaded():
        try:
            with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health"):
                return True
        except HTTPError as error:
            error.close()
            return False

    with serving([peer("llama-server"), *files, *flags], port):
        wait_until(loaded)
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture(scope="module")
def ollama(peer, tmp_path_factory):
    port, home = free_port(), tmp_path_factory.mktemp("ollama")
    env = {"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    env["OLLAMA_CONTEXT_LENGTH"] = "4096"  # which it tells only once the model is loaded
    (home / "Modelfile").write_text(
        f"FROM {peer(peers.MODEL)}\n{(TEMPLATES / 'Modelfile').read_text()}"
    )
    with serving([peer("ollama"), "serve"], port, env=env):
        create = [peer("ollama"), "create", "smol", "-f", home / "Modelfile"]
        subprocess.run(create, env=env, check=True, capture_output=True)
        yield f"http://127.0.0.1:{port}/v1"
    shutil.rmtree(home)


@pytest.mark.parametrize("protocol", ["chat", "anthropic"])
@pytest.mark.parametrize("server", ["llama_server", "ollama"])
def test_a_real_server_does_a_tool_loop_given_only_its_url(desk, request, server, protocol):
    url = request.getfixturevalue(server)
    model = f'base_url = "{url}"\nprotocol = "{protocol}"\noptions.temperature = 0'
    done = secret_word_turn(desk, model, rows=FOR_A_TINY_MODEL)
    assert done.status == 0 and "pelican" in done.out, done.err
    assert desk.data("tool/call")[0]["name"] == "read"
    assert desk.data("request/header")[0]["window"] == 4096


@pytest.mark.parametrize("server", ["llama_server", "ollama"])
def test_doctor_finds_a_real_servers_window(desk, request, server):
    url = request.getfixturevalue(server)
    patch = desk.patch(f'[model]\nbase_url = "{url}"\noptions.temperature = 0')
    done = finish(desk.start("doctor", "--patch", patch), patience=600)
    assert done.status == 0 and "4,096 tokens, as the server says" in done.out, done.out
