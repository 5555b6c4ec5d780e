"""When the agent was at work, which tells its changes from those that the user made meanwhile."""

import math
import time
from collections.abc import Mapping

_TICK_NS = 20_000_000  # the clock that stamps files lags by up to this much


class Span:
    def __init__(self) -> None:
        self.written: set[str] = set()
        self.foreign: set[str] = set()
        """Files that held a change of the user's when a tool wrote them."""
        self._work: list[tuple[int, float]] = []

    def begin_work(self) -> None:
        if not self._working:
            self._work.append((time.time_ns() - _TICK_NS, math.inf))

    def end_work(self) -> None:
        if self._working:
            self._work[-1] = self._work[-1][0], time.time_ns()

    def foreign_among(self, changes: Mapping[str, tuple[str | None, ...]]) -> list[str]:
        """The paths among a snapshot's changes that the agent's work does not account for."""
        return sorted(
            path
            for path, (_, _, *times) in changes.items()
            if path in self.foreign or not all(self._at_work(int(each or 0)) for each in times)
        )

    def in_pause(self, moment: int) -> bool:
        return bool(self._work) and moment > self._work[0][0] and not self._at_work(moment)

    def _at_work(self, moment: int) -> bool:
        return any(start <= moment <= end for start, end in self._work)

    @property
    def _working(self) -> bool:
        return bool(self._work) and self._work[-1][1] == math.inf
