"""Shares one worker among the agents of a workspace and mode. It stops with the last of them."""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from ...core.agents import Agent
from ...core.permissions import MODES, NO_RIGHTS, PERMISSIONS, Mode, Rights
from ...core.world import SPARE_WORKERS, Place, WorldError
from ...kernel import Context, Effect, log
from ...schema import Json, shape_of
from ...worker.launch import Launched
from .link import Link

MACOS = sys.platform == "darwin"

Planner = Callable[[str, Mode, Rights], Json | None]


class Worker(NamedTuple):
    link: Link
    place: Place


async def _is_good(worker: Worker) -> bool:
    """Without namespaces a worker's rules go stale, and it has no background process to lose."""
    if worker.link.alive and worker.link.idle and "guards" in worker.place.lacks:
        with suppress(WorldError):
            return not (await worker.link.call("", "is_stale", {}))[0] or not worker.link.idle
    return worker.link.alive


class _Station:
    def __init__(self) -> None:
        self.agents: dict[Agent, Effect] = {}
        self.starting = asyncio.Lock()
        self.worker: Worker | None = None


class Pool:
    def __init__(self, ctx: Context, planner: Planner) -> None:
        self.mode = ctx.get(PERMISSIONS).mode
        self._ctx = ctx
        self._planner = planner
        self._stations: dict[tuple[str, Mode], _Station] = {}
        self._namespaces_fail = False

    async def reach(self, agent: Agent, mode: Mode | None = None) -> Worker:
        """The lasting worker for the agent's mode, or for `mode`. A lost one is replaced."""
        key = agent.workspace, mode or self.mode(agent)
        station = self._stations.get(key) or _Station()
        if agent not in station.agents:
            station.agents[agent] = self._ctx.within(agent.ctx).effect(
                partial(self._leave, agent, key)
            )
            self._stations[key] = station
        worker = station.worker
        if worker and worker.link.alive and "guards" not in worker.place.lacks:
            return worker
        async with station.starting:
            if not (station.worker and await _is_good(station.worker)):
                if station.worker:
                    await station.worker.link.close()
                station.worker = await self._start(*key, NO_RIGHTS)
            return station.worker

    async def warm(self, workspace: str) -> None:
        """Returns as soon as a worker has been asked to confine itself."""
        key: tuple[str, Mode] = workspace, self._ctx.get(PERMISSIONS).default
        asked = asyncio.Event()
        station = self._stations.setdefault(key, _Station())

        async def start() -> None:
            try:
                async with station.starting:
                    with suppress(WorldError):  # an agent will meet it again, and report it
                        station.worker = station.worker or await self._start(
                            *key, NO_RIGHTS, asked.set
                        )
            finally:
                asked.set()

        self._ctx.effect(lambda: station.worker and station.worker.link.close())
        self._ctx.spawn(start())
        await asked.wait()

    @asynccontextmanager
    async def once(self, workspace: str, mode: Mode, rights: Rights) -> AsyncGenerator[Worker]:
        """A worker for one operation, so that neither its rights nor its processes outlast it."""
        worker = await self._start(workspace, mode, rights)
        try:
            yield worker
        finally:
            await worker.link.close()

    async def follow_modes(self, changed: Agent) -> None:
        """End what agents started under a mode that they no longer have. Children change too."""
        for (_, mode), station in list(self._stations.items()):
            for agent, membership in list(station.agents.items()):
                if MODES.index(self.mode(agent)) < MODES.index(mode):
                    await membership.dispose()

    async def _start(
        self, workspace: str, mode: Mode, rights: Rights, asking: Callable[[], None] | None = None
    ) -> Worker:
        plan = self._planner(workspace, mode, rights)
        if plan and self._namespaces_fail:
            plan["namespaces"] = False
        link = Link(self._launch(plan, workspace))
        try:
            await link.connect()
            if asking:
                asking()
            place, _ = await link.call("", "open", {"workspace": workspace, "plan": plan})
            return Worker(link, shape_of(Place).check(place, "")._replace(mode=mode))
        except BaseException as error:
            await link.close()
            if not (isinstance(error, WorldError) and error.code == "no_namespaces"):
                raise
            log.debug("%s", error)
        self._namespaces_fail = True
        return await self._start(workspace, mode, rights)

    def _launch(self, plan: Json | None, workspace: str) -> Launched:
        spares = self._ctx.find(SPARE_WORKERS)
        try:
            if plan and MACOS:
                from . import seatbelt

                if os.path.exists(seatbelt.PROGRAM):
                    plan["wrapped"] = True
                    return Launched(wrapper=seatbelt.wrapper(plan, workspace))
            return spares.pop() if spares else Launched()
        except OSError as error:
            raise WorldError("lost", f"The worker process cannot start: {error}") from error

    async def _leave(self, agent: Agent, key: tuple[str, Mode]) -> None:
        station = self._stations[key]
        del station.agents[agent]
        if not station.agents:
            del self._stations[key]
        async with station.starting:
            if station.worker and station.agents:
                with suppress(WorldError):
                    await station.worker.link.call(agent.session.id, "release", {})
            elif station.worker:
                await station.worker.link.close()
