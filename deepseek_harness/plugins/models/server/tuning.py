"""Fits requests to what one route's server can take, and mends what it says it cannot."""

import asyncio
from dataclasses import replace

from ....core.agents import Agent
from ....core.events import Ending
from ....core.history import edit
from ....core.llm import Header, Llm, Route
from ....core.messages import Image, Message, Text
from ....core.steps import Attempt, Proposal, Step
from ....core.tokens import context_tokens
from ....kernel import Next, log
from .config import DEEPSEEK_PROVIDERS
from .connection import Connection
from .failures import IMAGE_REFUSED, OUTPUT_LIMIT, STALE_SIGNATURE
from .known import known

_MIN_OUTPUT, _USUAL_OUTPUT = 256, 32_000
_DISCOVERIES = 3


class Tuner:
    def __init__(self, name: str, llm: Llm, route: Route, connection: Connection) -> None:
        self._name, self._llm, self._route, self._connection = name, llm, route, connection
        config = self._config = connection.config
        self._facts = known(route.model)
        settled = config.context_window or (
            config.provider in DEEPSEEK_PROVIDERS and self._facts.window
        )
        self._discoveries = 0 if settled or not config.discover else _DISCOVERIES
        self._discovering = asyncio.Lock()
        self._publish()

    async def before_step(self, step: Step, next: Next[Step, Step | Ending]) -> Step | Ending:
        await self._discover(step.agent.route)
        return await next(step)

    async def learn_first(self, proposal: Proposal, next: Next[Proposal, Header]) -> Header:
        header = await next(proposal)
        await self._discover(header.route if header.route != proposal.agent.route else None)
        return header

    async def fit(self, proposal: Proposal, next: Next[Proposal, Header]) -> Header:
        header, config = await next(proposal), self._config
        if header.route != self._route:
            return header
        options = {**config.options, **header.options}
        if self._facts.images if config.images is None else config.images:
            options["images"] = True
        if config.protocol == "anthropic":  # it has no default of its own
            window = self._llm.window(proposal.agent.ctx, self._route)
            options.setdefault("max_tokens", min(_USUAL_OUTPUT, window // 6))
        for name in options.keys() & {"max_tokens", "max_completion_tokens"}:
            options[name] = self._clamped(options[name], proposal.agent, header)
        return header._replace(options=options)

    def after_failure(self, attempt: Attempt) -> bool | None:
        session, code = attempt.agent.session, attempt.failure.code
        if not (header := session.history.header) or header.route != self._route:
            return None
        if code == OUTPUT_LIMIT:
            asked = header.options.get("max_tokens") or header.options.get("max_completion_tokens")
            if type(asked) is not int or asked <= _MIN_OUTPUT:
                return None
            self._facts = self._facts._replace(max_output=asked // 2)
            return True
        # Otherwise the same history would be refused for ever.
        mend = {STALE_SIGNATURE: _unsigned, IMAGE_REFUSED: _without_images}.get(code)
        edits = [
            edit([old], [new]) for old in session.history.messages if mend and (new := mend(old))
        ]
        if edits:
            log.warning("%s It is left out from now on.", attempt.failure.message)
            session.append(
                "history/repaired", {"plugin": self._name, "cause": code, "edits": edits}
            )
        return bool(edits) or None

    def _clamped(self, asked: int, agent: Agent, header: Header) -> int:
        """By halves, so that the logged header changes seldom."""
        window = self._llm.window(agent.ctx, self._route)
        room = 0.98 * window - context_tokens(agent.session.history, header)
        limit = min(asked, self._facts.max_output or asked)
        while limit > room and limit > _MIN_OUTPUT:
            limit = max(limit // 2, _MIN_OUTPUT)
        return limit

    async def _discover(self, route: Route | None) -> None:
        if route != self._route or not self._discoveries:
            return
        from .discovery import discover

        async with self._discovering:
            if self._discoveries:
                facts, again = await discover(self._connection, self._route.model)
                self._facts, self._discoveries = (
                    facts.over(self._facts),
                    (self._discoveries - 1) * again,
                )
                self._publish()

    def _publish(self) -> None:
        if self._facts.window:
            self._llm.discover_window(self._route, self._facts.window)


def _unsigned(message: Message) -> Message | None:
    source = {name: value for name, value in message.source.items() if name != "replayState"}
    return replace(message, source=source) if source != message.source else None


def _without_images(message: Message) -> Message | None:
    note = Text("[An image was here, which the server refused.]")
    content = tuple(note if isinstance(block, Image) else block for block in message.content)
    return replace(message, content=content) if content != message.content else None
