"""SIGINT and SIGTERM both end a command in good order."""

import asyncio
import signal
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

Result = TypeVar("Result")


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


def raise_on_signals() -> None:
    def interrupt(number: int, frame: object) -> NoReturn:
        raise Interrupted(number)

    for number in _SIGNALS:
        signal.signal(number, interrupt)


@contextmanager
def signals_ignored() -> Iterator[None]:
    """For cleaning up, which an impatient second Ctrl-C would leave half done."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    try:
        yield
    finally:
        raise_on_signals()


def run_until_signal(work: Coroutine[Any, Any, Result]) -> Result:
    """A signal cancels the work where it next waits, so never between logging a step and saving it."""
    received: list[int] = []

    async def supervise() -> Result:
        task = asyncio.create_task(work)

        def cancel(number: int) -> None:
            received.append(number)
            task.cancel()

        for number in _SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, cancel, number)
        return await task

    try:
        return asyncio.run(supervise())
    except asyncio.CancelledError:
        raise Interrupted(received[0]) from None
    finally:
        raise_on_signals()
