"""What an evaluation concludes of each detector at each threshold."""

from dataclasses import dataclass

from stealthrl.bootstrap import Estimate
from stealthrl.evaluation.analysis import Entry
from stealthrl.evaluation.fairness import MIN_ROWS, SafeThreshold, SliceRate
from stealthrl.evaluation.scorecard import Scorecard
from stealthrl.evaluation.table import Method
from stealthrl.evaluation.thresholds import as_shown

NO_SLICE = f"No group, domain, band of length or --by value has {MIN_ROWS} tested human texts."


@dataclass(frozen=True)
class Attack:
    method: Method
    evasion: Estimate
    faithful_evasion: Estimate
    is_idle: bool = False  # A built-in edit that found nothing to change, and so shows nothing.


@dataclass(frozen=True)
class InnocentEdit:
    method: Method
    fpr: Estimate
    rise: Estimate  # Over the same texts as they were written.

    @property
    def beyond_chance(self) -> bool:
        return bool(self.rise.interval and self.rise.interval[0] > 0)


@dataclass(frozen=True)
class Verdict:
    """One detector at one threshold."""

    card: Scorecard
    target: str
    original: Entry  # Its results on the original texts.
    slices: list[SliceRate]  # The worst first.
    small_slices: int  # Those with too few tested texts to be among them.
    attacks: list[Attack]
    innocent_edits: list[InnocentEdit]  # The worst first.
    safe: SafeThreshold | None
    safe_tpr: Estimate
    safe_fpr: Estimate

    @property
    def tpr(self) -> Estimate:
        return self.original["tpr"][self.target]

    @property
    def fpr(self) -> Estimate:
        return self.original["achieved_fpr"][self.target]

    def slice_fpr(self, rate: SliceRate) -> Estimate:
        return self.card.fpr(self.target, rate.slice.rows)

    def shown(self, threshold: float) -> str:
        return as_shown(self.card.detector, threshold, self.card.next_score(threshold))

    def worst_attack(self, by: str = "evasion") -> Attack | None:
        """The attack with the highest rate. One with few texts ranks by its lower bound, so that luck cannot win."""

        def strength(attack: Attack) -> tuple[float, ...]:
            rate = getattr(attack, by)
            proven = rate.value if rate.count >= MIN_ROWS else rate.interval[0]
            return proven if rate.value else -1, attack.faithful_evasion.value or 0, rate.count

        return max((each for each in self.attacks if getattr(each, by).value is not None), key=strength, default=None)
