"""The adapter's settings, and its behaviour on real connections: TLS, errors, limits, retries."""

import itertools
import socket
import ssl
import subprocess
import time
from email.utils import formatdate

import pytest
from support import KEY, NO_RETRY, QUICK_RETRY, after, until

from deepseek_harness.core.agents import AGENTS
from deepseek_harness.core.errors import ConfigError
from deepseek_harness.plugins.models.server import Config
from deepseek_harness.testing import HOLD, ModelServer, Reply, call, record, refuse, running, say

URL = "http://127.0.0.1:9/v1"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"model": " "}, "model must not be empty"),
        ({"provider": ""}, "provider must not be empty"),
        ({"connect_timeout": 0}, "connect_timeout must be greater than 0"),
        ({"request_timeout": -1}, "request_timeout must be greater than 0"),
        ({"idle_timeout": float("nan")}, "idle_timeout must be a finite number"),
        ({"base_url": "localhost:8000"}, "must begin with http"),
        ({"base_url": "ftp://localhost"}, "must begin with http"),
        ({"base_url": "http://localhost:port"}, "malformed"),
        ({"base_url": f"http://me:{KEY}@localhost"}, "user name or password"),
        ({"base_url": f"{URL}?key={KEY}"}, "query or a fragment"),
        ({"base_url": f"{URL}#"}, "query or a fragment"),
        ({"api_key_env": KEY}, "not the key itself"),
        ({"api_key_env": "NOT_SET_ANYWHERE"}, "Set NOT_SET_ANYWHERE"),
        ({"provider": "deepseek-official"}, "Set DEEPSEEK_API_KEY"),
        ({"api_key": f"{KEY}\nX: 1"}, "line break"),
        ({"options": {"model": "other"}}, "must not set model"),
    ],
)
async def test_bad_settings_fail_at_start_without_showing_the_key(desk, setting, message):
    with pytest.raises(ConfigError, match=message) as caught:
        async with running(desk.home, URL, {"model": setting}):
            pass
    assert KEY not in str(caught.value) and str(caught.value).startswith("the test, [model]")


@pytest.mark.parametrize("tail", ["//", "/chat/completions"])
def test_the_url_is_completed_and_the_repr_hides_the_key(tail):
    config = Config("m", base_url=URL + tail, api_key=KEY)
    assert config.url == f"{URL}/chat/completions" and KEY not in repr(config)


async def test_a_key_is_sent_only_when_named(desk, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", f"{KEY}\r\n")
    sent = []
    for model in ({}, {"api_key_env": "DEEPSEEK_API_KEY"}, {"provider": "deepseek"}):
        async with desk.agent(rows={"model": model}) as scene:
            await scene.ask()
            sent.append(scene.server.requests[0].headers.get("authorization"))
    assert sent == [None, f"Bearer {KEY}", f"Bearer {KEY}"]


async def failure_of(desk, *script, model=None, **options):
    async with desk.agent(*script, rows={**NO_RETRY, "model": model or {}}, **options) as scene:
        return (await scene.ask()).ending.error


@pytest.mark.parametrize(
    ("reply", "code", "retryable", "said"),
    [
        (refuse(400, "bad field"), "provider_rejected", False, "400: bad field."),
        (Reply([b'{"error":"Unauthorized"}'], 401), "provider_auth", False, "401: Unauthorized."),
        (refuse(402, "Insufficient Balance"), "provider_quota", False, "Insufficient Balance"),
        (Reply([b'{"detail":"Not Found"}'], 404), "provider_rejected", False, "end in /v1"),
        (refuse(429, "slow"), "provider_rate_limit", True, "slow"),
        (Reply([b"<b>Bad\n gateway"], 502), "provider_error", True, "<b>Bad gateway"),
        (Reply([], 307, {"Location": URL}), "provider_rejected", False, "not followed"),
        (Reply(itertools.repeat(b"x" * 9999), 500), "provider_error", True, "xxx"),
        (Reply([b"half"], 503, hang_up=True), "provider_error", True, "half"),
    ],
)
async def test_error_responses_become_facts(desk, reply, code, retryable, said):
    failure = await failure_of(desk, reply)
    assert (failure.code, failure.retryable, failure.status) == (code, retryable, reply.status)
    assert said in failure.message and len(failure.message) < 1200


@pytest.mark.parametrize("key", [KEY, "hunter2"])
@pytest.mark.parametrize("padding", [0, 990])
async def test_a_key_that_an_error_repeats_is_hidden(desk, key, padding):
    reply = refuse(401, f"{'.' * padding} {key} is wrong")
    failure = await failure_of(desk, reply, model={"api_key": key})
    assert key[:6] not in failure.message + desk.logs[0].read_text()


async def test_one_connection_serves_every_step_and_a_closed_one_is_replaced(desk):
    async with desk.agent(*[call("glob", pattern="*")] * 3, rows=NO_RETRY) as scene:
        await scene.ask()
        assert len(scene.server.connections) == 1
        scene.server.drop_connections()
        assert (await scene.ask()).text == "done"
        scene.server.script.append(after(scene.server.drop_connections, say("lost")))
        assert (await scene.ask()).text == "done"
        assert len(scene.server.connections) == 3


@pytest.mark.parametrize(
    ("limit", "retryable"), [("idle_timeout", True), ("request_timeout", False)]
)
async def test_a_silent_server_times_out_and_is_dropped(desk, limit, retryable):
    rows = {**NO_RETRY, "model": {limit: 0.3}}
    async with desk.agent(Reply([record({"content": "so"}), HOLD]), rows=rows) as scene:
        failure = (await scene.ask()).ending.error
        await until(scene.server.dropped.is_set)
    assert (failure.code, failure.retryable) == ("provider_timeout", retryable)


async def test_until_the_first_token_only_its_own_limit_counts(desk):
    waiting = Reply([record({"role": "assistant", "content": ""}), b": ping\n\n", HOLD])
    model = {"idle_timeout": 0.001, "first_token_timeout": 0.2}
    failure = await failure_of(desk, waiting, model=model)
    assert "Raise first_token_timeout" in failure.message and not failure.retryable


async def failure_at(desk, url, **model):
    async with running(desk.home, url, {**NO_RETRY, "model": model}) as runtime:
        agent = await runtime.ctx.get(AGENTS).open(str(desk.work))
        return (await (await agent.followup("Go.")).result).ending.error


async def test_a_refused_and_a_stalled_connection_are_named(desk):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        refused = await failure_at(desk, f"http://{address}")
        ours.listen()
        stalled = await failure_at(desk, f"https://{address}", connect_timeout=0.1)
    assert refused.code == "provider_unreachable" and "Connection refused" in refused.message
    assert stalled.code == "provider_timeout" and address in stalled.message


@pytest.fixture
def certificate(desk, peer):
    def make(name):
        files = desk.root / "cert.pem", desk.root / "key.pem"
        command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        more = ["-addext", f"subjectAltName={name}", "-out", files[0], "-keyout", files[1]]
        subprocess.run([peer("openssl"), *command.split(), *more], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*files)
        return context, str(files[0])

    return make


async def test_tls_works_with_a_trusted_certificate(desk, certificate, monkeypatch):
    context, path = certificate("IP:127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", path)
    async with desk.agent(call("glob", pattern="*"), tls=context) as scene:
        assert (await scene.ask()).text == "done"
        assert len(scene.server.connections) == 1


@pytest.mark.parametrize(("name", "trusted"), [("IP:127.0.0.1", False), ("DNS:other.test", True)])
async def test_tls_refuses_a_stranger_and_a_wrong_name(
    desk, certificate, monkeypatch, name, trusted
):
    context, path = certificate(name)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", path)
    with ModelServer(tls=context) as server:
        failure = await failure_at(desk, server.url)
    assert (failure.code, failure.retryable, server.requests) == ("provider_tls", False, [])


async def test_retries_back_off_with_jitter_up_to_a_bound(desk):
    rows = {"retry": {"retries": 4, "first_delay": 0.02, "max_delay": 0.06}}
    async with desk.agent(then=refuse(503, "busy"), rows=rows) as scene:
        assert (await scene.ask()).ending.error.status == 503
        assert len({request.raw for request in scene.server.requests}) == 1
    delays = [retry["delayMs"] for retry in desk.data("llm/retry")]
    assert all(0.9 * most <= d <= most for d, most in zip(delays, [20, 40, 60, 60], strict=True))
    assert len(desk.data("assistant/attempt")) == 5


async def test_a_failed_attempt_leaves_nothing_in_the_history(desk):
    cut = Reply([record({"content": "half a thou"})], hang_up=True)
    async with desk.agent(cut, call("glob", pattern="*"), rows=QUICK_RETRY) as scene:
        result = await scene.ask()
        assert (result.text, result.steps) == ("done", 2)
        assert "half a thou" not in scene.server.requests[-1].text


@pytest.mark.parametrize("as_date", [False, True])
async def test_retry_after_sets_the_wait_and_a_cancel_ends_it(desk, as_date):
    wait = formatdate(time.time() + 200, usegmt=True) if as_date else "200"
    async with desk.agent(refuse(429, "slow", {"Retry-After": wait})) as scene:
        receipt = await scene.agent.followup("Go.")
        await until(lambda: b"llm/retry" in desk.logs[0].read_bytes())
        scene.agent.cancel()
        assert (await receipt.result).ending.kind == "aborted"
    assert 100_000 < desk.data("llm/retry")[0]["delayMs"] <= 220_000


@pytest.mark.parametrize("reply", [refuse(400, "no"), refuse(429, "no", {"Retry-After": "86400"})])
async def test_what_cannot_pass_soon_is_not_retried(desk, reply):
    async with desk.agent(reply) as scene:
        assert (await scene.ask()).ending.kind == "error"
        assert len(scene.server.requests) == 1
