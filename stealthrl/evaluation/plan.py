"""Which methods meet which detectors in an evaluation, and how each detector relates to what was trained against."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

from stealthrl.attacks.edits import EDITS
from stealthrl.attacks.own import OwnAttack, Rewriter
from stealthrl.config import Config, DetectorLike, named_detectors
from stealthrl.config.loading import function_name
from stealthrl.data.cells import ORIGINAL
from stealthrl.errors import UserError, brief, suggest
from stealthrl.evaluation.attackers import Attacker
from stealthrl.evaluation.inputs import Inputs
from stealthrl.evaluation.table import Relation
from stealthrl.hashing import derive_seed
from stealthrl.models.hub import with_folders_unpinned
from stealthrl.records import Record
from stealthrl.rewriting import Policy
from stealthrl.scoring.specs import ScorerSpec, detector_spec, judge_spec, quality_spec, reward_scorers, semantic_spec
from stealthrl.stages import Stage, rewriting_stage, scoring_stages
from stealthrl.training.run_folder import RunFolder, load_policy

Runs = Mapping[str, RunFolder]  # By the name that the user gave.

BEST_OF_N = "best-of-n"
ALL_EDITS = "edits"  # Stands for every built-in edit.
MethodLike = str | Rewriter


class EvaluationPlan:
    """An evaluation's methods, detectors and config. The config is the first run's, with the command's overrides."""

    def __init__(
        self, runs: Runs, config: str | None, overrides: Sequence[str], detectors: Sequence[DetectorLike]
    ) -> None:
        folders: list[RunFolder | None] = [*runs.values()] or [None]
        loaded = [load_policy(folder, config, overrides) for folder in folders]
        self.runs = runs_by_method(runs)
        self.trained = {method: folder.read_config() for method, (_, folder) in self.runs.items()}
        self.config = _with_detectors(loaded[0].config, detectors, [policy.config for policy in loaded])
        self.policies = _policies(dict(zip(self.runs or ["policy"], loaded, strict=True)))
        self.methods = [ORIGINAL, *self.policies, *EDITS]  # All there are, until `choose_methods`.
        self.edits, self.own = dict(EDITS), dict[str, OwnAttack]()

        # The choosers are the reward's detectors, which pick the best of n. A callable is not stored with its run, so
        # it is one only if it is given again.
        given = {each.name: each for each in self.config.evaluation.detectors if each.function}
        reward = next(iter(self.trained.values()), self.config).reward
        choosers = [given.get(each.name, each) for each in reward.detectors]
        self.choosers = [each for each in choosers if each.function or not each.name.startswith("callable:")]

    def choose_methods(self, given: Sequence[MethodLike], inputs: Inputs) -> None:
        """Keeps the methods asked for, and those of each --rewrites file of which none is."""
        supplied, self.own = list(inputs.rewrites), own_attacks(given)
        asked = [*(name for name in given if isinstance(name, str)), *self.own]
        if ALL_EDITS in asked:
            asked = [*(name for name in asked if name != ALL_EDITS or name in supplied), *EDITS]
        unnamed = [own for own in inputs.methods_by_file if asked and not any(_is_asked(name, asked) for name in own)]
        asked = [*asked, *chain(*unnamed)]
        if taken := next((name for name in supplied if name in self.runs or name in self.own), None):
            raise UserError(
                f"'{taken}' is the method of --run or --method, and of rewrites in a file. Rename the file's."
            )
        # Rewrites from a file override the built-in method of the same name.
        ours = [name for name in self.policies if name not in supplied]
        if BEST_OF_N in ours and not self.choosers:
            if BEST_OF_N in asked:
                raise UserError(f"{BEST_OF_N} is chosen by the training detectors, and reward.detectors is empty.")
            ours.remove(BEST_OF_N)
        edits = {name: edit for name, edit in EDITS.items() if name not in supplied}
        self.methods = methods = chosen_methods(asked, [ORIGINAL, *ours, *edits, *self.own, *supplied])
        inputs.notes.extend(notes_on_unchosen([*self.runs, *supplied], methods))
        if not inputs.sources:
            self.methods = [name for name in methods if name == ORIGINAL or (name in edits and edits[name].is_innocent)]
        if asked and (idle := [name for name in methods if name not in self.methods]):
            inputs.notes.append(f"There is no AI text to rewrite, so nothing is left for {', '.join(idle)}.")
        self.edits = {name: edit for name, edit in edits.items() if name in self.methods}
        self.own = {name: attack for name, attack in self.own.items() if name in self.methods}
        for attack in self.own.values():
            attack.effect()  # Imports it, so that a mistake costs no work.
        self.policies = {name: self.policies[name] for name in ours if name in self.methods}
        self.choosers = self.choosers if BEST_OF_N in self.policies else []

    @property
    def judged(self) -> list[str]:
        """The methods that need the judge, and so are slow: a model's rewrites, and those from a file."""
        return [name for name in self.methods[1:] if name not in self.edits and name not in self.own]

    def unread_keys(self) -> list[str]:
        """The config keys of the methods that were not chosen."""
        is_read = {self.config.evaluation.share_key(name): name in self.edits for name in EDITS}
        is_read |= {
            "best_of": BEST_OF_N in self.policies,
            "rewritten_texts": bool(self.policies),
            "judge": bool(self.judged),
        }
        return [f"evaluation.{key}" for key in is_read if not is_read[key]]

    def title(self, method: str) -> str | None:
        kind, _, run = method.partition(":")
        if method not in self.policies:
            return self.edits[method].title if method in self.edits else None
        if method == BEST_OF_N:
            return f"Best of {self.config.evaluation.best_of} paraphrases"
        return f"{'Trained' if kind == 'policy' else 'Untrained'} paraphraser{f' of {run}' if run else ''}"

    def attacker(self, method: str) -> Attacker | None:
        if method not in self.policies:
            return None
        policy = self.policies[method]
        return Attacker.of(self.runs[method][1]) if policy.adapter else Attacker(policy.config.model.name)

    def sample(self, inputs: Inputs) -> dict[int, Record]:
        """The AI texts that the language models rewrite, by row. A larger sample contains a smaller one."""
        sources = inputs.sources if self.policies else {}
        drawn = sorted(sources, key=lambda row: derive_seed(self.config.seed, "sample", sources[row].text))
        return {row: sources[row] for row in sorted(drawn[: self.config.evaluation.rewritten_texts])}

    def detector_specs(self) -> list[ScorerSpec]:
        return [detector_spec(detector, self.config) for detector in self.config.evaluation.detectors]

    def chooser_specs(self) -> list[ScorerSpec]:
        return [detector_spec(detector, self.config) for detector in self.choosers]

    def scorers(self) -> list[ScorerSpec]:
        kinds = (semantic_spec, quality_spec, judge_spec) if self.judged else ()
        of_rewrites = [spec(self.config) for spec in kinds]
        return list(dict.fromkeys([*self.detector_specs(), *self.chooser_specs(), *of_rewrites]))

    def stages(self, sources: Sequence[Record] = ()) -> list[Stage]:
        configs = {policy.config.model_dump_json(): policy.config for policy in self.policies.values()}
        rewriting = [rewriting_stage(config, sources) for config in configs.values()]
        return [*rewriting, *scoring_stages(self.config, self.scorers())]

    def pin(self, pinned: Callable[[Config], Config]) -> None:
        """Pins the models' revisions, and checks by them that no run was trained against the judge."""
        self.config = pinned(self.config)
        self.policies = {name: Policy(pinned(each.config), each.adapter) for name, each in self.policies.items()}
        if self.judged:
            check_judge(self.config, self.trained.values())

    def relations(self, spec: ScorerSpec) -> dict[str, Relation]:
        """How a detector relates to what each method was tuned against. `none` gets the closest of these relations."""
        tuned = {name: _reward_terms(config) for name, config in self.trained.items()}
        tuned[BEST_OF_N] = self.chooser_specs()
        tuned[ORIGINAL] = [term for terms in tuned.values() for term in terms]
        return {name: _relation(spec, terms) for name, terms in tuned.items()}


def check_judge(config: Config, trained: Iterable[Config]) -> None:
    if _relation(judge_spec(config), [term for each in trained for term in _reward_terms(each)]) != "held out":
        raise UserError(f"The judge '{config.evaluation.judge}' was part of the reward. Set another evaluation.judge.")


def _with_detectors(config: Config, given: Sequence[DetectorLike], of_runs: Sequence[Config]) -> Config:
    """Sets the detectors to evaluate: those given, or else those of the runs' rewards and of the config."""
    known = [*(each for other in reversed(of_runs) for each in other.reward.detectors), *config.evaluation.detectors]
    default = [*(each for other in of_runs for each in other.reward.detectors), *config.evaluation.detectors]
    if not (detectors := named_detectors(given or [each.name for each in default], known)):
        raise UserError("Name a detector with --detector.")
    passed_over = {each.name for each in known} - {each.name for each in [*detectors, *config.reward.detectors]}
    resources = {name: asked for name, asked in config.resources.items() if name not in passed_over}
    return with_folders_unpinned(config).updated({"evaluation.detectors": detectors, "resources": resources})


def runs_by_method(runs: Runs) -> dict[str, tuple[str, RunFolder]]:
    """Each run's name and folder, under the name of its method: `policy`, or `policy:NAME` if there are several."""
    is_distinct = len({Path(run).name for run in runs} - {""}) == len(runs)
    methods = ["policy"] if len(runs) == 1 else [f"policy:{Path(run).name if is_distinct else run}" for run in runs]
    return dict(zip(methods, runs.items(), strict=True))


def _policies(loaded: dict[str, Policy]) -> dict[str, Policy]:
    """Adds the untrained baselines: one for each model and prompt among the runs."""
    baselines: dict[object, tuple[str, Policy]] = {}
    for name, policy in loaded.items():
        base = (policy.config.model, policy.config.rollout.updated({"group_size": 2}))  # Group size changes no rewrite.
        method = name.replace("policy", "untrained", 1) if baselines else "untrained"
        baselines.setdefault(base, (method, Policy(policy.config, None)))
    untrained = dict(baselines.values())
    trained = {name: policy for name, policy in loaded.items() if policy.adapter}
    return {**untrained, **trained, BEST_OF_N: untrained["untrained"]}


def own_attacks(methods: Sequence[MethodLike]) -> dict[str, OwnAttack]:
    """The user's own attacks among the methods, by name."""
    own: dict[str, OwnAttack] = {}
    for method in methods:
        if callable(method):
            name = function_name(method, None, own)
            own[name] = OwnAttack(name, method)
        elif not isinstance(method, str):
            raise UserError(f"A method is a name or a callable, and not {brief(method)}.")
        elif method.startswith("python:"):
            own[method] = OwnAttack.named(method)
    return own


def chosen_methods(asked: Sequence[str], offered: Sequence[str]) -> list[str]:
    """The offered methods that were asked for. `policy` stands for every run's, and `none` is always chosen."""
    known = list(dict.fromkeys(offered))
    for name in asked:
        if not any(name in (method, method.partition(":")[0]) for method in known):
            hint = "It needs --run." if name == "policy" else suggest(name, known)
            raise UserError(f"There is no method '{name}'. {hint}")
    return [name for name in known if not asked or _is_asked(name, [ORIGINAL, *asked])]


def _is_asked(method: str, asked: Sequence[str]) -> bool:
    return method in asked or method.partition(":")[0] in asked


def notes_on_unchosen(given: Iterable[str], chosen: Collection[str]) -> list[str]:
    names = [name for name in given if name not in chosen]
    return [f"Not evaluated, as --method does not name them: {', '.join(names)}."] if names else []


def _reward_terms(config: Config) -> list[ScorerSpec]:
    return [part for spec in reward_scorers(config) for part in spec.parts]


def _relation(spec: ScorerSpec, terms: Sequence[ScorerSpec]) -> Relation:
    """Whether a scorer is one of a reward's terms, shares a model with one, or neither."""

    def identity(scorer: ScorerSpec) -> tuple[object, ...]:
        name = scorer.name if scorer.kind in ("zero-shot", "python") else None
        return scorer.kind, name, scorer.target, [model.revision or model.hub_name for model in scorer.models]

    def model_ids(scorer: ScorerSpec) -> set[str]:
        return {name for model in scorer.models for name in (model.hub_name, model.revision) if name}

    if identity(spec) in map(identity, terms):
        return "trained against"
    return "related" if any(model_ids(term) & model_ids(spec) for term in terms) else "held out"
