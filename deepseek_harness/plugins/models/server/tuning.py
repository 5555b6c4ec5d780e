"""Fits requests to what one route's server can take, and mends what it says it cannot."""

import asyncio
import re
from dataclasses import replace

from ....core.agents import Agent
from ....core.errors import Failure
from ....core.events import Ending
from ....core.history import edit
from ....core.llm import LIMIT_FIELDS, OVERFLOW, Header, Llm, Route, output_limit
from ....core.messages import Image, Message, Text
from ....core.steps import Attempt, Proposal, Step
from ....core.tokens import context_tokens
from ....kernel import Next, log
from .config import DEEPSEEK_PROVIDERS
from .connection import Connection
from .encoding import DEFAULT_MAX_TOKENS
from .failures import OUTPUT_LIMIT, STALE_SIGNATURE

_MIN_OUTPUT = 256
_DISCOVERIES = 3
_FIELDS = {"effort": "effort|output_config", "thinking": "think|chat_template_kwargs|effort"}
_UNKNOWN = r"unrecogni|unknown|unexpected|unsupported|not (support|permitted|allowed)|invalid"


class Tuner:
    def __init__(self, name: str, llm: Llm, route: Route, connection: Connection) -> None:
        self._name, self._llm, self._route, self._connection = name, llm, route, connection
        config = self._config = connection.config
        settled = config.context_window or (
            config.provider in DEEPSEEK_PROVIDERS and self._connection.facts.window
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
        if self._connection.facts.images if config.images is None else config.images:
            options["images"] = True
        if config.protocol == "anthropic":  # it has no default of its own
            window = self._llm.window(proposal.agent.ctx, self._route)
            options.setdefault("max_tokens", min(DEFAULT_MAX_TOKENS, window // 6))
        for name in options.keys() & LIMIT_FIELDS:
            options[name] = self._clamped(options[name], proposal.agent, header)
        return header._replace(options=options)

    def after_failure(self, attempt: Attempt) -> bool | None:
        if not (header := attempt.agent.session.history.header) or header.route != self._route:
            return None
        return (
            self._lower_limit(attempt, header)
            or _drop_options(attempt)
            or self._repair_history(attempt, header)
            or None
        )

    def _lower_limit(self, attempt: Attempt, header: Header) -> bool:
        failure = attempt.failure
        asked = output_limit(header.options)
        if asked is None or asked <= _MIN_OUTPUT:
            return False
        if failure.code == OUTPUT_LIMIT:
            self._connection.facts = self._connection.facts._replace(max_output=asked // 2)
            return True
        if failure.code == OVERFLOW and failure.window:  # most servers count the limit in
            self._llm.learn_window(self._route, failure.window)
            return self._clamped(asked, attempt.agent, header) < asked
        return False

    def _repair_history(self, attempt: Attempt, header: Header) -> bool:
        """Otherwise the same history would be refused for ever."""
        session, failure = attempt.agent.session, attempt.failure
        if failure.code == STALE_SIGNATURE:
            cause, mend = failure.code, _unsigned
        elif header.options.get("images") and _blames_images(failure):
            cause, mend = "image_refused", _without_images
        else:
            return False
        if edits := [edit([old], [new]) for old in session.history.messages if (new := mend(old))]:
            what = "Images" if mend is _without_images else "Signatures"
            log.warning("%s %s so far are left out from now on.", failure.message, what)
            repair = {"plugin": self._name, "cause": cause, "edits": edits}
            session.append("history/repaired", repair)
        return bool(edits)

    def _clamped(self, asked: int, agent: Agent, header: Header) -> int:
        """By halves, so that the logged header changes seldom."""
        window = self._llm.window(agent.ctx, self._route)
        room = 0.98 * window - context_tokens(agent.session.history, header)
        limit = min(asked, self._connection.facts.max_output or asked)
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
                self._connection.facts = facts.over(self._connection.facts)
                self._discoveries = self._discoveries - 1 if again else 0
                self._publish()

    def _publish(self) -> None:
        if self._connection.facts.window:
            self._llm.discover_window(self._route, self._connection.facts.window)


def _drop_options(attempt: Attempt) -> bool:
    """Some servers refuse the fields that they do not know."""
    agent, said = attempt.agent, attempt.failure.message
    if attempt.failure.status not in (400, 422) or not re.search(_UNKNOWN, said, re.IGNORECASE):
        return False
    named = [o for o, fields in _FIELDS.items() if o in agent.options and re.search(fields, said)]
    if named:
        log.warning("%s The session goes on without --%s.", said, named[0])
        agent.set_options(**{named[0]: None})
    return bool(named)


def _blames_images(failure: Failure) -> bool:
    named = re.search(r"(?<![\w/-])(images?|image_url|multimodal)(?![\w-])", failure.message, re.I)
    return failure.status == 413 or bool(named and failure.status in (None, 400, 415, 422, 500))


def _unsigned(message: Message) -> Message | None:
    source = {name: value for name, value in message.source.items() if name != "replayState"}
    return replace(message, source=source) if source != message.source else None


def _without_images(message: Message) -> Message | None:
    note = Text("[An image was here, which the server refused.]")
    content = tuple(note if isinstance(block, Image) else block for block in message.content)
    return replace(message, content=content) if content != message.content else None
