import asyncio
import random
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from support import plugin

from deepseek_harness.kernel import (
    Emit,
    Kernel,
    KernelError,
    Parallel,
    Registry,
    Serial,
    Service,
    Waterfall,
)

A, B = Service("a"), Service("b")


def traced(trace, name, needs=(), gives=None, value=None):
    @plugin(*needs)
    def apply(ctx):
        trace.append(f"+{name}" + "".join(f" {ctx.get(key)}" for key in needs))
        ctx.effect(lambda: trace.append(f"-{name}"))
        if gives:
            ctx.provide(gives, value or name)

    return apply


async def test_dependencies_set_the_order_and_dependants_unload_first():
    kernel, trace = Kernel(), []
    last = kernel.root.plugin(traced(trace, "c", [B]))
    kernel.root.plugin(traced(trace, "b", [A], B))
    await kernel.settle()
    assert (last.state, last.missing, trace) == ("pending", [B], [])
    kernel.root.plugin(traced(trace, "a", [], A))
    await kernel.settle()
    assert last.state == "active"
    await kernel.close()
    assert trace == ["+a", "+b a", "+c b", "-c", "-b", "-a"]
    assert last.state == "disposed" and not kernel.mounts and not len(kernel.services)


async def test_dependants_come_back_with_a_replaced_service():
    kernel, trace = Kernel(), []
    old = kernel.root.plugin(traced(trace, "old", [], A))
    user = kernel.root.plugin(traced(trace, "user", [A]))
    await kernel.settle()
    await old.dispose()
    assert user.state == "pending"
    by_hand = kernel.root.provide(A, "new")
    await kernel.settle()
    await by_hand.dispose()
    assert trace == ["+old", "+user old", "-user", "-old", "+user new", "-user"]


async def test_a_failed_load_is_rolled_back_whole_and_never_seen():
    kernel, trace, ping = Kernel(), [], Emit("ping")

    @plugin()
    async def faulty(ctx):
        ctx.provide(A, "half made")
        ctx.on(ping, trace.append)
        ctx.plugin(traced(trace, "child"))
        ctx.spawn(asyncio.Event().wait())
        await asyncio.sleep(0.01)
        raise ValueError("no")

    user, mount = kernel.root.plugin(traced(trace, "user", [A])), kernel.root.plugin(faulty)
    await kernel.settle()
    kernel.root.emit(ping, "heard")
    assert (mount.state, str(mount.error), user.state) == ("failed", "no", "pending")
    assert trace == ["+child", "-child"] and kernel.root.find(A) is None


async def test_config_defaults_and_reload_mends_a_failed_plugin():
    @dataclass
    class Config:
        size: int = 0

    kernel = Kernel()
    apply = lambda ctx, config: ctx.provide(A, 10 // config.size)  # noqa: E731
    mount = kernel.root.plugin(SimpleNamespace(Config=Config, apply=apply))
    await kernel.settle()
    assert isinstance(mount.error, ZeroDivisionError)
    await mount.reload(Config(2))
    assert (mount.state, mount.error, kernel.root.get(A)) == ("active", None, 5)


async def test_disposers_run_once_newest_first_even_if_one_raises(caplog):
    ctx, trace = Kernel().root, []

    async def slow():
        await asyncio.sleep(0.01)
        trace.append("slow")

    ctx.effect(lambda: trace.append("first"))
    ctx.effect(lambda: 1 / 0)
    ctx.effect(slow)
    early = ctx.effect(lambda: trace.append("early"))
    ctx.effect(lambda: trace.append("last"))
    await early.dispose()
    await asyncio.gather(ctx.close(), ctx.close(), early.dispose())
    assert trace == ["early", "last", "slow", "first"]
    assert "ZeroDivisionError" in caplog.text
    with pytest.raises(KernelError, match="closed"):
        ctx.effect(print)


async def test_unloading_waits_for_tasks_and_for_calls_under_way():
    kernel, trace, go, job = Kernel(), [], asyncio.Event(), Parallel("job")

    @plugin()
    def busy(ctx):
        async def task():
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.01)
                trace.append("task stopped")

        async def listener(name):
            await go.wait()
            trace.append(name)

        ctx.spawn(task())
        ctx.on(job, listener)

    mount = kernel.root.plugin(busy)
    await kernel.settle()
    under_way = asyncio.create_task(kernel.root.parallel(job, "call ended"))
    await asyncio.sleep(0.01)
    unloading = asyncio.create_task(mount.dispose())
    await asyncio.sleep(0.01)
    assert mount.state == "unloading" and trace == []
    await kernel.root.parallel(job, "too late")
    go.set()
    await asyncio.gather(unloading, under_way)
    assert trace == ["call ended", "task stopped"]


async def test_a_plugin_that_hangs_while_loading_can_be_disposed():
    kernel, trace = Kernel(), []

    @plugin()
    async def stuck(ctx):
        ctx.effect(lambda: trace.append("undone"))
        await asyncio.Event().wait()

    mount = kernel.root.plugin(stuck)
    await asyncio.sleep(0)
    assert mount.state == "loading"
    await kernel.close()
    assert (mount.state, trace) == ("disposed", ["undone"])


async def test_misuse_is_named():
    kernel = Kernel()
    kernel.root.provide(A, 1)
    sly = kernel.root.plugin(plugin()(lambda ctx: ctx.get(A)), name="sly")
    twin = kernel.root.plugin(traced([], "twin", [], A))
    await kernel.settle()
    assert str(sly.error) == "sly asked for the service a, but does not name it in `inject`"
    assert str(twin.error) == "the service a is already registered by the runtime"


async def test_faulty_observers_are_skipped(caplog):
    ctx, heard = Kernel().root, []
    emit, parallel, serial = Emit("e"), Parallel("p"), Serial("s")
    for key in (emit, parallel, serial):
        ctx.on(key, lambda _: 1 / 0)
        ctx.on(key, heard.append)
    ctx.emit(emit, 1)
    await ctx.parallel(parallel, 2)
    assert await ctx.serial(serial, 3) is None
    assert heard == [1, 2, 3] and len(caplog.records) == 3


async def test_parallel_listeners_overlap():
    ctx, key, meeting, passed = Kernel().root, Parallel("p"), asyncio.Barrier(2), []

    async def meet(_):
        passed.append(await meeting.wait())

    ctx.on(key, meet)
    ctx.on(key, meet)
    await ctx.parallel(key, None)
    assert sorted(passed) == [0, 1]


async def test_serial_stops_at_the_first_answer_and_a_faulty_guard_denies():
    ctx, guard, asked = Kernel().root, Serial("guard", denial=str.upper), []
    ctx.on(guard, asked.append, order=5)
    ctx.on(guard, lambda value: "no" if 1 / value < 0 else None)
    assert await ctx.serial(guard, 1) is None
    assert await ctx.serial(guard, -1) == "no"
    assert "FAILED (ZERODIVISIONERROR" in await ctx.serial(guard, 0)
    assert asked == [1]


async def test_waterfall_wraps_and_may_short_circuit():
    ctx, key = Kernel().root, Waterfall("w")

    async def inner(value, next):
        return "cached" if value == "stop>" else f"[{await next(value + 'i')}]"

    async def outer(value, next):
        return f"({await next(value + '>')})"

    async def operation(value):
        return value.upper()

    ctx.on(key, inner)
    ctx.on(key, outer, order=-1)
    assert await ctx.waterfall(key, "x", operation) == "([X>I])"
    assert await ctx.waterfall(key, "stop", operation) == "(cached)"


async def test_the_nearest_scope_wins_and_siblings_see_nothing():
    root, things, ping, heard = Kernel().root, Registry("thing"), Emit("ping"), []
    left, right = root.scope(), root.scope()
    deep = left.scope()
    things.add(root, "x", "global")
    things.add(left, "x", "left")
    left.provide(A, "scoped")
    left.on(ping, heard.append)
    for name, ctx in {"root": root, "right": right, "deep": deep}.items():
        ctx.emit(ping, name)
    assert [things.get(c, "x").value for c in (root, right, deep)] == ["global", "global", "left"]
    assert things.visible(deep)["x"].value == "left"
    assert (heard, deep.find(A), right.find(A)) == (["deep"], "scoped", None)
    await left.close()
    assert things.get(deep, "x").value == "global" and len(things) == 1


@pytest.mark.parametrize("closing", ["plugin", "scope"])
async def test_a_registration_in_anothers_scope_ends_with_either(closing):
    kernel, things = Kernel(), Registry("thing")
    scope = kernel.root.scope()
    mount = kernel.root.plugin(plugin()(lambda ctx: things.add(ctx.within(scope), "x", 1)))
    await kernel.settle()
    assert things.get(scope, "x") and not things.get(kernel.root, "x")
    await (mount.dispose() if closing == "plugin" else scope.close())
    assert len(things) == 0


@pytest.mark.parametrize("seed", range(40))
async def test_under_random_changes_no_plugin_outlives_what_it_needs(seed):
    draw, kernel = random.Random(seed), Kernel()
    keys = [Service(str(n)) for n in range(6)]
    needs = [draw.sample(range(n), draw.randint(0, min(n, 2))) for n in range(6)]
    up, faults, mounts, changes = set(), [], {}, []

    async def dawdle():
        for _ in range(draw.randint(0, 4)):
            await asyncio.sleep(0)

    def member(n):
        async def leave():
            await dawdle()
            faults.extend(f"{n} outlived {need}" for need in needs[n] if need not in up)
            up.remove(n)

        @plugin(*(keys[need] for need in needs[n]))
        async def apply(ctx):
            faults.extend(f"{n} before {need}" for need in needs[n] if need not in up)
            up.add(n)
            ctx.effect(leave)
            ctx.provide(keys[n], n)
            await dawdle()

        return apply

    for _ in range(60):
        n = draw.randrange(6)
        if n not in mounts or mounts[n].state == "disposed":
            mounts[n] = kernel.root.plugin(member(n))
        else:
            changes.append(
                asyncio.create_task(draw.choice([mounts[n].dispose, mounts[n].reload])())
            )
        await dawdle()
    await asyncio.gather(*changes)
    await kernel.settle()
    for n, mount in mounts.items():
        ready = mount.state != "disposed" and up.issuperset(needs[n])
        assert (mount.state == "active") == (n in up) == ready
    await kernel.close()
    assert not faults and not up and not len(kernel.services)


async def test_a_guard_denies_while_it_is_away_but_not_once_it_is_removed():
    kernel, guard = Kernel(), Serial("guard", denial=str)
    needed = kernel.root.provide(A, 1)
    mount = kernel.root.plugin(plugin(A)(lambda ctx: ctx.on(guard, lambda _: None)), name="g")
    await kernel.settle()
    assert await kernel.root.serial(guard, 1) is None
    await needed.dispose()
    assert await kernel.root.serial(guard, 1) == "the guard g is pending"
    await mount.dispose()
    assert await kernel.root.serial(guard, 1) is None


async def test_slips_of_plugin_authors_are_caught():
    async def cancelled(_):
        raise asyncio.CancelledError

    kernel = Kernel()
    mount = kernel.root.plugin(plugin()(cancelled))
    await kernel.settle()
    assert mount.state == "failed"
    with pytest.raises(KernelError, match="plain function"):
        kernel.root.on(Emit("e"), cancelled)
    for inject in (A, ("a",)):
        with pytest.raises(KernelError, match="tuple of service keys"):
            kernel.root.plugin(SimpleNamespace(apply=print, inject=inject))
