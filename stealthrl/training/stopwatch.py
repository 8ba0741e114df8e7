"""The time of each stage of one step."""

import time
from collections.abc import Awaitable
from typing import TypeVar

Result = TypeVar("Result")


class Stopwatch:
    """A stage lasts from its first call to its last answer, any wait for a busy process included."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._started: dict[str, float] = {}

    async def time(self, stage: str, call: Awaitable[Result]) -> Result:
        started = self._started.setdefault(stage, time.monotonic())
        result = await call
        self.seconds[stage] = time.monotonic() - started
        return result
