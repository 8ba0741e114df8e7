"""The backend protocol, but for the one step in which the two backends differ: starting workers and scorers."""

import asyncio
import queue
import threading
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers.normalizers import Normalizer

from actors.clients import LearnerClient, Pool, ReferenceClient, RolloutClient, TunerClient
from stealthrl.errors import RunError, UserError, one_line
from stealthrl.protocols import Gate, Result, RunningScorer, Sampler, TrainingWorkers, Tuner, together
from stealthrl.records import Adapter, LearnerState
from stealthrl.stages import Stage
from stealthrl_jobs.process import signals_restored

_Call = tuple[Future[Any], Callable[[], Any]]
_Scorers = Callable[[], Coroutine[Any, Any, Sequence[RunningScorer]]]
Running = tuple[Mapping[str, Pool], _Scorers]  # A stage's pools by name, and a function that waits for its scorers.


class Driver:
    """Runs coroutines on a thread of their own, and their blocking calls in the caller's thread.

    So the caller may have a busy event loop, as a notebook does. A signal raises in the caller's thread: it breaks off
    a blocking call, even a user's function that hangs, but never falls between logging a step and saving it.
    """

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        self._calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._calling = threading.Lock()  # Held while a call runs.
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        task = runner.get_loop().create_task(work)

        def drive() -> None:
            try:
                with runner:
                    runner.run(asyncio.wait([task]))
            finally:
                self._calls.put(None)

        thread = threading.Thread(target=drive, daemon=True)
        try:
            thread.start()
            self._serve_calls()
        except BaseException:
            with signals_restored(ignored=True), suppress(RuntimeError):  # The work may just have ended.
                task.get_loop().call_soon_threadsafe(task.cancel)
                thread.join()
            raise
        return task.result()

    async def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a function in the caller's thread, after those that wait before it."""
        future: Future[Result] = Future()
        self._calls.put((future, partial(function, *arguments)))
        return await asyncio.wrap_future(future)

    def _serve_calls(self) -> None:
        while call := self._calls.get():
            future, function = call
            with self._calling:
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(function())
                    except (Exception, SystemExit) as error:
                        future.set_exception(_as_our_error(error))
            del call, future, function  # They would keep a model in memory.


def _as_our_error(error: Exception | SystemExit) -> Exception:
    if isinstance(error, UserError | RunError):
        return error
    ours = RunError(f"A function called sys.exit({error.code})." if isinstance(error, SystemExit) else one_line(error))
    ours.__cause__ = error
    return ours


class BaseBackend(Driver, ExitStack):
    def __init__(self, warnings_shown: Iterable[str] = ()) -> None:
        super().__init__()
        self._warnings_shown = set(warnings_shown)  # Stages are planned anew, as free GPU memory can change.

    @abstractmethod
    def _running(self, stage: Stage) -> AbstractAsyncContextManager[Running]: ...

    @asynccontextmanager
    async def sampler(self, stage: Stage) -> AsyncIterator[tuple[Sampler, Gate]]:
        async with self._running(stage) as (pools, scorers):
            sampler, ready = await together([RolloutClient(pools["rollout"]).load(stage.config), scorers()])
            yield sampler, Gate.among(ready)

    @asynccontextmanager
    async def scorers(self, stage: Stage) -> AsyncIterator[Sequence[RunningScorer]]:
        async with self._running(stage) as (_, scorers):
            yield await scorers()

    def can_overlap(self, stage: Stage) -> bool:
        return False  # On one machine scorers take turns, so that each has all its cores and memory.

    @asynccontextmanager
    async def trainer(self, stage: Stage, state: LearnerState | None) -> AsyncIterator[TrainingWorkers]:
        async with self._running(stage) as (pools, scorers):
            sampler, reference = RolloutClient(pools["rollout"]), ReferenceClient(pools["reference"])
            learner, config = LearnerClient(pools["learner"], state), stage.config
            ready, first, *_ = await together([scorers(), *(c.load(config) for c in (learner, sampler, reference))])
            yield TrainingWorkers(sampler, ready, reference, learner, first.state)

    @asynccontextmanager
    async def tuner(self, stage: Stage, signs: Sequence[float], state: LearnerState | None) -> AsyncIterator[Tuner]:
        async with self._running(stage) as (pools, _):
            yield await TunerClient(pools["learner"], state).load(stage.config, signs)

    def save_detector(
        self, stage: Stage, signs: Sequence[float], adapter: Adapter, normaliser: Normalizer, folder: Path
    ) -> None:
        from learner.detector import save_detector

        save_detector(stage.config, stage.models[0], signs, adapter, normaliser, folder)
