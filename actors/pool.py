"""A pool of like actors, in which every call has a deadline and a lost actor is replaced.

RLlib's manager makes the calls and tells a result from a failure. It neither restarts an actor nor sends work again,
and it drops calls beyond its limit. So each actor gets one call at a time, and the rest is done here.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.rllib.utils.actor_manager import FaultTolerantActorManager

from stealthrl.allocation import Allocation
from stealthrl.config.schema import DeadlineConfig
from stealthrl.errors import RunError, UserError, one_line
from stealthrl.plurals import counted

_POLL_S = 0.02

log = logging.getLogger("stealthrl")


class _ActorLostError(Exception):
    """It died, its host did, or it missed its deadline."""


class ActorPool:
    """`load_arguments` is asked at every start, so that a replacement begins from the present state."""

    def __init__(
        self,
        actor_class: type,
        allocation: Allocation,
        deadlines: DeadlineConfig,
        load_arguments: Callable[[], dict[str, Any]],
    ) -> None:
        self._actor_class = ray.remote(**allocation.ray_options())(actor_class)
        self._allocation = allocation
        self._deadlines = deadlines
        self._load_arguments = load_arguments
        self._manager = FaultTolerantActorManager(max_remote_requests_in_flight_per_actor=1)
        self._handles: dict[int, Any] = {}
        self._idle: asyncio.Queue[int | Exception] = asyncio.Queue()
        self._replacements: set[asyncio.Task[None]] = set()

    async def start(self, count: int) -> list[Any]:
        """Returns what each actor's `load` did."""
        return await asyncio.gather(*(self._add_actor() for _ in range(count)))

    async def call(self, method: str, **arguments: Any) -> Any:
        """Runs on the next idle actor. If that one is lost, the call goes to the next."""
        for _ in range(self._deadlines.attempts):
            actor_id = await self._idle.get()
            if isinstance(actor_id, Exception):  # A replacement did not start. Every waiting call must hear of it.
                self._idle.put_nowait(actor_id)
                raise actor_id
            try:
                result = await self._ask(actor_id, method, arguments, self._deadlines.actor_call_s)
            except _ActorLostError as lost:
                trouble = str(lost)
                log.warning("The %s actor was lost (%s). Starting another.", self._allocation.name, trouble)
                self._replacements.add(task := asyncio.create_task(self._replace()))
                task.add_done_callback(self._replacements.discard)
            else:
                self._idle.put_nowait(actor_id)
                return result
        times = counted(self._deadlines.attempts, "time", "times in a row")
        raise RunError(f"The {self._allocation.name} actor was lost {times}: {trouble}.")

    def stop(self) -> None:
        for actor_id in list(self._handles):
            self._discard(actor_id)

    async def _replace(self) -> None:
        try:
            await self._add_actor()
        except (RunError, UserError) as error:
            self._idle.put_nowait(RunError(str(error)))

    async def _add_actor(self) -> Any:
        for _ in range(self._deadlines.attempts):
            handle = self._actor_class.remote(self._allocation)
            self._manager.add_actors([handle])
            actor_id = max(self._manager.actor_ids())
            self._handles[actor_id] = handle
            try:
                loaded = await self._ask(actor_id, "load", self._load_arguments(), self._deadlines.start_s)
            except _ActorLostError as lost:
                trouble = str(lost)
                if isinstance(lost.__cause__, TimeoutError):
                    break
            else:
                self._idle.put_nowait(actor_id)
                return loaded
        raise RunError(f"The {self._allocation.name} actor did not start: {trouble}.")

    async def _ask(self, actor_id: int, method: str, arguments: dict[str, Any], timeout_s: float) -> Any:
        tag = str(actor_id)
        self._manager.foreach_actor_async(method, tag, kwargs=arguments, remote_actor_ids=[actor_id])
        try:
            async with asyncio.timeout(timeout_s):
                # The manager can only be polled, which takes cores from the models. An actor answers in order, so
                # this returns once the call has ended, however it did.
                with suppress(RayError):
                    await self._handles[actor_id].__ray_ready__.remote()
                while not (replies := list(self._manager.fetch_ready_async_reqs(tags=tag))):
                    await asyncio.sleep(_POLL_S)
        except TimeoutError as error:
            self._discard(actor_id)
            raise _ActorLostError(f"no answer in {timeout_s:g} s") from error
        outcome = replies[0].get()
        if replies[0].ok:
            return outcome
        if not isinstance(outcome, RayTaskError):
            self._discard(actor_id)
            raise _ActorLostError(type(outcome).__name__)
        # Its own code raised, and would again.
        if isinstance(outcome.cause, UserError | RunError):
            raise outcome.cause
        raise RunError(f"The {self._allocation.name} actor failed. {one_line(outcome.cause)}")

    def _discard(self, actor_id: int) -> None:
        self._manager.remove_actor(actor_id)
        ray.kill(self._handles.pop(actor_id))
