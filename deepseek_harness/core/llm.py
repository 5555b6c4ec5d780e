"""The model seam: requests, routes, and the adapters that serve them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..kernel import Context, Effect, Entry, Registry, Service, Waterfall, describe, report
from ..schema import Json
from .errors import Failure, LlmError
from .messages import Message, Text, ToolCall
from .stream import Assembler, Finish, Sink, StreamError, StreamEvent, Usage

DEFAULT_WINDOW = 128_000
OVERFLOW = "context_overflow"
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
"""The two names that servers have for the output limit."""


class Route(NamedTuple):
    provider: str
    model: str

    def __str__(self) -> str:
        return f"{self.provider}/{self.model}"

    @staticmethod
    def parse(text: str) -> "Route":
        provider, _, model = text.partition("/")
        if not (provider and model):
            raise ValueError(f"{text!r} is not a route, which is written PROVIDER/MODEL")
        return Route(provider, model)


class ToolSpec(NamedTuple):
    name: str
    description: str
    parameters: Mapping[str, Any]


class Header(NamedTuple):
    """All of a request but its messages. It is logged whenever it changes."""

    route: Route
    system: str
    tools: tuple[ToolSpec, ...]
    options: Mapping[str, Any]
    """Fields of the request. Adapters translate `thinking` (a boolean), `effort` and `images`."""

    def to_json(self) -> Json:
        tools = [tool._asdict() for tool in self.tools]
        rest = {"system": self.system, "tools": tools, "options": dict(self.options)}
        return {**self.route._asdict(), **rest}

    @staticmethod
    def from_json(data: Json) -> "Header":
        tools = tuple(ToolSpec(t["name"], t["description"], t["parameters"]) for t in data["tools"])
        route = Route(data["provider"], data["model"])
        return Header(route, data["system"], tools, dict(data["options"]))


class Request(NamedTuple):
    header: Header
    messages: tuple[Message, ...]


class Exchange(NamedTuple):
    """A request, and where the batches of its reply go."""

    request: Request
    send: Sink


Adapter = Callable[[Exchange], Awaitable[None]]
"""Makes one request and sends one stream. It may raise LlmError in place of sending a Failure.

It never retries and never picks another route. Cancelling it must close the provider's response.
"""


class Price(NamedTuple):
    """For a million tokens, in any one currency."""

    input: float
    cached: float
    output: float

    def of(self, usage: Usage) -> float:
        return sum(rate * count for rate, count in zip(self, usage, strict=True)) / 1e6


class Model(NamedTuple):
    """What stands behind a route."""

    adapter: Adapter
    context_window: int | None = None
    options: Mapping[str, Any] = {}
    """Request options, such as `temperature`, that hold unless an agent sets its own."""
    price: Price | None = None
    protocol: str = ""
    """The name under which its encoder is registered, if it has one."""


STREAM = Waterfall[Exchange, None]("llm/stream")
"""Wraps every request. A listener that does not call `next` owes a whole valid stream."""


class Llm:
    def __init__(self) -> None:
        self._models = Registry[Route, Model]("the route")
        self.encoders = Registry[str, Callable[[Request], bytes]]("the protocol")
        """By protocol: what shows a logged request exactly as its server got it."""
        self._learned: dict[Route, int] = {}
        self._discovered: dict[Route, int] = {}

    def register(self, ctx: Context, route: Route, model: Model) -> Effect:
        return self._models.add(ctx, route, model)

    def routes(self, ctx: Context) -> list[Route]:
        return sorted(self._models.visible(ctx))

    def model(self, ctx: Context, route: Route) -> Model:
        """Raises LlmError unless exactly this route is registered."""
        return self._entry(ctx, route).value

    def window(self, ctx: Context, route: Route) -> int:
        """In tokens. What an overflow has taught wins over settings, and those over discovery."""
        entry = self._models.get(ctx, route)
        known = self._learned.get(route) or (entry and entry.value.context_window)
        return known or self._discovered.get(route, DEFAULT_WINDOW)

    def discover_window(self, route: Route, tokens: int) -> None:
        self._discovered[route] = tokens

    def learn_window(self, route: Route, tokens: int) -> None:
        self._learned[route] = tokens

    def spending(self, ctx: Context, route: Route, usage: Usage) -> Json:
        """As events record it. The cost is fixed now, since prices change."""
        entry = self._models.get(ctx, route)
        price = entry and entry.value.price
        return {"usage": usage.to_json(), **({"cost": price.of(usage)} if price else {})}

    def owner(self, ctx: Context, route: Route) -> str:
        return self._entry(ctx, route).owner

    async def stream(
        self, ctx: Context, request: Request, reply: Assembler, observe: Sink | None = None
    ) -> Finish | Failure:
        """Make one request and assemble its reply. Every fault comes back as a Failure."""

        def send(events: Sequence[StreamEvent]) -> None:
            reply.push(events)
            if observe:
                observe(events)

        async def call_adapter(exchange: Exchange) -> None:
            if exchange.request != request:
                raise StreamError("a listener changed the request, so it is not what was logged")
            entry = self._entry(ctx, request.header.route)
            with entry.work:
                await entry.value.adapter(exchange)

        try:
            await ctx.waterfall(STREAM, Exchange(request, send), call_adapter)
            return _outcome(reply)
        except LlmError as error:
            return error.failure
        except Exception as error:
            problem = f"The adapter for {request.header.route} has a bug"
            report(problem, error)
            return Failure("adapter_bug", f"{problem}: {describe(error)}")
        finally:
            check_not_cancelled()

    def _entry(self, ctx: Context, route: Route) -> Entry[Model]:
        if entry := self._models.get(ctx, route):
            return entry
        known = ", ".join(map(str, self.routes(ctx))) or "none"
        raise no_route(f"No plugin serves the route {route}. Known routes: {known}.")


def output_limit(options: Mapping[str, Any]) -> int | None:
    asked = options.get(LIMIT_FIELDS[0]) or options.get(LIMIT_FIELDS[1])
    return asked if type(asked) is int else None


def no_route(message: str) -> LlmError:
    return LlmError(Failure("route_unavailable", message))


def check_not_cancelled() -> None:
    """Call after a plugin's code, which may have swallowed this task's cancellation."""
    task = asyncio.current_task()
    if task and task.cancelling():
        raise asyncio.CancelledError


def _outcome(reply: Assembler) -> Finish | Failure:
    if reply.outcome is None:
        raise StreamError("the stream has neither a finish nor a failure")
    if isinstance(reply.outcome, Finish) and reply.outcome.reason == "stop":
        blocks = reply.so_far()
        if not any(
            b.text.strip() if isinstance(b, Text) else isinstance(b, ToolCall) for b in blocks
        ):
            return Failure("empty_reply", "The model sent an empty reply.", retryable=True)
    return reply.outcome


LLM = Service[Llm]("llm")
