"""An agent is a session, an inbox and a scope. It runs one turn at a time through a loop."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple, Protocol

from ..kernel import Context, Emit, Parallel, Service, describe, report
from .errors import Failure, HarnessError, LlmError, StorageError
from .events import Ending, Event
from .history import Queue
from .llm import Llm, Route, no_route
from .messages import Content, Message, user_message
from .sessions import Session
from .stream import Assembler, Usage

ABORTED = Ending("aborted")


class TurnResult(NamedTuple):
    turn: int
    ending: Ending
    steps: int = 0
    text: str = ""
    """Of the turn's last assistant message."""
    usage: Usage = Usage()
    cost: float = 0


class Receipt(NamedTuple):
    """Input that is safely on disk."""

    message_id: str
    result: Awaitable[TurnResult]
    """Of the turn that takes it."""


class Turn:
    """What a loop is given."""

    def __init__(self, agent: "Agent") -> None:
        self.agent = agent
        self.input_ids: list[str] = []
        self._unread = [*self._take("next-step"), *self._take("next-turn", 1)]

    def claim(self) -> list[Message]:
        """The input for the next step."""
        messages, self._unread = [*self._unread, *self._take("next-step")], []
        return messages

    def _take(self, queue: Queue, count: int | None = None) -> list[Message]:
        messages = self.agent.session.dequeue(queue, count)
        self.input_ids += (message.id for message in messages)
        return messages


Loop = Callable[[Turn], Awaitable[Ending]]
"""Runs the steps of one turn. The agent opens the turn, and closes what the loop leaves open."""


class Agent:
    def __init__(
        self, ctx: Context, session: Session, workspace: str, llm: Llm, loop: Loop
    ) -> None:
        self.ctx = ctx
        """The agent's scope. `ctx.within(agent.ctx)` registers for this agent alone."""
        self.session = session
        self.workspace = workspace
        self.parent: Agent | None = None
        """A child has no more rights or budget than its parent, whose person answers for it."""
        self.route: Route | None = None
        self.reply: Assembler | None = None
        """The reply that is streaming now."""
        self.between_turns = asyncio.Lock()
        """Hold it to change the history from outside a turn. Turns wait meanwhile."""
        self._llm = llm
        self._loop = loop
        self._waiting: dict[str, asyncio.Future[TurnResult]] = {}
        self._steers: set[str] = set()
        self._driver: asyncio.Task[None] | None = None
        self._steps: asyncio.Task[Ending] | None = None
        self._cancelled: Ending | None = None
        self.closing = False
        session.publish = lambda event: ctx.emit(LOGGED, Logged(self, event))

    @property
    def running(self) -> bool:
        return self._driver is not None

    @property
    def options(self) -> Mapping[str, Any]:
        """This session's own request options, such as `thinking` and `effort`."""
        return self.session.history.latest.get("agent/options", {})

    def set_options(self, **changes: Any) -> None:
        """None takes an option back."""
        options = {k: v for k, v in {**self.options, **changes}.items() if v is not None}
        if options != self.options:
            self.session.append("agent/options", options)

    @property
    def lineage(self) -> list["Agent"]:
        """This agent, its parent, and so on."""
        return [self, *(self.parent.lineage if self.parent else ())]

    @property
    def steered(self) -> bool:
        """Whether steering waits, which is owed a step."""
        return any(m.id in self._steers for m in self.session.history.inbox["next-step"])

    @property
    def result_limit(self) -> int:
        """The most bytes in one tool result: about a seventh of the window, and at most 64,000."""
        header = self.session.history.header
        window = self._llm.window(self.ctx, header.route if header else self.chosen_route())
        return max(min(window // 2, 64_000), 2000)

    def chosen_route(self) -> Route:
        if self.route is None:
            raise no_route("No model is chosen.")
        return self.route

    async def followup(self, content: Content | Message) -> Receipt:
        """Queue input for a turn of its own, and wake the agent."""
        return await self._send("next-turn", content)

    async def steer(self, content: Content | Message) -> Receipt:
        """Queue input for the next step, and wake the agent."""
        return await self._send("next-step", content)

    async def inject(self, content: Content | Message) -> None:
        """Queue input for the next step, whenever something else brings one about."""
        self._enqueue("next-step", content)
        await self.session.sync()

    def cancel(self, ending: Ending = ABORTED) -> None:
        """End the present turn. Follow-ups still run; steering waits for the next turn."""
        if self._steps or (self._driver and self._has_work()):
            if self._steps and not self._cancelled:
                self._steps.cancel()
            self._cancelled = self._cancelled or ending

    async def idle(self) -> None:
        while self._driver:
            await asyncio.wait([self._driver])

    async def close(self) -> None:
        """Cancel the turn and end the scope. Queued input stays in the log."""
        self.closing = True
        self.cancel()
        await self.idle()
        await self.ctx.close()

    async def _send(self, queue: Queue, content: Content | Message) -> Receipt:
        self._llm.model(self.ctx, self.chosen_route())  # fail before anything is logged
        message_id = self._enqueue(queue, content)
        result = self._waiting[message_id] = asyncio.get_running_loop().create_future()
        if queue == "next-step":
            self._steers.add(message_id)
        if self._driver is None:
            self._driver = asyncio.create_task(self._drive())
            self.ctx.emit(STATUS, self)
        await self.session.sync()
        return Receipt(message_id, result)

    def _enqueue(self, queue: Queue, content: Content | Message) -> str:
        if self.closing:
            raise HarnessError(f"The agent of session {self.session.id} has closed.")
        message = content if isinstance(content, Message) else user_message(content)
        self.session.enqueue(queue, [message])
        return message.id

    def _has_work(self) -> bool:
        return not self.closing and (bool(self.session.history.inbox["next-turn"]) or self.steered)

    async def _drive(self) -> None:
        leftover = ABORTED
        try:
            while self._has_work():
                async with self.between_turns:
                    await self._run_turn()
        except StorageError as error:
            leftover = Ending("error", Failure("storage_failed", str(error)))
        finally:
            self._driver = self._cancelled = None
            self._settle(list(self._waiting), TurnResult(self.session.history.turn, leftover))
            self.ctx.emit(STATUS, self)

    async def _run_turn(self) -> None:
        session, history = self.session, self.session.history
        await session.recover()
        session.append("turn/start", {"turn": history.turn + 1})
        turn = Turn(self)
        ending = await self._run_steps(turn)
        self._steers.difference_update(turn.input_ids)
        if ending.kind in ("aborted", "blocked"):  # or waiting steering would start it again
            self._steers.clear()
        await self.ctx.parallel(ENDING, self)
        ending = await session.end_turn(ending)
        result = TurnResult(
            history.turn, ending, history.step, history.answer, history.usage, history.cost
        )
        self._settle(turn.input_ids, result)

    async def _run_steps(self, turn: Turn) -> Ending:
        """Run the loop in a task of its own, so that a cancel never cuts the closing short."""

        async def run() -> Ending:
            try:
                return await self._loop(turn)
            except LlmError as error:
                return Ending("error", error.failure)
            except StorageError as error:
                return Ending("error", Failure("storage_failed", str(error)))
            except HarnessError as error:
                return Ending("error", Failure("turn_failed", str(error)))
            except Exception as error:
                report("A plugin failed during a turn", error)
                return Ending("error", Failure("plugin_bug", f"A plugin failed: {describe(error)}"))

        steps = self._steps = asyncio.create_task(run())
        if self._cancelled:
            steps.cancel()
        await asyncio.wait([steps])
        cancelled, self._steps, self._cancelled = self._cancelled, None, None
        return cancelled or (ABORTED if steps.cancelled() else steps.result())

    def _settle(self, message_ids: list[str], result: TurnResult) -> None:
        for message_id in message_ids:
            if (future := self._waiting.pop(message_id, None)) and not future.done():
                future.set_result(result)


class Agents(Protocol):
    """What every front end drives."""

    def default_route(self) -> Route:
        """The route that the settings choose. Raises LlmError if they choose none."""
        ...

    async def open(
        self,
        workspace: str,
        *,
        session_id: str | None = None,
        route: Route | None = None,
        parent: Agent | None = None,
    ) -> Agent:
        """The agent of this session, which is resumed if it is stored and created if not."""
        ...


class Logged(NamedTuple):
    agent: Agent
    event: Event


AGENTS = Service[Agents]("agents")
LOOP = Service[Loop]("loop")

OPENED = Emit[Agent]("agent/opened")
STATUS = Emit[Agent]("agent/status")
"""The agent began running, or became idle."""
ENDING = Parallel[Agent]("agent/turn-ending")
"""The turn's work has stopped, for whatever reason, and its end is about to be logged."""
LOGGED = Emit[Logged]("session/event")
