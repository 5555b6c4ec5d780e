"""Typed keys for services and events. A key's identity is what counts; its name is for people."""

from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

Next = Callable[[T], Awaitable[R]]
"""The rest of a waterfall, as a listener sees it."""


class Key:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


class Service(Key, Generic[T]):
    """Something that one plugin provides and others inject."""


class Emit(Key, Generic[T]):
    """An event whose listeners are plain functions that only observe."""


class Parallel(Key, Generic[T]):
    """An event whose listeners run side by side and are all awaited."""


class Serial(Key, Generic[T, R]):
    """An event whose listeners are asked in turn until one answers with something but None.

    With `denial` the listeners are guards: a fault in one gives `denial(what went wrong)`.
    Without it a faulty listener is skipped.
    """

    def __init__(self, name: str, denial: Callable[[str], R] | None = None) -> None:
        super().__init__(name)
        self.denial = denial


class Waterfall(Key, Generic[T, R]):
    """An operation that each listener wraps, as `async def listener(value, next)`.

    A listener may change the value or the result, or answer without calling `next`.
    What it raises reaches the caller.
    """
