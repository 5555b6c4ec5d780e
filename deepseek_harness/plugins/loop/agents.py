"""Provides `agents`: opens sessions as live agents, and closes them all before anything unloads."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass

from ...core.agents import AGENTS, LOOP, OPENED, Agent
from ...core.errors import ConfigError, LlmError
from ...core.llm import LLM, Route, no_route
from ...core.secrets import SECRETS
from ...core.sessions import SESSIONS, Journal, Session, new_session_id
from ...kernel import CLOSING, Context

inject = (LLM, LOOP, SECRETS, SESSIONS)


@dataclass
class Config:
    """Chooses the default route. With only one route registered, neither is needed."""

    provider: str | None = None
    model: str | None = None


def apply(ctx: Context, config: Config) -> None:
    agents = LiveAgents(ctx, config)
    ctx.provide(AGENTS, agents)
    ctx.on(CLOSING, agents.close_all)


class LiveAgents:
    def __init__(self, ctx: Context, config: Config) -> None:
        self._ctx = ctx
        self._config = config
        self._live: dict[str, Agent] = {}

    def default_route(self) -> Route:
        provider, model = self._config.provider, self._config.model
        known = self._ctx.get(LLM).routes(self._ctx)
        fitting = [r for r in known if provider in (None, r.provider) and model in (None, r.model)]
        if len(fitting) == 1:
            return fitting[0]
        if not known:
            raise no_route(
                "No model is set up. Set DEEPSEEK_API_KEY to use DeepSeek. For a server of your "
                "own, run `dshpy setup`, or give --llm-base-url URL."
            )
        wanted = f"No plugin serves the route {provider or '*'}/{model or '*'}."
        choices = f"Choose with --llm-provider and --llm-model among: {', '.join(map(str, known))}."
        raise no_route(f"{'Several routes fit.' if fitting else wanted} {choices}")

    async def open(
        self,
        workspace: str,
        *,
        session_id: str | None = None,
        route: Route | None = None,
        parent: Agent | None = None,
    ) -> Agent:
        if route:
            self._ctx.get(LLM).model(self._ctx, route)  # fail before anything is logged
        session_id = session_id or new_session_id()
        while (agent := self._live.get(session_id)) and agent.closing:
            await agent.close()
        if not agent:
            agent = await self._load(session_id, os.path.realpath(workspace), parent)
        agent.route = route or agent.route
        return agent

    async def close_all(self, _: None = None) -> None:
        await asyncio.gather(*(agent.close() for agent in self._live.values()))

    async def _load(self, session_id: str, workspace: str, parent: Agent | None) -> Agent:
        journal = self._ctx.get(SESSIONS).open(session_id, workspace)
        ctx = self._ctx.scope()
        ctx.effect(lambda: self._live.pop(session_id, None))  # last, when the lock has gone
        ctx.effect(journal.close)
        try:
            session = Session(journal, ctx.get(SECRETS))
            workspace = _folder_of(journal, workspace)
            agent = self._live[session_id] = Agent(
                ctx, session, workspace, ctx.get(LLM), ctx.get(LOOP)
            )
            agent.parent = parent
            # Newer than the scope, so that on unloading the turn ends before the scope does.
            ctx.effect(self._ctx.effect(agent.close).release)
            with suppress(LlmError):
                agent.route = self.default_route()
            ctx.emit(OPENED, agent)
            await session.recover()
        except BaseException:
            await ctx.close()
            raise
        return agent


def _folder_of(journal: Journal, asked: str) -> str:
    """A session goes on where it began. In any other folder it could change the wrong files."""
    if journal.workspace == asked or os.path.isdir(journal.workspace):
        return journal.workspace
    problem = (
        f"works in {journal.workspace}, which is missing"
        if journal.workspace
        else "has lost the name of its folder, and did not begin in this one"
    )
    copy = f"dshpy sessions export {journal.id} --json | dshpy sessions import - --here --as NEW"
    raise ConfigError(f"Session {journal.id} {problem}. To go on in a folder, run there: {copy}")
