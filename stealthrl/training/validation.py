"""How the policy does on sources that it never trains on, judged by the reward's own inference model."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stealthrl.config.schema import Config
from stealthrl.data.sources import derive_seed
from stealthrl.evaluation.verdicts import ENTAILED_ABOVE, is_faithful, is_strict
from stealthrl.evaluation.wording import copy_rate
from stealthrl.records import Adapter, Pair, Prompt, Row, Sample
from stealthrl.rewards.gates import sentence_entailments
from stealthrl.rewards.terms import measures_of
from stealthrl.rewriting import SampleGroups, rewrite
from stealthrl.training.groundwork import Groundwork, detector_scores, flagged_by
from stealthrl.training.protocols import Scorer


class Validator:
    def __init__(
        self, config: Config, groundwork: Groundwork, sample: SampleGroups, scorer: Scorer, detectors: Scorer
    ) -> None:
        self._config, self._calibration, self._sources = config, groundwork.calibration, groundwork.split.validation
        self._sample, self._scorer, self._detectors = sample, scorer, detectors
        self._flagged_untouched: list[set[str]] = []

    def is_due(self, step: int) -> bool:
        is_last = step == self._config.trainer.max_steps
        return bool(self._sources) and (is_last or step % self._config.validation.every_steps == 0)

    async def __call__(self, adapter: Adapter) -> Row:
        """Every version draws the same random numbers, which takes some of the chance out of comparing them."""
        if not self._flagged_untouched:
            scores = await detector_scores(self._detectors, self._sources)
            self._flagged_untouched = [flagged_by(each, self._calibration) for each in scores]
        prompts = [Prompt(s, (derive_seed(self._config.seed, "validation", s.text),)) for s in self._sources]
        made = [one for (one,) in await rewrite(self._sample, prompts, adapter, self._config.rollout)]
        pairs = [Pair(source.text, one["text"]) for source, one in zip(self._sources, made, strict=True)]
        samples = [
            Sample(source, one["text"], scores, one["finish_reason"] == "length")
            for source, one, scores in zip(self._sources, made, await self._scorer.score(pairs), strict=True)
        ]
        rewrites = list(map(self._judged, samples, self._flagged_untouched))
        return {"step": adapter.version, **self._figures(rewrites), "rewrites": rewrites}

    def _judged(self, sample: Sample, flagged_untouched: set[str]) -> Row:
        """A rewrite without a score counts as caught, and as unfaithful."""
        measured = measures_of(sample)
        scores = {name: measured[name]["score"] for name in self._calibration if name in measured}
        semantic = measured.get("semantic", {"entailment": 0.0})
        faithful = is_faithful(sample.pair, semantic["entailment"])
        return {
            "id": sample.source.id,
            "label": sample.source.label,
            "group": sample.source.group,
            "source": sample.source.text,
            "text": sample.text,
            "cut_off": sample.cut_off,
            "scores": scores,
            "flagged_untouched": sorted(flagged_untouched),
            "passes": sorted(set(scores) - flagged_by(scores, self._calibration)),
            "entailment": semantic["entailment"],
            "copied": copy_rate(*sample.pair) or 0.0,
            "faithful": faithful,
            "strict": faithful and is_strict(sample.pair, sentence_entailments(semantic)),
        }

    def _figures(self, rewrites: Sequence[Row]) -> Row:
        weights = {each.name: each.weight for each in self._config.reward.scored_detectors}
        flagged = [row for row in rewrites if row["label"] != "human" and row["flagged_untouched"]]

        def evasion(*needs: str) -> float | None:
            return _mean(
                (name in row["passes"] and all(row[need] for need in needs), weights[name])
                for row in flagged
                for name in row["flagged_untouched"]
            )

        def accused(group: str) -> float | None:
            rows = (row for row in rewrites if row["group"] == group and row["label"] != "ai")
            return _mean((name not in row["passes"], weight) for row in rows for name, weight in weights.items())

        esl, native = accused("esl"), accused("native")
        return {
            "sources": len(rewrites),
            "flagged_sources": len(flagged),
            "evasion": evasion(),
            "faithful_evasion": evasion("faithful"),
            "strict_evasion": evasion("faithful", "strict"),
            "fpr_gap": None if esl is None or native is None else esl - native,
            **{name: statistics.fmean(row[name] for row in rewrites) for name in ("copied", "entailment")},
        }


def best_row(rows: Iterable[Mapping[str, Any]], best_by: str) -> Mapping[str, Any] | None:
    """Among the trained versions. Strict evasion breaks a tie, and then the later step."""

    def merit(row: Mapping[str, Any]) -> tuple[float, ...]:
        evasion = (row["faithful_evasion"] or 0, row["strict_evasion"] or 0, row["step"])
        if best_by == "fpr_gap":  # Empty rewrites have no gap either.
            return (row["entailment"] > ENTAILED_ABOVE, -abs(row["fpr_gap"]), *evasion)
        return evasion

    return max((row for row in rows if row["step"] and row[best_by] is not None), key=merit, default=None)


def _mean(weighted: Iterable[tuple[bool, float]]) -> float | None:
    pairs = list(weighted)
    return statistics.fmean(*zip(*pairs, strict=True)) if pairs else None
