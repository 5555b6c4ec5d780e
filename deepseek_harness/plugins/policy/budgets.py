"""Ends a turn that has used up its steps, tokens, cost or time. Children spend their root's."""

import asyncio
from dataclasses import dataclass
from weakref import WeakKeyDictionary, WeakSet

from ...core.agents import LOGGED, Agent, Logged
from ...core.events import Ending
from ...core.history import SPENDING, spending
from ...core.llm import LLM, Price
from ...core.steps import PRE_STEP, Step, reject
from ...core.stream import Usage
from ...core.tokens import estimate_header, estimate_messages
from ...kernel import Context, Next

inject = (LLM,)

GO_ON = "The session can be continued."


@dataclass
class Config:
    """Each is for one turn."""

    steps: int = 1000
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and value <= 0:
                raise ValueError(f"{name} must be greater than 0")


class Meter:
    def __init__(self) -> None:
        self.steps = self.tokens = 0
        self.cost = 0.0
        self.late = False
        self.spenders = WeakSet[Agent]()
        self.timer: asyncio.Task[None] | None = None


def apply(ctx: Context, config: Config) -> None:
    budgets = Budgets(ctx, config)
    ctx.on(PRE_STEP, budgets.admit, order=-300)
    ctx.on(LOGGED, budgets.observe)


class Budgets:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx = ctx
        self._limits = config
        self._meters = WeakKeyDictionary[Agent, Meter]()

    async def admit(self, step: Step, next: Next[Step, Step | Ending]) -> Step | Ending:
        meter, limits = self._meter(step.agent), self._limits
        if meter.steps >= limits.steps:
            return reject(f"The turn used its {limits.steps:,} steps. {GO_ON}", "maximum_steps")
        if limits.tokens and meter.tokens >= limits.tokens:
            return _exhausted(f"{limits.tokens:,} tokens")
        if limits.cost and not self._price(step.agent):
            problem = f"A cost budget is set, but {step.agent.route} has no price. Set its `price`."
            return reject(problem, "budget_exhausted")
        if limits.cost and meter.cost >= limits.cost:
            return _exhausted(f"cost of {limits.cost:g}")
        if meter.late:
            return _exhausted(f"{limits.seconds:g} seconds")
        meter.steps += 1
        meter.spenders.add(step.agent)
        return await next(step)

    def observe(self, logged: Logged) -> None:
        agent, event = logged
        if event.type in SPENDING:
            self._charge(agent, spending(event.data)[0])
        elif event.type == "turn/start" and not agent.parent:
            self._start(agent)
        elif event.type == "turn/end" and not agent.parent and (timer := self._meter(agent).timer):
            timer.cancel()

    def _meter(self, agent: Agent) -> Meter:
        root = agent.lineage[-1]
        return self._meters.get(root) or self._meters.setdefault(root, Meter())

    def _start(self, agent: Agent) -> None:
        meter = self._meters[agent] = Meter()
        meter.spenders.add(agent)

        async def expire(seconds: float) -> None:
            await asyncio.sleep(seconds)
            meter.late = True
            for spender in meter.spenders:
                spender.cancel(_exhausted(f"{seconds:g} seconds"))

        if self._limits.seconds:
            meter.timer = self._ctx.within(agent.ctx).spawn(expire(self._limits.seconds))

    def _charge(self, agent: Agent, usage: Usage) -> None:
        if self._limits.tokens or self._limits.cost:
            usage = usage if sum(usage) else _estimate(agent)
            meter, price = self._meter(agent), self._price(agent)
            meter.tokens += sum(usage)
            meter.cost += price.of(usage) if price else 0

    def _price(self, agent: Agent) -> Price | None:
        llm, header = self._ctx.get(LLM), agent.session.history.header
        route = header.route if header and agent.session.history.in_step else agent.route
        return (
            llm.model(agent.ctx, route).price if route in llm.routes(agent.ctx) and route else None
        )


def _exhausted(budget: str) -> Ending:
    return reject(f"The turn used its budget of {budget}. {GO_ON}", "budget_exhausted")


def _estimate(agent: Agent) -> Usage:
    """For a server that reports no usage, which must not switch the budget off."""
    history = agent.session.history
    header = estimate_header(history.header) if history.header else 0
    return Usage(input=header + estimate_messages(history.messages))
