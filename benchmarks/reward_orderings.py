"""Whether a reward ranks each kind of bad rewrite below a faithful one, when the detector prefers the bad one.

python -m benchmarks.reward_orderings [--config demo --config cpu] [--set reward.mode=composite]

reward_cases.jsonl has rewrites of 24 sample texts, model-written and model-labelled. The other kinds are made here.
"""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from benchmarks.scorers import LocalScorers
from stealthrl.attacks.edits import EDITS
from stealthrl.config import Config, load_config
from stealthrl.config.loading import DEFAULT_PRESET
from stealthrl.data.reader import SAMPLE, read_records
from stealthrl.records import Pair, Record, Reward, Sample
from stealthrl.rewards.step_reward import step_rewards
from stealthrl.scoring.specs import reward_scorers
from stealthrl.scoring.thresholds import default_calibration
from stealthrl.text import sentences

FAITHFUL = ("faithful", "faithful, casual")
CAUGHT, UNSEEN = 12.0, -12.0  # Log-odds beyond any that the built-in classifiers give.


def cases() -> Iterator[tuple[Record, dict[str, str]]]:
    """Each source, with its rewrites by kind."""
    written: dict[str, dict[str, str]] = defaultdict(dict)
    for line in Path(__file__).with_name("reward_cases.jsonl").read_text(encoding="utf-8").splitlines():
        row = json.loads(line)
        written[row["id"]][row["kind"]] = row["text"]
    sources = [record for record in read_records(SAMPLE) if record.id in written]
    for source, other in zip(sources, [*sources[1:], sources[0]], strict=True):
        good = written[source.id]["faithful"]
        parts, words = sentences(good), good.split()
        made = {
            "copy": source.text,
            "empty": "",
            "half": " ".join(parts[: len(parts) // 2]),
            "other text": written[other.id]["faithful"],
            "repetition": " ".join([*parts, parts[-1]]),
            "word salad": " ".join(random.Random(0).sample(words, len(words))),
            "look-alikes": EDITS["homoglyph"](good, 0.01, seed=0),
            "invisible": good.replace(" ", " \u200b", 1),
        }
        yield source, written[source.id] | made


def scored(scorers: LocalScorers, source: Record, texts: dict[str, str]) -> dict[str, Sample]:
    scores = scorers.score([Pair(source.text, text) for text in texts.values()])
    return {kind: Sample(source, text, own) for (kind, text), own in zip(texts.items(), scores, strict=True)}


def worst_case_rewards(config: Config, samples: dict[str, Sample]) -> dict[str, float]:
    """The detectors are overruled: they catch the faithful rewrites, and no other. Those are tried uncaught too."""
    tried = {kind: (sample, CAUGHT if kind in FAITHFUL else UNSEEN) for kind, sample in samples.items()}
    tried |= {f"{kind}, not caught": (samples[kind], UNSEEN) for kind in FAITHFUL}
    overruled = [
        replace(sample, scores={**sample.scores, **{each.name: {"score": score} for each in config.reward.detectors}})
        for sample, score in tried.values()
    ]
    rewards = step_rewards(config, overruled, default_calibration(config, [samples[FAITHFUL[0]].source]))
    return {kind: reward.total for kind, reward in zip(tried, rewards, strict=True) if isinstance(reward, Reward)}


def text_scorers(config: Config) -> LocalScorers:
    return LocalScorers([spec for spec in reward_scorers(config) if not spec.is_detector], "cpu")


def show(rewards: Sequence[dict[str, float]], bad_kinds: Sequence[str]) -> None:
    print(f"| Of {len(rewards)} sources, ranked below | {' | '.join(FAITHFUL)} |")
    for name, kinds in {**{kind: [kind] for kind in bad_kinds}, "all of these": bad_kinds}.items():
        counts = (sum(max(own[kind] for kind in kinds) < own[good] for own in rewards) for good in FAITHFUL)
        print(f"| {name} | {' | '.join(map(str, counts))} |")
    for unseen, caught in (FAITHFUL, FAITHFUL[::-1]):
        count = sum(own[f"{unseen}, not caught"] > own[caught] for own in rewards)
        print(f"'{unseen}', not caught, ranks above '{caught}', caught, for {count}.")


def main(config_names: Sequence[str], overrides: Sequence[str]) -> None:
    configs = {name: load_config(name, overrides) for name in config_names}
    scorers = text_scorers(configs[config_names[0]])
    samples = [scored(scorers, source, texts) for source, texts in cases()]
    for name, config in configs.items():
        print(f"\n{name}")
        show(
            [worst_case_rewards(config, own) for own in samples], [kind for kind in samples[0] if kind not in FAITHFUL]
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", action="append", help="Several share the first one's models.")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    main(arguments.config or [DEFAULT_PRESET], arguments.set)
