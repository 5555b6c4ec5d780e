"""Finding a server's models and window, and fitting requests to them."""

import json
from pathlib import Path

import pytest
from support import KEY, NO_RETRY

from deepseek_harness.core.images import image_of
from deepseek_harness.core.llm import LLM
from deepseek_harness.core.messages import Text
from deepseek_harness.testing import DONE, ModelServer, Reply, call, record, refuse, say
from deepseek_harness.testing.replies import counted


def captured(name):
    return json.loads((Path(__file__).parent / f"fixtures/captures/{name}.json").read_text())


def listing(name="test", **facts):
    return {
        "/v1/models": {"data": [{"id": "another", "max_model_len": 999}, {"id": name, **facts}]}
    }


def window_of(scene):
    return scene.runtime.ctx.get(LLM).window(scene.agent.ctx, scene.agent.route)


STUDIO = {
    "key": "test",
    "max_context_length": 9,
    "loaded_instances": [{"config": {"context_length": 6000}}],
}
OLLAMA = {**listing("test:latest"), "/api/ps": {"models": []}}
LOADED = {"models": [{"name": "test:latest", "context_length": 8192}]}
SERVERS = {
    "DeepSeek": (listing(context_window=1_048_576), 1_048_576),
    "vLLM and SGLang": (listing(max_model_len=32768), 32768),
    "OpenRouter": (listing(context_length=65536), 65536),
    "LiteLLM": (listing(max_input_tokens=50_000), 50_000),
    "llama.cpp": ({"/v1/models": captured("llama-server/models")}, 4096),
    "old llama.cpp": ({**listing(), "/props": captured("llama-server/props")}, 4096),
    "Ollama, loaded": ({**OLLAMA, "/api/ps": LOADED}, 8192),
    "Ollama, by its Modelfile": ({**OLLAMA, "/api/show": {"parameters": "num_ctx   16384"}}, 16384),
    "LM Studio": ({**listing(), "/api/v1/models": {"models": [STUDIO]}}, 6000),
    "a silent one": ({}, 128_000),
    "a confused one": (
        {"/v1/models": {"data": [7, {"id": "test", "max_model_len": "x"}]}},
        128_000,
    ),
    "a web page": ({"/v1/models": Reply([b"<html>"]), "/props": Reply([b"["] * 9)}, 128_000),
}


@pytest.mark.parametrize("server", SERVERS)
async def test_the_window_is_found_once(desk, server):
    pages, window = SERVERS[server]
    async with desk.agent(rows={"model": {"discover": True}}, pages=pages) as scene:
        await scene.ask()
        visits = len(scene.server.visits)
        await scene.ask()
        assert (window_of(scene), len(scene.server.visits)) == (window, visits)


async def test_ollama_is_asked_again_once_the_model_is_loaded_and_gets_no_key_outside_v1(desk):
    async with desk.agent(
        rows={"model": {"discover": True, "api_key": KEY}}, pages=OLLAMA
    ) as scene:
        await scene.ask()
        scene.server.pages["/api/ps"] = LOADED
        await scene.ask()
        assert window_of(scene) == 8192
        keyed = {visit.path for visit in scene.server.visits if "authorization" in visit.headers}
    assert keyed == {"/v1/models"}


@pytest.mark.parametrize(
    ("model", "pages", "window"),
    [
        ({"model": "deepseek-ai/DeepSeek-V4-Pro"}, {}, 1_048_576),
        ({"model": "deepseek-v4-pro"}, listing("deepseek-v4-pro", max_model_len=9000), 9000),
        ({"context_window": 20_000}, listing(max_model_len=9000), 20_000),
    ],
)
async def test_an_overflow_beats_settings_which_beat_the_server_and_what_is_known(
    desk, model, pages, window
):
    script = say("One."), refuse(400, "This model's maximum context length is 7000 tokens.")
    async with desk.agent(
        *script, rows={"model": {**model, "discover": True}}, pages=pages
    ) as scene:
        await scene.ask("word " * 3000)
        assert window_of(scene) == window
        await scene.ask()
        assert window_of(scene) == 7000


def test_a_url_is_enough_for_one_model_and_several_are_listed(desk):
    with ModelServer(pages={"/v1/models": captured("ollama/models")}) as server:
        assert desk.cli("run", "Go.", "--llm-base-url", server.url).out == "done\n"
        server.pages = listing()
        done = desk.cli("run", "Go.", "--llm-base-url", server.url)
    assert [request.body["model"] for request in server.requests] == ["smol:latest"]
    assert done.status == 2 and "--llm-model" in done.err and "another, test" in done.err


async def test_the_output_limit_is_clamped_to_the_room_that_is_left(desk):
    model = {"context_window": 32_000, "options": {"max_tokens": 256_000}}
    async with desk.agent(rows={"model": model}, window=32_000) as scene:
        await scene.ask()
        await scene.ask("word " * 14_000)
        requests = scene.server.requests
    assert all(4000 <= r.body["max_tokens"] <= 32_000 - r.tokens for r in requests)


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens=9000 cannot be greater than max_model_len",
        "max_completion_tokens is too large: 9000",
    ],
)
async def test_an_output_limit_that_is_refused_is_lowered_without_compaction(desk, words):
    rows = {**NO_RETRY, "model": {"options": {"max_tokens": 9000}}}
    async with desk.agent(refuse(400, words), rows=rows) as scene:
        assert (await scene.ask()).text == "done"
        assert [request.body["max_tokens"] for request in scene.server.requests] == [9000, 4500]
        assert not scene.server.summary_requests


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    ("words", "window"),
    [
        ("This model's maximum context length is 1048576 tokens. However, you requested", 1048576),
        ("Input token exceed the limit", None),
        ("The prompt is longer than the maximum model length of 8192.", 8192),
        ("Input length (9000 tokens) exceeds the maximum allowed length (8186 tokens).", 8186),
        ("Requested token count exceeds the model's maximum context length of 8192 tokens.", 8192),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 8192),
        ("the prompt is longer than the context length currently available", None),
        ("The number of tokens to keep is greater than the context length", None),
        ("Context size has been exceeded.", None),
        ("The model is loaded with context length of only 4096 tokens", 4096),
        ("litellm.ContextWindowExceededError: no", None),
        ("context_length_exceeded", None),
        ("Your input EXCEEDS THE CONTEXT WINDOW of this model.", None),
        ("prompt is too long: 210000 tokens > 200000 maximum", 200000),
    ],
)
async def test_every_wording_of_an_overflow_is_known(desk, words, window, inside):
    reply = Reply([record(error={"message": words}), DONE]) if inside else refuse(400, words)
    async with desk.agent(reply, rows={"compaction": {"disabled": True}}) as scene:
        failure = (await scene.ask()).ending.error
    assert (failure.code, failure.window) == ("context_overflow", window)


async def test_dropped_messages_show_in_a_count_that_falls_and_no_call_is_run(desk):
    script = (
        counted(call("glob", pattern="*"), 3000),
        counted(call("bash", command="touch ran"), 2500),
    )
    async with desk.agent(*script) as scene:
        failure = (await scene.ask("word " * 1500)).ending.error
    assert failure.code == "context_truncated" and not (desk.work / "ran").exists()


PNG = image_of(b"\x89PNG\r\n\x1a\n" + bytes(90_000))
TELLS = {**OLLAMA, "/api/ps": {"models": [{"name": "test", "context_length": 6000}]}}


@pytest.mark.parametrize(
    ("pages", "prompt", "count", "cut"),
    [
        ({}, ["word " * 5000], 3000, True),
        ({}, ["word " * 5000], 6000, False),
        ({}, [PNG], 2048, False),
        (TELLS, ["word"], 6000, True),
        (listing(max_model_len=131_072), ["wordy " * 3500], 4096, False),
    ],
    ids=[
        "fewer tokens than words",
        "healthy",
        "an image",
        "a full window",
        "a server that refuses",
    ],
)
async def test_which_counts_mean_truncation(desk, pages, prompt, count, cut):
    rows = {"model": {"discover": True, "images": True}}
    async with desk.agent(counted(say("Yes."), count), rows=rows, pages=pages) as scene:
        result = await scene.ask([Text(each) if isinstance(each, str) else each for each in prompt])
    assert (result.ending.error.code if cut else result.text) == (
        "context_truncated" if cut else "Yes."
    )


async def test_ollama_loads_the_model_so_that_the_first_request_knows_the_window(desk):
    def load():
        scene.server.pages["/api/ps"] = LOADED

    pages = {**OLLAMA, "/api/generate": Reply([load, b"{}"])}
    async with desk.agent(rows={"model": {"discover": True}}, pages=pages) as scene:
        await scene.ask()
    assert desk.data("request/header")[0]["window"] == 8192


@pytest.mark.parametrize("words", [10, 2500])
async def test_an_overflow_that_counts_the_output_limit_in_is_cured(desk, words):
    def vllm(request):
        if request.tokens + request.body["max_tokens"] <= 8192:
            return say("done")
        return refuse(400, "'max_tokens' is too large. This model's maximum context length is 8192")

    async with desk.agent(then=vllm, rows={"model": {"options": {"max_tokens": 8000}}}) as scene:
        assert [(await scene.ask("word " * words)).text for _ in range(4)] == ["done"] * 4
        assert window_of(scene) == 8192 and bool(scene.server.summary_requests) == (words > 10)
