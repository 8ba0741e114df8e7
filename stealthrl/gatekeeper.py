"""Asks the gate's model about pairs, for rewriting and for word swaps."""

from collections.abc import Iterable

from stealthrl.errors import RunError
from stealthrl.protocols import Scorer
from stealthrl.records import Measures, Pair, ScoreFailure


class Gatekeeper:
    """Remembers its answers, as a policy's draws often repeat a phrase."""

    def __init__(self, gate: Scorer, *, skips_failures: bool = False) -> None:
        self._gate, self._skips_failures = gate, skips_failures
        self._known: dict[Pair, Measures | None] = {}

    async def measures(self, pairs: Iterable[Pair]) -> dict[Pair, Measures | None]:
        """None for a pair that is empty, or on which the gate failed if failures are skipped."""
        wanted = dict.fromkeys(pairs)
        new = [pair for pair in wanted if pair not in self._known]
        for pair, by_name in zip(new, await self._gate.score(new) if new else [], strict=True):
            (score,) = by_name.values()
            if isinstance(score, ScoreFailure) and not self._skips_failures:
                raise RunError(f"The gate failed on the text {pair.text[:60]!r}. {score.reason}")
            self._known[pair] = None if isinstance(score, ScoreFailure) else score
        return {pair: self._known[pair] for pair in wanted}
