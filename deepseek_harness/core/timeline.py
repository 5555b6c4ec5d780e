"""Where a session's rewinds have left it: which turn comes next, and what an undo takes back."""

from collections.abc import Iterable
from typing import NamedTuple

from .events import Event

BEGUN, REWOUND = "session/rewinding", "session/rewound"


class Point(NamedTuple):
    """The moment before a turn or a rewind."""

    seq: int
    turns: tuple[int, ...]
    """Those in the conversation."""
    back_at: int | None
    """The turn that was gone back to, if none has run since."""
    undo: bool = False


class Timeline:
    def __init__(self, events: Iterable[Event]) -> None:
        self.starts: dict[int, Point] = {}
        self.undoable: list[Point] = []
        """A stack. An undo that overwrote work lies at the bottom, so that nothing is lost."""
        self.turns: tuple[int, ...] = ()
        self.back_at: int | None = None
        self.rewound = False
        self._goal: Point | None = None
        for event in events:
            self.add(event)

    def add(self, event: Event) -> None:
        if event.type == "turn/start":
            turn = int(event.data["turn"])
            self.starts[turn] = Point(event.seq, self.turns, self.back_at)
            self.turns, self.back_at = (*self.turns, turn), None
        elif event.type == BEGUN:
            self._rewind(event)
        elif event.type == REWOUND and self._goal:
            self.turns = self._goal.turns

    def earlier_turns(self) -> tuple[int, ...]:
        """Those that a rewind could go back to from here, the latest first."""
        return (self.turns if self.back_at is None else self.starts[self.back_at].turns)[::-1]

    def _rewind(self, event: Event) -> None:
        turn, stack, self.rewound = event.data.get("turn"), self.undoable, True
        here = Point(event.seq, self.turns, self.back_at, turn is None)
        if type(turn) is int and turn in self.starts:
            self._goal, self.back_at = self.starts[turn], turn
            stack.append(here)
        elif turn is None and stack:
            places = (n for n, point in enumerate(stack) if point.seq == event.data.get("to"))
            self._goal = stack[place := next(places, len(stack) - 1)]
            self.back_at = self._goal.back_at
            del stack[place + bool(event.data.get("partial")) :]
            stack[:0] = [here] * bool(event.data.get("overwrites"))
