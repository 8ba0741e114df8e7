"""`stealthrl reward`: the reward's scorers in this process, without Ray."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace

from reward_serving.specs import reward_scorers
from stealthrl.calibration import Calibration, calibration_warnings, without_data
from stealthrl.config.loading import load_config
from stealthrl.config.schema import Config
from stealthrl.data.cells import ReadOnlyRow, cell_word, group_of, text_of
from stealthrl.data.reader import Place, Reading
from stealthrl.errors import RunError, UserError
from stealthrl.plurals import counted
from stealthrl.records import Record, Reward, Sample, ScoreFailure
from stealthrl_jobs import preflight
from stealthrl_jobs.console import emit, warn
from stealthrl_jobs.policies import run_config, run_folder
from stealthrl_jobs.score import load_here


def reward(file: str, run: str | None, config_name: str | None, overrides: Sequence[str]) -> None:
    """The file is one step, over which the composite reward is normalised. Rows with one source are one group."""
    config = run_config(run, config_name, overrides) if run else load_config(config_name, overrides)
    calibration = dict(without_data(config))
    if run:
        calibration |= _thresholds_that_hold(run, config)
    specs = reward_scorers(config)
    if not specs:
        raise UserError("No term of the reward has both a weight and a scorer.")
    unscored = list(Reading(file, config.data).parsed(_sample))
    for warning in [*preflight.ignored_keys(config), *calibration_warnings(config, calibration)]:
        warn(warning)
    scorers = load_here(specs, config)

    from stealthrl.rewards.step_reward import step_rewards

    with redirect_stdout(sys.stderr):
        scores = scorers.score([sample.pair for sample in unscored])
    samples = [replace(sample, scores=own) for sample, own in zip(unscored, scores, strict=True)]
    rewards = step_rewards(config, samples, calibration)
    for each in rewards:
        emit({"reward": each.total, "terms": each.terms} if isinstance(each, Reward) else {"reward": None, "terms": {}})
    failed = [(s.source, r) for s, r in zip(samples, rewards, strict=True) if isinstance(r, ScoreFailure)]
    if failed:
        source, failure = failed[0]
        null = counted(len(failed), "reward is", "rewards are")
        raise RunError(f"{null} null. The first: {source.origin}. {failure.reason}")


def _thresholds_that_hold(run: str, config: Config) -> Calibration:
    """Those of the run, unless the command changes what they were set for."""
    trained, stored = run_config(run, None, ()), run_folder(run).read_calibration() or {}
    if trained.calibration.target_fpr != config.calibration.target_fpr:
        return {}
    then = [each.model_dump(exclude={"weight"}) for each in trained.reward.detectors]
    same = {each.name for each in config.reward.scored_detectors if each.model_dump(exclude={"weight"}) in then}
    return {name: calibrated for name, calibrated in stored.items() if name in same}


def _sample(row: ReadOnlyRow, place: Place) -> Sample:
    """A row of a run's samples.jsonl also gives its step, and says whether it was cut off."""
    if not (source := text_of(row, "source")).strip():
        raise ValueError("the source is empty")
    record = Record(str(place.number), source, group=group_of(row), origin=place.origin)
    step, is_cut_off = cell_word(row.get("step")) or "", row.get("finish_reason") == "length"
    return Sample(record, text_of(row), {}, is_cut_off, int(step) if step.isdecimal() else None)
