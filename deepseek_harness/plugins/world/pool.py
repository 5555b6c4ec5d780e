"""Shares one worker among the agents of a workspace. It stops with the last of them."""

import asyncio
from contextlib import suppress
from functools import partial

from ...core.agents import Agent
from ...core.world import SPARE_WORKERS, Place, WorldError
from ...kernel import Context
from ...schema import shape_of
from ...worker.launch import Launched
from .link import Link


class _Station:
    def __init__(self) -> None:
        self.agents: set[Agent] = set()
        self.starting = asyncio.Lock()
        self.link: Link | None = None
        self.place: Place | None = None


class Pool:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._stations: dict[str, _Station] = {}

    async def reach(self, agent: Agent) -> tuple[Link, Place]:
        station = self._stations.get(agent.workspace) or _Station()
        if agent not in station.agents:
            self._ctx.within(agent.ctx).effect(partial(self._leave, agent, agent.workspace))
            station.agents.add(agent)
            self._stations[agent.workspace] = station
        async with station.starting:
            if not (station.link and station.link.alive and station.place):
                if station.link:
                    await station.link.close()
                station.place, station.link = None, Link(self._launch())
                await station.link.connect()
                place, _ = await station.link.call("", "open", {"workspace": agent.workspace})
                station.place = shape_of(Place).check(place, "")
            assert station.place
            return station.link, station.place

    def _launch(self) -> Launched:
        spares = self._ctx.find(SPARE_WORKERS)
        try:
            return spares.pop() if spares else Launched()
        except OSError as error:
            raise WorldError("lost", f"The worker process cannot start: {error}") from error

    async def _leave(self, agent: Agent, workspace: str) -> None:
        station = self._stations[workspace]
        station.agents.remove(agent)
        if not station.agents:
            del self._stations[workspace]
        if station.link and station.agents:
            with suppress(WorldError):
                await station.link.call(agent.session.id, "release", {})
        elif station.link:
            await station.link.close()
