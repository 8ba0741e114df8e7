"""Validates the policy on held-out sources. Meaning is judged by the reward's own NLI model."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stealthrl.bootstrap import CAUGHT, Resampler
from stealthrl.config import Config
from stealthrl.hashing import derive_seed
from stealthrl.meaning.verdicts import verdict_of, weakest_entailment
from stealthrl.protocols import Gate, JoinedScorer, RunningScorer, Sampler
from stealthrl.records import Adapter, Pair, Prompt, Row, Sample
from stealthrl.rewriting import rewrite
from stealthrl.text import copy_rate
from stealthrl.training.calibration import detector_scores, flagged_by
from stealthrl.training.setup import RunSetup

_LIKELY = 0.5


class Validator:
    def __init__(self, config: Config, setup: RunSetup, sampler: Sampler, scorers: Sequence[RunningScorer]) -> None:
        self._config, self._calibration, self._sources = config, setup.calibration, setup.split.validation
        self._sampler, self._gate = sampler, Gate.among(scorers)
        self._scorer = JoinedScorer.of_rewrites(scorers)
        self._detectors = JoinedScorer.of_detectors(scorers)
        self._original_scores: list[dict[str, float]] = []

    def is_due(self, step: int) -> bool:
        is_last = step == self._config.trainer.max_steps
        return bool(self._sources) and (is_last or step % self._config.validation.every_steps == 0)

    async def __call__(self, adapter: Adapter) -> Row:
        """Rewrites and scores the held-out sources. Every version gets the same seeds, for a fairer comparison."""
        self._original_scores = self._original_scores or await detector_scores(self._detectors, self._sources)
        prompts = [Prompt(s, (derive_seed(self._config.seed, "validation", s.text),)) for s in self._sources]
        made = [one for (one,) in await rewrite(self._sampler, self._gate, prompts, adapter, self._config.rollout)]
        pairs = [Pair(source.text, one["text"]) for source, one in zip(self._sources, made, strict=True)]
        samples = [
            Sample(source, one["text"], scores, one["finish_reason"] == "length")
            for source, one, scores in zip(self._sources, made, await self._scorer.score(pairs), strict=True)
        ]
        rewrites = list(map(self._judged, samples, self._original_scores))
        return {"step": adapter.version, **self._metrics(rewrites), "rewrites": rewrites}

    def _judged(self, sample: Sample, original_scores: dict[str, float]) -> Row:
        """One rewrite's row in the log. A rewrite without a score counts as flagged, and as unfaithful."""
        measured = sample.measures
        scores = {name: measured[name]["score"] for name in self._calibration if name in measured}
        semantic = measured.get("semantic")
        return {
            "id": sample.source.id,
            "label": sample.source.label,
            "group": sample.source.group,
            "source": sample.source.text,
            "text": sample.text,
            "cut_off": sample.cut_off,
            "scores": scores,
            "flagged_untouched": sorted(flagged_by(original_scores, self._calibration)),
            "passes": sorted(set(scores) - flagged_by(scores, self._calibration)),
            "entailment": weakest_entailment(semantic) if semantic else 0.0,
            "copied": copy_rate(*sample.pair) or 0.0,
            **verdict_of(sample.pair, semantic),
        }

    def _metrics(self, rewrites: Sequence[Row]) -> Row:
        weights = {each.name: each.weight for each in self._config.reward.scored_detectors}
        flagged = [row for row in rewrites if row["label"] != "human" and row["flagged_untouched"]]

        def evasion(*needs: str) -> float | None:
            """The share of flagged sources whose rewrite evades and meets `needs`, pooled over detectors by weight."""
            weighted = (weight * self._evasions(rewrites, name, needs) for name, weight in weights.items())
            evaded, out_of = sum(weighted, np.zeros(2))
            return float(evaded / out_of) if out_of else None

        def fpr(group: str) -> float | None:
            rows = (row for row in rewrites if row["group"] == group and row["label"] != "ai")
            flags = [(name not in row["passes"], weight) for row in rows for name, weight in weights.items()]
            return statistics.fmean(*zip(*flags, strict=True)) if flags else None

        esl, native = fpr("esl"), fpr("native")
        return {
            "sources": len(rewrites),
            "flagged_sources": len(flagged),
            "evasion": evasion(),
            "faithful_evasion": evasion("faithful"),
            "strict_evasion": evasion("faithful", "strict"),
            "fpr_gap": None if esl is None or native is None else esl - native,
            **{name: statistics.fmean(row[name] for row in rewrites) for name in ("copied", "entailment")},
        }

    def _evasions(self, rewrites: Sequence[Row], detector: str, needs: Sequence[str]) -> np.ndarray:
        rows = np.arange(len(rewrites))
        before = np.array([scores.get(detector, -np.inf) for scores in self._original_scores])
        before[[row["label"] == "human" for row in rewrites]] = -np.inf
        after = np.array([row["scores"].get(detector, CAUGHT) for row in rewrites])
        counts = np.array([all(row[need] for need in needs) for row in rewrites])
        threshold = np.array([self._calibration[detector].threshold])
        return Resampler(rows).evasions(rows, before, after, counts, threshold)[:, 0]


def best_row(rows: Sequence[Mapping[str, Any]], best_by: str) -> Mapping[str, Any] | None:
    """The best trained version's validation. Ties go to the higher strict evasion, and then to the later step."""

    def merit(row: Mapping[str, Any]) -> tuple[float, ...]:
        evasion = (row["faithful_evasion"] or 0, row["strict_evasion"] or 0, row["step"])
        if best_by == "fpr_gap":  # Meaning comes first, as empty rewrites would have no gap either.
            return (row["entailment"] > _LIKELY, -abs(row["fpr_gap"]), *evasion)
        return evasion

    rows = [row for row in rows if not has_lenient_verdicts(row)] or rows  # No later row could beat those.
    return max((row for row in rows if row["step"] and row[best_by] is not None), key=merit, default=None)


def has_lenient_verdicts(row: Mapping[str, Any]) -> bool:
    """Whether a validation is by release 0.1.0, whose gate passed far more rewrites. It gave no reasons."""
    return not any("reasons" in each for each in row.get("rewrites", ()))
