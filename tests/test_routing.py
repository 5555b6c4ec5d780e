"""The fallback list, and the cap on concurrent requests."""

import asyncio
import threading

from support import until

from deepseek_harness.core.agents import AGENTS
from deepseek_harness.core.llm import STREAM
from deepseek_harness.testing import ModelServer, Reply, call, refuse, say


def with_spare(server, **more):
    row = {"plugin": "builtin.models.server", "base_url": server.url, "model": "spare"}
    retry = {"retries": 1, "first_delay": 0.001}
    return {"spare": row, "agents": {"model": "test"}, "retry": retry, **more}


FALLBACK = {"routes": ["custom/test", "custom/absent", "custom/spare"]}


async def test_a_fallback_is_logged_and_lasts_for_the_turn(desk):
    with ModelServer(call("glob", pattern="*"), say("Spare.")) as spare:
        rows = with_spare(spare, fallback=FALLBACK)
        async with desk.agent(*[refuse(503, "down")] * 2, rows=rows) as scene:
            assert [(await scene.ask()).text for _ in range(2)] == ["Spare.", "done"]
            assert (len(scene.server.requests), len(spare.requests)) == (3, 2)
    [move] = desk.data("llm/fallback")
    assert (move["from"], move["to"]) == ("custom/test", "custom/spare")
    assert desk.cli("sessions", "verify", desk.log().stem).status == 0


async def test_nothing_falls_back_unasked_or_for_a_fault_in_the_request(desk):
    with ModelServer() as spare:
        for status, more in ((503, {}), (401, {"fallback": FALLBACK})):
            async with desk.agent(
                then=refuse(status, "no"), rows=with_spare(spare, **more)
            ) as scene:
                assert (await scene.ask()).ending.error.status == status
    assert not spare.requests


async def test_each_route_is_tried_once(desk):
    with ModelServer(then=refuse(500, "too")) as spare:
        rows = with_spare(spare, fallback=FALLBACK)
        async with desk.agent(then=refuse(503, "down"), rows=rows) as scene:
            assert (await scene.ask()).ending.error.status == 500
    assert len(desk.data("llm/fallback")) == 1


async def test_requests_past_the_cap_wait_their_turn(desk):
    gate, queued = threading.Event(), []
    held = Reply([gate.wait, *say("done").pieces])

    async def count(exchange, next):
        queued.append(exchange)
        await next(exchange)

    async with desk.agent(then=held, rows={"concurrency": {"routes": {"custom/test": 2}}}) as scene:
        scene.runtime.ctx.on(STREAM, count, order=-1000)
        agents = [await scene.runtime.ctx.get(AGENTS).open(str(desk.work)) for _ in range(5)]
        receipts = [await agent.followup("Go.") for agent in agents]
        await until(lambda: len(queued) == 5 and len(scene.server.requests) >= 2)
        gate.set()
        results = await asyncio.gather(*(receipt.result for receipt in receipts))
        assert [result.text for result in results] == ["done"] * 5
        assert len(scene.server.connections) == 2
