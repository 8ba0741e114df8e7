"""Which methods meet which detectors in an evaluation, and how each detector stands to what was trained."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from reward_serving.specs import ScorerSpec, detector_spec, judge_spec, quality_spec, reward_scorers, semantic_spec
from stealthrl.config.loading import named_detectors
from stealthrl.config.schema import Config
from stealthrl.data.cells import UNTOUCHED
from stealthrl.errors import UserError, suggest
from stealthrl.evaluation.table import Relation
from stealthrl.models.hub import ModelRef
from stealthrl_jobs import preflight
from stealthrl_jobs.policies import Policy, load_policy, run_folder

BEST_OF_N, HOMOGLYPH = "best-of-n", "homoglyph"


@dataclass(frozen=True)
class EvaluationRequest:
    data: Sequence[str] = ()
    scores: str | None = None
    calibration: str | None = None
    runs: Sequence[str] = ()
    detectors: Sequence[str] = ()
    methods: Sequence[str] = ()
    rewrites: Sequence[str] = ()
    thresholds: Sequence[str] = ()
    by: Sequence[str] = ()
    out: str | None = None
    config_name: str | None = None
    overrides: Sequence[str] = ()
    resume: bool = False


class Lineup:
    """The config is the first run's, with the command's own laid over it."""

    def __init__(self, request: EvaluationRequest, made_elsewhere: Sequence[str], has_sources: bool = True) -> None:
        runs = list(dict.fromkeys(request.runs))
        loaded = [load_policy(run, request.config_name, request.overrides) for run in runs]
        loaded = loaded or [load_policy(None, request.config_name, request.overrides)]
        self.runs = dict(zip(method_names(runs), runs, strict=True))
        self.trained = {name: run_folder(run).read_config() for name, run in self.runs.items()}
        self.config = _with_detectors(loaded[0].config, request.detectors, [policy.config for policy in loaded])

        policies = _policies(dict(zip(self.runs or ["policy"], loaded, strict=True)))
        if taken := next((name for name in made_elsewhere if name in self.runs), None):
            raise UserError(f"'{taken}' is the method of --run, and of rewrites in a file. Rename the file's.")
        # A file's rewrites keep their name, and take the place of ours.
        policies = {name: policy for name, policy in policies.items() if name not in made_elsewhere}
        self.methods = chosen_methods(request.methods, [UNTOUCHED, *policies, HOMOGLYPH, *made_elsewhere])
        if not has_sources:
            self.methods = [UNTOUCHED]
        self.policies = {name: policy for name, policy in policies.items() if name in self.methods}
        choosers = next(iter(self.trained.values()), self.config).reward.detectors
        self.choosers = choosers if BEST_OF_N in self.policies else []
        if BEST_OF_N in self.policies and not choosers:
            if BEST_OF_N in request.methods:
                raise UserError(f"{BEST_OF_N} is chosen by the training detectors, and reward.detectors is empty.")
            self.methods.remove(BEST_OF_N)
            del self.policies[BEST_OF_N]

    @property
    def rewrites_anything(self) -> bool:
        return len(self.methods) > 1

    def detector_specs(self) -> list[ScorerSpec]:
        return [detector_spec(detector, self.config) for detector in self.config.evaluation.detectors]

    def chooser_specs(self) -> list[ScorerSpec]:
        return [detector_spec(detector, self.config) for detector in self.choosers]

    def scorers(self) -> list[ScorerSpec]:
        of_rewrites = [
            spec(self.config) for spec in (semantic_spec, quality_spec, judge_spec) if self.rewrites_anything
        ]
        return list(dict.fromkeys([*self.detector_specs(), *self.chooser_specs(), *of_rewrites]))

    def pin_models(self) -> None:
        self.config = preflight.pin(self.config, preflight.scorer_models(self.scorers()))
        for name, policy in self.policies.items():
            self.policies[name] = Policy(
                preflight.pin(policy.config, [preflight.policy_model(policy.config)]), policy.adapter
            )
        if self.rewrites_anything:
            check_judge(self.config, self.trained.values())

    def relations(self, spec: ScorerSpec) -> dict[str, Relation]:
        """By each method that was tuned against some scorers, and under `none` the closest of all."""
        tuned = {name: _reward_terms(config) for name, config in self.trained.items()}
        tuned[BEST_OF_N] = self.chooser_specs()
        tuned[UNTOUCHED] = [term for terms in tuned.values() for term in terms]
        return {name: _relation(spec, terms) for name, terms in tuned.items()}


def check_judge(config: Config, trained: Iterable[Config]) -> None:
    if _relation(judge_spec(config), [term for each in trained for term in _reward_terms(each)]) != "held out":
        raise UserError(f"The judge '{config.evaluation.judge}' was part of the reward. Set another evaluation.judge.")


def hub_revisions(config: Config) -> dict[str, str]:
    """A folder is taken as it is now, whatever it held when the run was trained."""
    return {name: pinned for name, pinned in config.revisions.items() if not ModelRef(name).is_folder}


def _with_detectors(config: Config, names: Sequence[str], of_runs: Sequence[Config]) -> Config:
    trained_against = {each.name: each for other in reversed(of_runs) for each in other.reward.detectors}
    known = [*config.evaluation.detectors, *trained_against.values()]
    by_name = {each.name: each for each in reversed(known)}
    default = [each.name for other in of_runs for each in other.reward.detectors]
    chosen = names or [*default, *(each.name for each in config.evaluation.detectors)]
    detectors = [by_name.get(each.name, each) for each in named_detectors(config, chosen)]
    if not detectors:
        raise UserError("Name a detector with --detector.")
    evaluation = config.evaluation.model_copy(update={"detectors": detectors})
    passed_over = set(by_name) - {each.name for each in [*detectors, *config.reward.detectors]}
    resources = {name: asked for name, asked in config.resources.items() if name not in passed_over}
    return config.model_copy(
        update={"evaluation": evaluation, "revisions": hub_revisions(config), "resources": resources}
    )


def method_names(runs: Sequence[str]) -> list[str]:
    if len(runs) == 1:
        return ["policy"]
    names = [Path(run).name for run in runs]
    return [f"policy:{name}" for name in (names if len(set(names) - {""}) == len(runs) else runs)]


def _policies(loaded: dict[str, Policy]) -> dict[str, Policy]:
    """Runs with another model or prompt than the first have an untrained baseline of their own."""
    baselines: dict[object, tuple[str, Policy]] = {}
    for name, policy in loaded.items():
        config = policy.config
        base = (config.model, config.rollout.model_copy(update={"group_size": 2}))
        baselines.setdefault(
            base, (name.replace("policy", "untrained", 1) if baselines else "untrained", Policy(config, None))
        )
    untrained = dict(baselines.values())
    trained = {name: policy for name, policy in loaded.items() if policy.adapter}
    return {**untrained, **trained, BEST_OF_N: untrained["untrained"]}


def chosen_methods(asked: Sequence[str], offered: Sequence[str]) -> list[str]:
    """`policy` stands for every run's, and `none` is always chosen."""
    known = list(dict.fromkeys(offered))
    for name in asked:
        if not any(name in (method, method.partition(":")[0]) for method in known):
            hint = "It needs --run." if name == "policy" else suggest(name, known)
            raise UserError(f"There is no method '{name}'. {hint}")
    return [name for name in known if not asked or {name, name.partition(":")[0]} & {UNTOUCHED, *asked}]


def _reward_terms(config: Config) -> list[ScorerSpec]:
    return [part for spec in reward_scorers(config) for part in spec.parts]


def _relation(spec: ScorerSpec, terms: Sequence[ScorerSpec]) -> Relation:
    def essence(scorer: ScorerSpec) -> tuple[object, ...]:
        statistic = scorer.name if scorer.kind == "zero-shot" else None
        return scorer.kind, statistic, scorer.target, [model.revision or model.hub_name for model in scorer.models]

    def marks(scorer: ScorerSpec) -> set[str]:
        return {mark for model in scorer.models for mark in (model.hub_name, model.revision) if mark}

    if any(essence(term) == essence(spec) for term in terms):
        return "trained against"
    return "related" if any(marks(term) & marks(spec) for term in terms) else "held out"
