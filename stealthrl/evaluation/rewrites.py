"""Makes each method's texts for an evaluation: the edits of all texts, and a language model's rewrites of a sample."""

import numpy as np

from stealthrl.attacks.by_model import BestOf, rewrite_once
from stealthrl.cache import CachedBackend
from stealthrl.evaluation.inputs import Inputs, Rewrites
from stealthrl.evaluation.plan import BEST_OF_N, EvaluationPlan
from stealthrl.evaluation.thresholds import calibration_texts
from stealthrl.hashing import derive_seed
from stealthrl.messages import progress


def edited(plan: EvaluationPlan, inputs: Inputs, edits_all_humans: bool) -> Rewrites:
    """Each edit of every AI text, and each innocent one of the tested human texts too."""
    config, texts, sources = plan.config, inputs.texts, inputs.sources
    is_tested = texts.in_data if edits_all_humans else ~calibration_texts(texts, config.seed)
    rows = np.flatnonzero(is_tested).tolist() if plan.edits else []
    seeded = {row: (text := inputs.records[row].text, derive_seed(config.seed, text)) for row in rows}
    made: Rewrites = {name: {} for name in plan.edits}
    tasks = [(name, row) for name, edit in plan.edits.items() for row in rows if edit.is_innocent or row in sources]
    with progress("Edits", len(tasks)) as advance:
        for name, row in tasks:
            text, seed = seeded[row]
            made[name][row] = plan.edits[name](text, config.evaluation.share_of(name), seed)
            advance(1)
    for name, attack in plan.own.items():
        made[name] = dict(zip(sources, attack([source.text for source in sources.values()]), strict=True))
    return made


def by_model(plan: EvaluationPlan, inputs: Inputs, backend: CachedBackend) -> tuple[Rewrites, list[str]]:
    """The rewrites of each method that has a language model, and notes on the sample and on what was cut off."""
    config, settings, sample = plan.config, plan.config.evaluation, plan.sample(inputs)
    sources = list(sample.values())
    counts = {name: settings.best_of if name == BEST_OF_N else 1 for name in plan.policies}
    backend.rewrite([(plan.policies[name], count) for name, count in counts.items()], sources)  # Loads each model once.
    attacked = rewrite_once(backend, {k: v for k, v in plan.policies.items() if k != BEST_OF_N}, sources)
    if untrained := plan.policies.get(BEST_OF_N):
        best_of = BestOf(BEST_OF_N, untrained, settings.best_of, plan.choosers)
        attacked[BEST_OF_N] = best_of.attack(backend, config, sources)
    notes = [note for _, own in attacked.values() for note in own]
    if attacked and len(sample) < len(inputs.sources):
        drawn = f"a random sample of {len(sample):,} of the {len(inputs.sources):,} AI texts"
        notes.insert(0, f"The paraphrasers rewrote {drawn}. For more, set evaluation.rewritten_texts.")
    return {name: dict(zip(sample, texts, strict=True)) for name, (texts, _) in attacked.items()}, notes
