"""The commands that score, attack, evaluate and repair."""

from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option

import stealthrl
from stealthrl.attacks.edits import EDITS
from stealthrl.attacks.paraphrase import paraphrase_stages
from stealthrl.evaluation.plan import EvaluationPlan, own_attacks
from stealthrl.evaluation.requirements import NAMES
from stealthrl.evaluation.score_rows import name_and_source
from stealthrl.hardening.plan import RepairPlan
from stealthrl.training.run_folder import load_policy
from stealthrl_jobs.cli import options as shared
from stealthrl_jobs.cli.options import Commands, Many, call, emit, submit_if_remote
from stealthrl_jobs.output.destination import new_folder_name
from stealthrl_jobs.process import REQUIREMENT_FAILED, in_job

app = Commands()
Pairs = Annotated[str, Argument(metavar="FILE", help="Rows with a `source` and its rewrite as `text`.")]
_METHODS = (
    f"none, edits, or one of them ({', '.join(EDITS)}), untrained, policy, best-of-n, or python:module:callable. "
    "Repeatable. By default all."
)
_REQUIREMENTS = f"Exits with 3 unless this holds, also with <=. NAME is one of {', '.join(NAMES)}."


@app.command()
def paraphrase(
    texts: shared.File,
    run: Annotated[str | None, Option(metavar="DIR", help="A run folder. The default is the untrained model.")] = None,
    judge: Annotated[bool, Option("--judge", help="Prints judged rows, for `evaluate --scores`.")] = False,
    out: shared.Out = None,
    config: shared.ConfigName = None,
    overrides: shared.Settings = None,
    resume: shared.Resume = False,
    backend: shared.Backend = None,
    address: shared.Address = None,
) -> None:
    """Rewrites each text with a run's policy.

    Example: stealthrl paraphrase essays.jsonl --run runs/first > rewrites.jsonl
    """
    options = dict(locals())
    policy = partial(load_policy, preset_or_file=config, overrides=overrides or ())
    submit_if_remote(options, lambda local: paraphrase_stages(policy(local.get(run or "")).config, judge))
    out = out or (new_folder_name() if in_job() and not resume else None)  # A job's rows must outlast its log.
    call(stealthrl.paraphrase, options, out=out, on_row=emit)


@app.command()
def evaluate(
    data: Annotated[Many, Option(metavar="FILE", help="Labelled texts. Repeatable. By default a sample.")] = None,
    scores: Annotated[
        Many, Option(metavar="[NAME=]FILE", help="Scores made elsewhere, with labels or with --data's ids. Repeatable.")
    ] = None,
    calibration: Annotated[Many, Option(metavar="FILE", help="Human rows to set thresholds. Repeatable.")] = None,
    runs: shared.Runs = None,
    detectors: shared.Detectors = None,
    methods: Annotated[Many, Option("--method", metavar="NAME", help=_METHODS)] = None,
    rewrites: Annotated[Many, Option(metavar="FILE", help="Rewrites made elsewhere. Repeatable.")] = None,
    fpr: Annotated[Many, Option(metavar="X...", help="Target false positive rates. By default 0.01 and 0.05.")] = None,
    thresholds: Annotated[Many, Option("--threshold", metavar="NAME=X", help="A score, or a probability.")] = None,
    require: Annotated[Many, Option(metavar="'NAME>=X'...", help=_REQUIREMENTS)] = None,
    by: shared.By = None,
    out: shared.Out = None,
    config: shared.ConfigName = None,
    overrides: shared.Settings = None,
    resume: shared.Resume = False,
    backend: shared.Backend = None,
    address: shared.Address = None,
) -> None:
    """Audits detectors: what they catch, whom they wrongly accuse, and what gets past them.

    Example: stealthrl evaluate --data test.jsonl --detector binoculars --method edits --require 'tpr>=0.5' --out audit
    """
    options = dict(locals())
    plan = partial(EvaluationPlan, config=config, overrides=overrides or (), detectors=detectors or ())
    uploads = {key: [name_and_source(each)[1] for each in options[key] or ()] for key in ("scores", "calibration")}
    modules = [attack.target for attack in own_attacks(() if scores else methods or ()).values() if attack.target]
    submit_if_remote(options | uploads, lambda local: [] if scores else plan(local).stages(), modules)
    if call(stealthrl.evaluate, options, out=out or (None if resume else new_folder_name())).passed is False:
        raise Exit(REQUIREMENT_FAILED)


@app.command()
def harden(
    detector: Annotated[str, Option(metavar="NAME", help="To repair. Only a classifier is fine-tuned.")],
    data: Annotated[list[str], Option(metavar="FILE", help="Human and AI texts with their labels. Repeatable.")],
    runs: shared.Runs = None,
    human: Annotated[Many, Option(metavar="FILE", help="More human texts, which need no label. Repeatable.")] = None,
    test: Annotated[Many, Option(metavar="FILE", help="Texts for controls and adaptive attacks. Repeatable.")] = None,
    rounds: Annotated[int | None, Option(metavar="N", help="Repairs N times, and attacks each result anew.")] = None,
    by: shared.By = None,
    out: shared.Out = None,
    config: shared.ConfigName = None,
    overrides: shared.Settings = None,
    resume: shared.Resume = False,
    backend: shared.Backend = None,
    address: shared.Address = None,
) -> None:
    """Fine-tunes a detector on a policy's rewrites, and on the writers whom it accuses most.

    Without --run, it trains the policy first, by default with the `cpu` preset. It exits with 3 if the result is worse
    than the old detector.

    Example: stealthrl harden --detector roberta-base-openai-detector --data essays.jsonl --run runs/first --out repair
    """
    options = dict(locals())
    submit_if_remote(options, lambda local: RepairPlan(detector, local, config, overrides or ()).stages(True))
    if call(stealthrl.harden, options).passed is False:
        raise Exit(REQUIREMENT_FAILED)


@app.command()
def score(
    texts: shared.File,
    detector: shared.Detectors = None,
    config: shared.ConfigName = None,
    overrides: shared.Settings = None,
    backend: shared.Backend = None,
) -> None:
    """Prints each text's detector scores. Higher means AI.

    Example: stealthrl score essays.jsonl --detector fast-detectgpt
    """
    call(stealthrl.score, locals(), on_row=emit)


@app.command()
def judge(
    pairs: Pairs,
    entailment: Annotated[bool, Option("--entailment", help="Adds whole-passage entailment, as in papers.")] = False,
    config: shared.ConfigName = None,
    overrides: shared.Settings = None,
    backend: shared.Backend = None,
) -> None:
    """Prints whether each rewrite keeps the meaning of its source, and if not, why.

    Example: stealthrl judge pairs.jsonl
    """
    call(stealthrl.judge, locals(), on_row=emit)


@app.command()
def reward(
    pairs: Pairs,
    run: Annotated[str | None, Option(metavar="DIR", help="Takes this run's config and calibration.")] = None,
    config: shared.ConfigName = None,
    overrides: shared.Settings = None,
    backend: shared.Backend = None,
) -> None:
    """Prints each rewrite's reward, term by term.

    Example: stealthrl reward pairs.jsonl --set reward.mode=composite
    """
    call(stealthrl.reward, locals(), on_row=emit)
