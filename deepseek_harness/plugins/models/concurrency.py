"""Caps the requests that are under way on each route. The others wait their turn."""

import asyncio
from dataclasses import dataclass, field

from ...core.llm import STREAM, Exchange, Route
from ...kernel import Context, Next


@dataclass
class Config:
    limit: int | None = None
    """For each route that `routes` does not name."""
    routes: dict[str, int] = field(default_factory=dict[str, int])

    def __post_init__(self) -> None:
        self.limits = {Route.parse(route): limit for route, limit in self.routes.items()}
        if any(limit is not None and limit < 1 for limit in (self.limit, *self.limits.values())):
            raise ValueError("a limit must be at least 1")


def apply(ctx: Context, config: Config) -> None:
    slots: dict[Route, asyncio.Semaphore] = {}

    async def wait_for_a_slot(exchange: Exchange, next: Next[Exchange, None]) -> None:
        route = exchange.request.header.route
        if (limit := config.limits.get(route, config.limit)) is None:
            return await next(exchange)
        async with slots.setdefault(route, asyncio.Semaphore(limit)):
            return await next(exchange)

    ctx.on(STREAM, wait_for_a_slot, order=100)
