"""Tools: what they are, how they are registered, and the events around a call."""

import asyncio
import inspect
import json
import re
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal, NamedTuple

from ..kernel import Context, Effect, Entry, Registry, Serial, Service, Waterfall, resolve
from ..schema import Json, signature_of
from .agents import Agent
from .llm import ToolSpec
from .messages import Block, Content, blocks_of, text_of
from .permissions import NO_RIGHTS, Rights

_LEGAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Result(NamedTuple):
    content: Content
    is_error: bool = False
    meta: Mapping[str, Any] | None = None
    """JSON for plugins and front ends. It is logged, and the model does not see it."""

    @property
    def blocks(self) -> tuple[Block, ...]:
        return blocks_of(self.content)

    @property
    def text(self) -> str:
        return text_of(self.blocks)


class Call(NamedTuple):
    """A call whose arguments were checked. A tool gets it through a parameter of this type."""

    agent: Agent
    id: str
    name: str
    arguments: Mapping[str, Any]
    rights: Rights = NO_RIGHTS
    """What was approved for this call, beyond the agent's mode."""
    advice: Literal["allow", "ask"] | None = None
    """From a `PRE_EXECUTE` listener. It counts as a rule of that kind."""


class Intent(NamedTuple):
    """What a call would do, in the terms that rules and questions use."""

    kind: Literal["command", "read", "write", "other"] = "other"
    subject: str = ""
    """The command or the path."""
    wants: Sequence[str] = ()
    """The rights that the model asked for, as it spelled them."""
    reason: str = ""
    preview: Callable[[], Awaitable[str]] | None = None
    """Gives the diff. It is called only for a question, and may raise ToolError."""


def _no_intent(call: Call) -> Intent:
    return Intent()


class Tool(NamedTuple):
    spec: ToolSpec
    check: Callable[[Json], Json]
    """Raises SchemaError for arguments that do not fit."""
    run: Callable[[Call], Awaitable[Result]]
    read_only: bool = False
    """Such calls run side by side, and the log need not be on disk before them."""
    timeout: float | None = 600
    intent: Callable[[Call], Intent] = _no_intent


Toolset = Mapping[str, Entry[Tool]]

PRE_EXECUTE = Waterfall[Call, Call]("tools/pre-execute")
"""Rewrite the arguments. Guards see the result."""

GUARD = Serial[Call, str]("tools/guard", denial=str)
"""Answer with a reason to deny the call. The model reads it."""

EXECUTE = Waterfall[Call, Result]("tools/execute")

POST_EXECUTE = Waterfall[tuple[Call, Result], Result]("tools/post-execute")
"""Rewrite the result of a call that ran, whether or not it failed."""


def tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    read_only: bool = False,
    timeout: float | None = 600,
    aliases: Mapping[str, str] | None = None,
    intent: Callable[[Call], Intent] = _no_intent,
) -> Tool:
    """Make a tool of a typed function, whose docstring tells the model what it does.

    It may return a Result, text, or anything that JSON can hold. A plain function runs in a thread.
    """
    signature = signature_of(function, supplied=Call, aliases=aliases)

    async def run(call: Call) -> Result:
        supplied = {signature.supplied: call} if signature.supplied else {}
        bound = partial(function, **call.arguments, **supplied)
        is_async = inspect.iscoroutinefunction(function)
        return _as_result(await resolve(bound() if is_async else await _in_thread(bound)))

    spec = ToolSpec(name or function.__name__, signature.description, signature.fields.schema)
    return Tool(spec, signature.fields.check, run, read_only, timeout, intent)


def _as_result(value: object) -> Result:
    if isinstance(value, Result):
        return value
    if isinstance(value, str):
        return Result(value)
    return Result("Done." if value is None else json.dumps(value, ensure_ascii=False, default=str))


async def _in_thread(function: Callable[[], object]) -> object:
    # A daemon, unlike asyncio's own threads: a function that never returns must not block exit.
    outcome: Future[object] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function())
        except StopIteration:  # a future cannot carry this one
            outcome.set_exception(RuntimeError("the function raised StopIteration"))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(outcome)


class Tools:
    def __init__(self) -> None:
        self._tools = Registry[str, Tool]("the tool")

    def register(self, ctx: Context, item: Tool | Callable[..., Any]) -> Effect:
        made = item if isinstance(item, Tool) else tool(item)
        if not _LEGAL_NAME.fullmatch(made.spec.name):
            rule = "1 to 64 letters, digits, _ or -"
            raise ValueError(f"the tool name {made.spec.name!r} must be {rule}")
        return self._tools.add(ctx, made.spec.name, made)

    def snapshot(self, ctx: Context) -> Toolset:
        """The tools that `ctx` sees now, by name, so that the order of loading changes nothing."""
        entries = self._tools.visible(ctx)
        return {name: entries[name] for name in sorted(entries)}


TOOLS = Service[Tools]("tools")
