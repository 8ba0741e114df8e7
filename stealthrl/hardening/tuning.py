"""Fine-tunes a detector: its batches, the edits that they get, and the loop.

A step depends only on the rows, the config and earlier steps, so a resumed run gives the same weights.
"""

import math
import random
import statistics
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np
from tokenizers import normalizers

from stealthrl.attacks.edits import EDITS, with_slips
from stealthrl.config import Config
from stealthrl.config.schema import EvaluationConfig
from stealthrl.hardening.resampling import drawn, expected_draws
from stealthrl.hardening.splits import is_human
from stealthrl.hardening.weights import Slices, Step, by_slice, label_weights, slice_weights, slices_of
from stealthrl.hashing import derive_seed
from stealthrl.models.normaliser import normaliser_for
from stealthrl.protocols import Tuner
from stealthrl.records import Batch, Example, LearnerState, Record

UPDATES_PER_STEP = 8  # Between steps the slices are reweighted, and a checkpoint is saved.
ROWS_TO_SEE = 5000

_MAX_EPOCHS = 4
_WARM_UP_SHARE = 0.1
_TYPO_SHARES = (0.02, 0.15)  # Of the words of a mistyped text.
_EDIT_STRENGTHS = (0.5, 1.5)  # Times an audit's default.
_VALIDATED_AT = (0.75, 0.875, 1.0)  # Shares of the steps. Before, the scores still swing from one step to the next.
_VALIDATED_FPR = 0.1


def epochs_for(rows: Sequence[Record]) -> int:
    return min(_MAX_EPOCHS, math.ceil(ROWS_TO_SEE / len(rows)))


class FineTuneSchedule:
    """The batches of one fine-tuning, and the loop that feeds them to a tuner.

    The texts in `missed` weigh more. Late checkpoints are scored on `validation`, if there is any.
    """

    def __init__(
        self, rows: Sequence[Record], config: Config, missed: Container[str] = (), validation: Sequence[Record] = ()
    ) -> None:
        settings = config.harden
        self._rows, self._validation, self._settings, self._seed = rows, validation, settings, config.seed
        self._weights = label_weights(rows, settings, missed)
        self._slices = {n: slices_of(row, settings.weighted_by) for n, row in enumerate(rows) if row.label == "human"}
        humans = (row.text for row in rows if is_human(row))
        self.normaliser = normaliser_for(humans) if settings.normalise else normalizers.Sequence([])
        draws = expected_draws(rows, settings.max_resampling)
        order = [index for epoch in range(settings.epochs or epochs_for(rows)) for index in self._epoch(epoch, draws)]
        size = settings.batch_size
        self._batches = [order[start : start + size] for start in range(0, len(order), size)]
        self.steps = math.ceil(len(self._batches) / UPDATES_PER_STEP)

    async def run(self, tuner: Tuner, done: Sequence[Step], on_step: Callable[[LearnerState, Step], None]) -> None:
        """Runs the steps that remain after those `done`, and calls `on_step` after each."""
        steps, sizes = list(done), Counter(self._slices.values())
        while len(steps) < self.steps:
            weights = slice_weights(sizes, steps, self._settings.max_group_weight)
            updates = range(len(self._batches))[len(steps) * UPDATES_PER_STEP :][:UPDATES_PER_STEP]
            state, losses = await tuner.update([self._batch(update, weights) for update in updates])
            by_row = zip((index for update in updates for index in self._batches[update]), losses, strict=True)
            groups = by_slice(((self._slices[n], loss) for n, loss in by_row if n in self._slices), weights)
            step = {"step": len(steps) + 1, "loss": statistics.fmean(losses), "groups": groups}
            if self._validation and step["step"] in {math.ceil(share * self.steps) for share in _VALIDATED_AT}:
                step["validation_tpr"] = await self._tpr_at_low_fpr(tuner)
            steps.append(step)
            on_step(state, step)

    def _epoch(self, epoch: int, draws: np.ndarray) -> list[int]:
        indexes = drawn(draws, random.Random(derive_seed(self._seed, "resampled", epoch)).random())
        return random.Random(derive_seed(self._seed, "harden", epoch)).sample(indexes, len(indexes))

    async def _tpr_at_low_fpr(self, tuner: Tuner) -> float:
        """The mean TPR at the highest human scores. AUROC barely notices a few of those, but they set the threshold."""
        scores = np.array(await tuner.log_odds([self.normaliser.normalize_str(row.text) for row in self._validation]))
        is_ai = np.array([row.label == "ai" for row in self._validation])
        highest = np.sort(scores[~is_ai])[-math.ceil(_VALIDATED_FPR * sum(~is_ai)) :]
        return float(np.mean(scores[is_ai, None] > highest))

    def _batch(self, update: int, of_slices: Mapping[Slices, float]) -> Batch:
        examples = []
        for index in self._batches[update]:
            row = self._rows[index]
            weight = self._weights[index] * (of_slices[self._slices[index]] if index in self._slices else 1.0)
            text = self._edited(self._as_typed(row.text, update), update)
            examples.append(Example(text, row.label == "ai", weight / self._settings.batch_size))
        return Batch(tuple(examples), self._learning_rate(update))

    def _as_typed(self, text: str, update: int) -> str:
        """The text, at times with typos. Were only human texts misspelt, a few would pass any text as human."""
        seed = derive_seed(self._seed, "mistyped", update, text)
        draw = random.Random(seed)
        if draw.random() >= self._settings.mistyped_rows:
            return text
        return with_slips(text, draw.uniform(*_TYPO_SHARES), seed + 1)

    def _edited(self, text: str, update: int) -> str:
        """The normalised text, at times with one of an audit's edits that the normaliser does not undo."""
        seed, plain = derive_seed(self._seed, "edited", update, text), self.normaliser.normalize_str(text)
        draw = random.Random(seed)
        for name in draw.sample(list(EDITS), len(EDITS)) if draw.random() < self._settings.edited_rows else ():
            share = EvaluationConfig().share_of(name) * draw.uniform(*_EDIT_STRENGTHS)
            if (edited := self.normaliser.normalize_str(EDITS[name](text, share, seed + 1))) != plain:
                return edited
        return plain

    def _learning_rate(self, update: int) -> float:
        """A linear warm-up over the first tenth of the updates, then a linear decay towards 0."""
        total = len(self._batches)
        rising = math.ceil(_WARM_UP_SHARE * total)
        return self._settings.learning_rate * min((update + 1) / rising, (total - update) / (total - rising + 1))
