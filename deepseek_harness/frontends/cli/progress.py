"""Shows a turn on stderr as it happens."""

import asyncio
import itertools
import shlex
import sys
import time
from contextlib import suppress

from ...core.agents import LOGGED, Agent, Logged, TurnResult
from ...core.approvals import ASK, Answer, Question
from ...core.events import Event
from ...core.messages import Message, Reasoning, Text, ToolCall, parse_arguments
from ...core.secrets import SECRETS
from ...core.steps import LIVE, Live
from ...core.stream import BlockStart, Delta, Usage
from ...core.world import Place
from ...kernel import Context
from .asking import ask, can_ask
from .screen import DIM, RED, YELLOW, Screen, fit

_FRAME_SECONDS = 0.1
_SUBJECTS = ("command", "pattern", "file_path", "path")


class Progress:
    def __init__(self, ctx: Context, agent: Agent, place: Place | None) -> None:
        self._agent = agent
        self._mode = [place.mode] if place else []
        self._unshown: list[Event] = []
        self._asking = False
        self._rules: list[str] = []  # that would answer the last question
        self._screen = Screen(sys.stderr)
        self._secrets = ctx.get(SECRETS)
        self._began = time.monotonic()
        self._running: dict[str, tuple[str, int]] = {}  # a call's title and start
        self._activity, self._tail = "waiting for the model", ""
        self._animation: asyncio.Task[None] | None = None
        ctx.on(LOGGED, self._queue)
        if place and place.gaps:
            layers = ", ".join(place.layers) or "none"
            self._screen.line(f"Sandbox: {layers}. {' '.join(place.gaps)}", YELLOW)
        if can_ask():
            ctx.on(ASK, self._ask)
        if self._screen.live:
            ctx.on(LIVE, self._on_stream)
            self._animation = ctx.spawn(self._animate())

    def stop(self) -> None:
        self._catch_up()
        if self._animation:
            self._animation.cancel()
        self._screen.status("")

    def summarise(self, result: TurnResult) -> None:
        counts = spent(result.steps, result.usage, result.cost, time.monotonic() - self._began)
        parts = *counts, *self._mode, f"session {self._agent.session.id}"
        self._screen.line(" · ".join(parts), DIM)

    def _queue(self, logged: Logged) -> None:
        """Drawing can wait until the agent has sent its next request, or started its next tool."""
        if not self._unshown:
            asyncio.get_running_loop().call_soon(self._catch_up)
        self._unshown.append(logged.event)

    def _catch_up(self) -> None:
        events, self._unshown = self._unshown, []
        for event in events:
            self._show(event)

    def _show(self, event: Event) -> None:
        data = event.data
        if event.type == "step/start":
            self._activity, self._tail = "waiting for the model", ""
        elif event.type == "assistant/message":
            message = Message.from_json(data["message"], "assistant")
            if message.calls and message.text.strip():  # the last message is the answer
                self._screen.line(message.text.strip())
        elif event.type == "tool/call":
            self._running[data["callId"]] = title_of(data["name"], data["arguments"]), event.time
        elif event.type == "tool/result":
            self._show_result(event)
        else:
            self._show_notice(event)

    def _show_notice(self, event: Event) -> None:
        data = event.data
        if event.type == "compaction/request":
            self._activity, self._tail = "summarising", ""
        elif event.type in ("compaction/pruned", "compaction/summary"):
            how = "Pruned the context" if event.type.endswith("pruned") else "Summarised"
            sizes = f"about {data['tokensBefore']:,} tokens to {data['tokensAfter']:,}"
            self._screen.line(f"{how}: from {sizes}.", DIM)
            self._activity = "waiting for the model"
        elif event.type == "approval/asked":
            self._rules = data["rules"]
        elif event.type == "approval/decided" and data["outcome"] == "unavailable" and self._rules:
            flags = " ".join(f"--allow {shlex.quote(rule)}" for rule in self._rules)
            self._screen.line(f"To allow the next call in advance: {flags}", YELLOW)
        elif event.type == "llm/fallback":
            self._screen.line(f"{data['error']['message']} Falling back to {data['to']}.", YELLOW)
        elif event.type == "llm/retry":
            plan = f"Retry {data['retry']} of {data['retries']} in {data['delayMs'] / 1000:.1f} s."
            self._screen.line(f"{data['error']['message']} {plan}", YELLOW)
            self._activity, self._tail = "waiting to try again", ""

    async def _ask(self, question: Question) -> Answer | None:
        self._catch_up()
        self._asking = True
        try:
            return await ask(self._screen, question)
        finally:
            self._asking = False

    def _show_result(self, event: Event) -> None:
        result = Message.from_json(event.data["message"], "tool")
        title, began = self._running.pop(result.call_id, ("an earlier call", event.time))
        took = f" ({(event.time - began) / 1000:.1f} s)" * (event.time - began >= 1000)
        width = self._screen.columns - 4
        mark, style = ("✗", RED) if result.is_error else ("✓", DIM)
        self._screen.line(f"{mark} {fit(title, width - len(took))}{took}", style)
        if result.is_error:
            lines = result.text.strip().split("\n")
            cause = lines[-1] if lines[-1].startswith("[") else lines[0]
            self._screen.line(f"  {fit(cause[:1000], width)}", DIM)

    def _on_stream(self, live: Live) -> None:
        for event in live.events:
            match event:
                case BlockStart(_, Reasoning()):
                    self._activity, self._tail = "thinking", ""
                case BlockStart(_, Text()):
                    self._activity, self._tail = "writing", ""
                case BlockStart(_, ToolCall(_, name)):
                    self._activity, self._tail = f"preparing {name}", ""
                case Delta(_, text):
                    self._tail = self._secrets.mask(self._tail + text)[-500:]
                case _:
                    pass

    async def _animate(self) -> None:
        for spinner in itertools.cycle("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"):
            calls = ", ".join(title for title, _ in self._running.values())
            lead = f"{spinner} {time.monotonic() - self._began:.0f} s · {calls or self._activity}"
            room = self._screen.columns - len(lead) - 4
            tail = fit(self._tail, room, keep_end=True) if room > 0 and not calls else ""
            if not self._asking:
                self._screen.status(f"{lead}: {tail}" if tail else lead)
            await asyncio.sleep(_FRAME_SECONDS)


def spent(steps: int, usage: Usage, cost: float, seconds: float) -> list[str]:
    sent = usage.input + usage.cached
    cached = f"{usage.cached:,} cached ({usage.cached / sent if sent else 0:.0%})"
    tokens = (
        f"{sent:,} tokens in, {cached}, {usage.output:,} out" if sum(usage) else "no token counts"
    )
    price = [f"cost {cost:.4f}"] * bool(cost)
    return [f"{steps} step{'s' * (steps != 1)}", tokens, *price, f"{seconds:.1f} s"]


def title_of(name: str, raw_arguments: str) -> str:
    """The tool with its real subject, never the model's description of it."""
    subject: object = raw_arguments
    with suppress(ValueError):
        arguments = parse_arguments(raw_arguments)
        subject = next((arguments[key] for key in _SUBJECTS if key in arguments), raw_arguments)
    return f"{name} {subject}"[:1000]
