"""The standard loop: ask the model, run the calls that it makes, and repeat while any is owed."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from ...core.agents import LOOP, Agent, Turn
from ...core.approvals import APPROVALS
from ...core.errors import Failure
from ...core.events import Ending
from ...core.llm import LLM, Header, Route, check_not_cancelled
from ...core.messages import Message
from ...core.pipeline import run_calls
from ...core.prompt import PROMPT
from ...core.secrets import SECRETS
from ...core.steps import (
    LIVE,
    PRE_STEP,
    REQUEST,
    REQUEST_FAILED,
    STOPPING,
    Attempt,
    Live,
    Proposal,
    Step,
)
from ...core.stream import Assembler, Finish, Raw, StreamEvent
from ...core.tools import TOOLS, Toolset
from ...kernel import Context
from .blame import blame, fingerprints, prefix_of
from .chunks import ChunkLog

inject = (APPROVALS, LLM, PROMPT, SECRETS, TOOLS)

CUT_SHORT = Failure("max_tokens", "The reply reached the model's output limit, and is incomplete.")


def apply(ctx: Context) -> None:
    ctx.provide(LOOP, StepLoop(ctx).run_turn)


class StepLoop:
    def __init__(self, ctx: Context) -> None:
        self._approvals = ctx.get(APPROVALS)
        self._llm, self._prompt = ctx.get(LLM), ctx.get(PROMPT)
        self._secrets, self._tools = ctx.get(SECRETS), ctx.get(TOOLS)

    async def run_turn(self, turn: Turn) -> Ending:
        while True:
            tools = self._tools.snapshot(turn.agent.ctx)
            with ExitStack() as held:  # their plugins must not unload under the step
                for work in {entry.work for entry in tools.values()}:
                    held.enter_context(work)
                if ending := await self._step(turn.agent, tools, turn.claim()):
                    return ending

    async def _step(self, agent: Agent, tools: Toolset, messages: list[Message]) -> Ending | None:
        """Take one step. None means that another is owed."""
        session, system = agent.session, self._prompt.render(agent.ctx)
        step = Step(agent, session.history.step + 1, tuple(messages))
        admitted = await agent.ctx.waterfall(PRE_STEP, step, _admit)
        check_not_cancelled()
        if isinstance(admitted, Ending):
            return admitted
        session.start_step(admitted.messages)
        outcome = await self._ask(agent, system, tools)
        if isinstance(outcome, Failure):
            return Ending("error", outcome)
        if outcome.reason == "max-tokens":
            return Ending("max-tokens", CUT_SHORT)
        calls = list(session.history.open_calls.values())
        await run_calls(agent, tools, self._approvals, calls)
        session.end_step()
        if not (calls or agent.steered):
            await agent.ctx.parallel(STOPPING, agent)
        return None if calls or agent.steered else Ending("completed")

    async def _ask(self, agent: Agent, system: str, tools: Toolset) -> Finish | Failure:
        """Make requests until one succeeds, or no plugin wants another try."""
        failures = Counter[Route | None]()
        while True:
            await self._log_header(agent, system, tools)
            outcome = await self._request(agent)
            if isinstance(outcome, Finish):
                return outcome
            route = (header := agent.session.history.header) and header.route
            failures[route] += 1
            again = await agent.ctx.serial(REQUEST_FAILED, Attempt(agent, failures[route], outcome))
            check_not_cancelled()
            if not again:
                return outcome

    async def _log_header(self, agent: Agent, system: str, tools: Toolset) -> None:
        specs = tuple(entry.value.spec for entry in tools.values())
        proposed = Header(agent.chosen_route(), system, specs, agent.options)
        changers: list[str] = []
        header = await agent.ctx.waterfall(REQUEST, Proposal(agent, proposed), _accept, changers)
        check_not_cancelled()
        ctx, history, route = agent.ctx, agent.session.history, header.route
        model, culprits = self._llm.model(ctx, route), history.edited_by
        header = header._replace(options={**model.options, **header.options})
        if header != history.header:
            breaks = bool(history.header and prefix_of(history.header) != prefix_of(header))
            shape = route, prefix_of(header).options
            parts = {f"section {name}": part for name, part in self._prompt.sections(ctx).items()}
            parts |= {f"tool {name}": (each.owner, each.value.spec) for name, each in tools.items()}
            parts |= {f"change by {name}": (name, header) for name in changers}
            prints = fingerprints({**parts, "route": (self._llm.owner(ctx, route), shape)})
            culprits = culprits + blame(history.origin.get("parts"), prints) * breaks
            facts = {"protocol": model.protocol, "window": self._llm.window(ctx, route)}
            agent.session.append(
                "request/header", {"header": header.to_json(), **facts, "parts": prints}
            )
        if culprits:
            agent.session.append_in_step("request/break", {"plugins": sorted(set(culprits))})

    async def _request(self, agent: Agent) -> Finish | Failure:
        """Send what the log says, and log what comes back."""
        session, request = agent.session, agent.session.history.request()
        chunks = ChunkLog(session, self._secrets)

        def observe(events: Sequence[StreamEvent]) -> None:
            for event in events:
                if isinstance(event, Raw):
                    chunks.add(event.records)
            agent.ctx.emit(LIVE, Live(agent, [e for e in events if not isinstance(e, Raw)]))

        reply = agent.reply = Assembler()
        try:
            outcome = await self._llm.stream(agent.ctx, request, reply, observe)
        finally:
            agent.reply = None
            chunks.flush()
        usage = self._llm.spending(agent.ctx, request.header.route, reply.usage)
        if isinstance(outcome, Failure):
            outcome = outcome._replace(message=self._secrets.mask_error(outcome.message))
            session.append_in_step("assistant/attempt", {"error": outcome.to_json(), **usage})
            return outcome
        replay = {} if outcome.replay_state is None else {"replayState": outcome.replay_state}
        source = {"kind": "model", **request.header.route._asdict(), **replay}
        message = Message("assistant", reply.content(session.history.call_ids), source)
        session.append_in_step("assistant/message", {"message": message.to_json(), **usage})
        return outcome


async def _admit(step: Step) -> Step | Ending:
    return step


async def _accept(proposal: Proposal) -> Header:
    return proposal.header
