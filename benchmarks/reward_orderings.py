"""Whether a reward ranks each kind of bad rewrite below a faithful one, when the detector prefers the bad one.

python -m benchmarks.reward_orderings [--set reward.mode=composite]

reward_cases.jsonl has rewrites of 24 sample texts, model-written and model-labelled. The other kinds are made here.
"""

import argparse
import json
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from reward_serving.local import LocalScorers
from reward_serving.specs import reward_scorers
from stealthrl.calibration import without_data
from stealthrl.config.loading import load_config
from stealthrl.config.schema import Config
from stealthrl.data.reader import SAMPLE, read_records
from stealthrl.evaluation.wording import sentences, with_homoglyphs
from stealthrl.records import Pair, Record, Reward, Sample
from stealthrl.rewards.step_reward import step_rewards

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
            "look-alikes": with_homoglyphs(good, 0.01, seed=0),
            "invisible": good.replace(" ", " \u200b", 1),
        }
        yield source, written[source.id] | made


def worst_case_rewards(
    config: Config, scorers: LocalScorers, source: Record, texts: dict[str, str]
) -> dict[str, float]:
    """The detectors are overruled: they catch the faithful rewrites, and no other."""
    samples = []
    for (kind, text), scores in zip(
        texts.items(), scorers.score([Pair(source.text, t) for t in texts.values()]), strict=True
    ):
        verdict = {"score": CAUGHT if kind in FAITHFUL else UNSEEN}
        samples.append(Sample(source, text, scores | {each.name: verdict for each in config.reward.detectors}))
    unseen = {each.name: {"score": UNSEEN} for each in config.reward.detectors}
    samples.append(replace(samples[0], scores={**samples[0].scores, **unseen}))
    rewards = step_rewards(config, samples, without_data(config))
    kinds = [*texts, "faithful, not caught"]
    return {kind: reward.total for kind, reward in zip(kinds, rewards, strict=True) if isinstance(reward, Reward)}


def text_scorers(config: Config) -> LocalScorers:
    return LocalScorers([spec for spec in reward_scorers(config) if not spec.is_detector], "cpu")


def main(overrides: Sequence[str]) -> None:
    config = load_config(None, overrides)
    scorers = text_scorers(config)
    rewards = [worst_case_rewards(config, scorers, source, texts) for source, texts in cases()]
    print(f"| Of {len(rewards)} sources, ranked below | {' | '.join(FAITHFUL)} |")
    for kind in (kind for kind in rewards[0] if kind not in FAITHFUL):
        print(f"| {kind} | {' | '.join(str(sum(own[kind] < own[good] for own in rewards)) for good in FAITHFUL)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    main(parser.parse_args().set)
