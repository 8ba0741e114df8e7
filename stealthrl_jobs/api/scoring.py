"""Scoring texts with detectors, and rewrites with the judge and the reward."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from stealthrl.config import Config, DetectorConfig, load_config, named_detectors
from stealthrl.config.loading import keys_in_file, keys_in_overrides
from stealthrl.data.cells import cell_text
from stealthrl.data.reader import Reading, sample_of
from stealthrl.data.settings import name_unused_keys
from stealthrl.errors import RunError, UserError
from stealthrl.meaning.verdicts import verdict_of, verdict_with_entailment
from stealthrl.messages import counted, warn
from stealthrl.protocols import Backend, JoinedScorer, RunningScorer
from stealthrl.records import Pair, Row, Sample, Score, ScoreFailure
from stealthrl.scoring.specs import detector_spec, judge_spec, reward_scorers, sharing_models
from stealthrl.scoring.thresholds import calibration_warnings, default_calibration
from stealthrl.stages import Stage, reward_stage, with_own_resources
from stealthrl.text import count_words
from stealthrl.training.calibration import recalibrated
from stealthrl.training.run_folder import reusable_thresholds
from stealthrl_jobs.api.arguments import listed, records_of, run_folder, settings, sources_of, with_detectors
from stealthrl_jobs.api.types import Data, Detectors, Overrides, PathLike, Settings, ignore
from stealthrl_jobs.runtime.prepare import BackendName, prepare

_TEXTS_AT_ONCE = 64
_CARRIED = ("label", "group", "document", "domain", "generator", "method", "rewrite_of")  # For `evaluate --scores`.
_Keep = Callable[[Mapping[str, Score]], None]


def score(
    texts: Data,
    detector: Detectors = (),
    *,
    config: PathLike | None = None,
    overrides: Overrides = (),
    backend: BackendName | None = None,
    on_row: Callable[[Row], None] = ignore,
) -> list[Any]:
    """Scores each text. Higher means AI, and None that the text is too short to judge.

    One detector gives a number for each text. A list of them, or by default the config's, gives a dict by their names.
    `on_row` gets each `{"id", "scores"}` as soon as it is known, with `reasons` for any None. If a detector fails on a
    text, the others are still scored, and then RunError is raised.
    """
    loaded = load_config(*(given := settings(config, overrides)))
    detectors = named_detectors(listed(detector), loaded.detectors) or loaded.reward.detectors
    if not detectors:
        raise UserError("Name a detector with --detector.")
    records, names = records_of(texts, loaded.data), [each.shown_as for each in detectors]
    rows: list[Row] = []
    failures: list[str] = []
    too_short: list[str] = []

    def keep(found: Mapping[str, Score]) -> None:
        record, own = records[len(rows)], {each.shown_as: found[each.name] for each in detectors}
        rows.append({name: each["score"] if isinstance(each, dict) else None for name, each in own.items()})
        failures.extend(f"'{n}' on {record.origin}. {s.reason}" for n, s in own.items() if isinstance(s, ScoreFailure))
        reasons = {
            n: _why_null(d, record.text, own[n]) for n, d in zip(names, detectors, strict=True) if rows[-1][n] is None
        }
        too_short.extend(f"{record.origin}. {why}" for name, why in reasons.items() if own[name] is None)
        carried = {key: value for key in _CARRIED if (value := cell_text(record.columns.get(key)))}
        on_row({"id": record.id, "scores": rows[-1], **carried, **({"reasons": reasons} if reasons else {})})

    def stage(config: Config) -> Stage:
        return Stage(config, scorers=sharing_models(detector_spec(each, config) for each in detectors))

    loaded = loaded.updated({"evaluation.detectors": detectors})
    _with_scorers(
        "score", given, stage, loaded, backend, partial(_score_all, [Pair("", r.text) for r in records], keep)
    )
    if too_short:
        warn(f"{counted(len(too_short), 'score is', 'scores are')} null. The first: {too_short[0]}")
    if failures:
        failed = counted(len(failures), "score failed and is", "scores failed and are")
        raise RunError(f"{failed} null. The first: {failures[0]}")
    is_single = listed(detector) == [detector]  # Not in a list.
    return [row[names[0]] for row in rows] if is_single else rows


def _why_null(detector: DetectorConfig, text: str, score: Score) -> str:
    if isinstance(score, ScoreFailure):
        return score.reason
    if (count := count_words(text)) < detector.min_words:
        return f"It is too short: {counted(count, 'word')}, where min_words is {detector.min_words}."
    return "It has too few tokens, or too little to tell them apart, for this statistic."


def judge(
    pairs: Data,
    *,
    entailment: bool = False,
    config: PathLike | None = None,
    overrides: Overrides = (),
    backend: BackendName | None = None,
    on_row: Callable[[Row], None] = ignore,
) -> list[Row]:
    """Judges rows of a `source` and its rewrite `text`. Returns `{"faithful", "strict", "reasons"}` for each.

    A row's `id` is passed on. `entailment` adds that of the whole passages, as papers report it. `on_row` gets each row
    as soon as it is known.
    """
    loaded = load_config(*(given := settings(config, overrides)))
    samples, rows = _read_pairs(pairs, loaded), list[Row]()

    def keep(found: Mapping[str, Score]) -> None:
        sample, (score,) = samples[len(rows)], found.values()
        if isinstance(score, ScoreFailure):
            raise RunError(f"The judge failed on {sample.source.origin}. {score.reason}")
        named = {"id": name} if (name := cell_text(sample.source.columns.get("id"))) else {}
        rows.append({**named, **(verdict_with_entailment if entailment else verdict_of)(sample.pair, score)})
        on_row(rows[-1])

    def stage(config: Config) -> Stage:
        return Stage(config, scorers=[judge_spec(config, whole_passages=entailment)])

    _with_scorers("judge", given, stage, loaded, backend, partial(_score_all, [each.pair for each in samples], keep))
    return rows


def reward(
    pairs: Data,
    *,
    run: PathLike | None = None,
    detectors: Detectors = (),
    config: PathLike | None = None,
    overrides: Overrides = (),
    backend: BackendName | None = None,
    on_row: Callable[[Row], None] = ignore,
) -> list[Row]:
    """Returns `{"reward", "terms", "reasons"}` for each row of a `source` and its rewrite `text`, as one step would.

    `run` supplies its config and thresholds, and `detectors` replace the config's. If a scorer fails on a row,
    `on_row` still gets every row, and then RunError is raised.
    """
    folder, given = None if run is None else run_folder(run), settings(config, overrides)
    loaded = (folder.config_for_use if folder else load_config)(*given)
    if folder and "scoring.dtype" not in (*keys_in_overrides(given[1]), *keys_in_file(given[0])):
        loaded = loaded.updated({"scoring.dtype": folder.read_config().scoring.dtype})  # As its rewards were scored.
    loaded = with_detectors(loaded, detectors)
    if not reward_scorers(loaded):
        raise UserError("No term of the reward has both a weight and a scorer.")
    samples = _read_pairs(pairs, loaded)
    sources, stored = [sample.source for sample in samples], reusable_thresholds(folder, loaded) if folder else {}
    calibration = {**default_calibration(loaded, sources), **stored}
    for warning in calibration_warnings(loaded, calibration):
        warn(warning)
    scores: list[Mapping[str, Score]] = []

    async def work(scorers: Sequence[RunningScorer]) -> None:
        if folder and stored:
            of_detectors = JoinedScorer([each for each in scorers if each.spec.is_detector])
            calibration.update(await recalibrated(stored, loaded, sources, folder.read_human_rows(), of_detectors))
        await _score_all([each.pair for each in samples], scores.append, scorers)

    _with_scorers("reward", given, reward_stage, loaded, backend, work)

    from stealthrl.rewards.step_reward import step_rewards

    samples = [replace(sample, scores=own) for sample, own in zip(samples, scores, strict=True)]
    rows: list[Row] = []
    failures = []
    for sample, found in zip(samples, step_rewards(loaded, samples, calibration), strict=True):
        if isinstance(found, ScoreFailure):
            failures.append(f"{sample.source.origin}. {found.reason}")
            rows.append({"reward": None, "terms": {}, "reasons": []})
        else:
            rows.append({"reward": found.total, "terms": found.terms, "reasons": found.reasons})
        on_row(rows[-1])
    if failures:
        raise RunError(f"{counted(len(failures), 'reward is', 'rewards are')} null. The first: {failures[0]}")
    return rows


def _read_pairs(pairs: Data, config: Config) -> list[Sample]:
    name_unused_keys(sources := sources_of(pairs, "pairs"), config.data)
    return [each for source in sources for each in Reading(source, config.data).parsed(sample_of)]


def _with_scorers(
    command: str,
    given: Settings,
    stage: Callable[[Config], Stage],
    config: Config,
    backend: BackendName | None,
    work: Callable[[Sequence[RunningScorer]], Awaitable[None]],
) -> None:
    """Loads a stage's scorers together, and does the work with them."""
    runtime = prepare(command, given, [stage(config := with_own_resources(config))], backend)

    async def load_and_work(opened: Backend) -> None:
        async with opened.scorers(stage(runtime.pinned(config))) as scorers:
            await work(scorers)

    with runtime.backend() as opened:
        opened.run(load_and_work(opened))


async def _score_all(pairs: Sequence[Pair], keep: _Keep, scorers: Sequence[RunningScorer]) -> None:
    """Passes on each pair's scores in order, failures among them."""
    for start in range(0, len(pairs), _TEXTS_AT_ONCE):
        for found in await JoinedScorer(scorers).score(pairs[start : start + _TEXTS_AT_ONCE]):
            keep(found)
