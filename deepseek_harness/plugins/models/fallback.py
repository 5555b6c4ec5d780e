"""When a route is down, tries the next one of an explicit list, for the rest of that turn."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from ...core.agents import OPENED, Agent
from ...core.llm import LLM, Header, Route
from ...core.steps import REQUEST, REQUEST_FAILED, Attempt, Proposal
from ...kernel import Context, Next, log

inject = (LLM,)


@dataclass
class Config:
    routes: tuple[str, ...]
    codes: tuple[str, ...] = (
        "provider_unreachable",
        "provider_timeout",
        "provider_error",
        "provider_rate_limit",
        "provider_quota",
        "provider_protocol",
    )

    def __post_init__(self) -> None:
        self.parsed = [*map(Route.parse, self.routes)]


def apply(ctx: Context, config: Config) -> None:
    tried = WeakKeyDictionary[Agent, tuple[int, list[Route]]]()  # the turn, and its routes so far

    def routes_of(agent: Agent) -> list[Route]:
        turn, routes = tried.get(agent, (0, []))
        return routes if turn == agent.session.history.turn else []

    async def divert(proposal: Proposal, next: Next[Proposal, Header]) -> Header:
        header, routes = await next(proposal), routes_of(proposal.agent)
        return header._replace(route=routes[-1]) if routes else header

    def fall_back(attempt: Attempt) -> bool | None:
        agent, header = attempt.agent, attempt.agent.session.history.header
        if attempt.failure.code not in config.codes or not header:
            return None
        routes = routes_of(agent) or [header.route]
        for route in (each for each in config.parsed if each not in routes):
            if route not in ctx.get(LLM).routes(agent.ctx):
                continue
            tried[agent] = agent.session.history.turn, [*routes, route]
            move = {"from": str(routes[-1]), "to": str(route), "error": attempt.failure.to_json()}
            agent.session.append_in_step("llm/fallback", move)
            return True
        return None

    def check_routes(agent: Agent) -> None:
        for route in config.parsed:
            if route not in ctx.get(LLM).routes(agent.ctx):
                log.warning("No plugin serves the fallback %s, so it will be passed over.", route)

    ctx.on(OPENED, check_routes)
    ctx.on(REQUEST, divert)
    ctx.on(REQUEST_FAILED, fall_back, order=200)  # once the retries are spent
