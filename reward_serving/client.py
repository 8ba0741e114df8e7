"""The loop's scorer: asks every Serve application, in small requests that spread over its replicas."""

import asyncio
import logging
from collections.abc import Sequence
from itertools import chain

from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from reward_serving.deployment import DEPLOYMENT, Service
from reward_serving.requests import requests_for
from stealthrl.errors import RunError
from stealthrl.plurals import counted
from stealthrl.records import Pair, Score

_REQUESTS_IN_FLIGHT = 64  # For each scorer. Later ones wait here, where their deadline does not run.
_RETRY_PAUSE_S = 2.0  # Lets Serve's router hear of a dead replica.

log = logging.getLogger("stealthrl")


class ServeScorer:
    def __init__(self, services: Sequence[Service], attempts: int) -> None:
        self._attempts = attempts
        self._deadlines_s = {service.spec.name: service.deadline_s for service in services}
        self._specs = [service.spec for service in services]
        self._handles = {s.spec.name: serve.get_deployment_handle(DEPLOYMENT, s.application) for s in services}
        self._slots = {name: asyncio.Semaphore(_REQUESTS_IN_FLIGHT) for name in self._handles}

    async def score(self, pairs: Sequence[Pair]) -> list[dict[str, Score]]:
        columns = await asyncio.gather(*(self._score_with(name, pairs) for name in self._handles))
        return [
            {
                name: part
                for spec, score in zip(self._specs, row, strict=True)
                for name, part in spec.by_part(score).items()
            }
            for row in zip(*columns, strict=True)
        ]

    async def _score_with(self, name: str, pairs: Sequence[Pair]) -> list[Score]:
        requests = requests_for(pairs)
        replies = await asyncio.gather(*(self._request(name, request) for request in requests))
        scores = dict(zip(chain(*requests), chain(*replies), strict=True))
        return [scores[pair] for pair in pairs]

    async def _request(self, name: str, pairs: list[Pair]) -> list[Score]:
        async with self._slots[name]:
            for _ in range(self._attempts):
                response = self._handles[name].score.remote(pairs)
                try:
                    async with asyncio.timeout(self._deadlines_s[name]):
                        return await response
                except TimeoutError:
                    response.cancel()
                    trouble = f"no answer in {self._deadlines_s[name]:g} s"
                except (RayError, RayServeException) as error:
                    trouble = type(error).__name__
                log.warning("Scorer '%s' lost a request (%s).", name, trouble)
                await asyncio.sleep(_RETRY_PAUSE_S)
        raise RunError(f"Scorer '{name}' stays down: {trouble}, after {counted(self._attempts, 'attempt')}.")
