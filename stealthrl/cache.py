"""Rewrites and scores on a backend, and keeps each result under a hash of all that decided it.

This is how evaluations, repairs and `paraphrase` resume. Kept scores of a detector are used only if a few of them
come out the same again. A policy or a judge is loaded only if it has work left.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from stealthrl.config import Config
from stealthrl.errors import RunError
from stealthrl.files import append_rows, read_rows, truncate_log
from stealthrl.hashing import key_of
from stealthrl.messages import counted, progress, say, warn
from stealthrl.protocols import Backend, Output, RunningScorer, together
from stealthrl.records import Measures, Pair, Prompt, Record, Row, Score, ScoreFailure
from stealthrl.rewriting import Policy, Rewrite, rewrite, rewrite_seeds
from stealthrl.scoring.specs import NLI_KINDS, ScorerSpec, sharing_models
from stealthrl.scoring.spot_checks import COARSE_SPOT_CHECKS, agree, can_show_change, spread_over
from stealthrl.stages import Stage, rewriting_stage, scoring_stages
from stealthrl.text import count_words

KEPT = "kept"

_SAMPLES_PER_ACTOR = 48
_TOO_COSTLY_TO_CHECK = (*NLI_KINDS, "semantic")  # They are ours, and their identity holds a hash of their weights.
_MAX_WITNESS_CHARACTERS = 100_000

_Callback = Callable[[], None]
_Requests = Mapping[ScorerSpec, Sequence[Pair]]
_Missing = list[tuple[Record, dict[int, str]]]  # Sources, each with the keys of its missing rewrites by their seeds.


class ResultCache:
    """Values by key, in a JSON Lines file. Without a path it lasts as long as the command."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.values: dict[str, Any] = {}
        if path:
            path.parent.mkdir(exist_ok=True)
            truncate_log(path)
            self.values = {row["key"]: row["value"] for row, _ in read_rows(path)}
        self.earlier = set(self.values)  # The keys that an earlier command kept.

    def add(self, values: Mapping[str, Any]) -> None:
        if self._path:
            append_rows(self._path, ({"key": key, "value": value} for key, value in values.items()))
        self.values.update(values)


class CachedBackend:
    """Blocking calls that ask the backend only for what the cache in `output` lacks."""

    def __init__(self, backend: Backend, output: Output | None, seed: int) -> None:
        self.backend = backend
        self._output, self._seed = output, seed
        folder = output.folder / KEPT if output else None
        self._rewrites = ResultCache(folder and folder / "rewrites.jsonl")
        self._scores = ResultCache(folder and folder / "scores.jsonl")
        self._prefixes: dict[str, str] = {}  # By a scorer's identity, once its kept scores have been checked.
        self._records: dict[str, Row] = {}  # Each scorer's generation and witnesses, kept with the next scores.
        self._asked: dict[str, set[str]] = {"rewrite": set(), "score": set()}

    @property
    def has_results(self) -> bool:
        return bool(self._rewrites.values or self._scores.values)

    def rewrite(
        self, asked: Sequence[tuple[Policy, int]], sources: Sequence[Record], on_batch: _Callback = lambda: None
    ) -> list[list[list[Rewrite]]]:
        """For each policy and each source, that many rewrites. Policies of one model and prompt share a sampler."""
        keys = [[self._keys(policy, source, count) for source in sources] for policy, count in asked]
        self._asked["rewrite"].update(key for by_source in keys for by_seed in by_source for key in by_seed.values())
        by_base: dict[str, dict[str, tuple[Policy, _Missing]]] = defaultdict(dict)
        claimed = set(self._rewrites.values)
        for (policy, _), by_source in zip(asked, keys, strict=True):
            for source, by_seed in zip(sources, by_source, strict=True):
                if missing := {seed: key for seed, key in by_seed.items() if key not in claimed}:
                    claimed.update(missing.values())
                    work = by_base[Policy(policy.config, None).identity()]
                    work.setdefault(policy.identity(), (policy, []))[1].append((source, missing))
        for work in by_base.values():
            self.backend.run(self._sample(list(work.values()), on_batch))
        return [[[self._rewrites.values[key] for key in by_seed.values()] for by_seed in each] for each in keys]

    def kept_rewrite(self, policy: Policy, source: Record, known: Rewrite | None = None) -> Rewrite | None:
        """The source's first rewrite, if it has been made. A `known` one, made without this cache, is added to it."""
        (key,) = self._keys(policy, source, 1).values()
        if known and key not in self._rewrites.values:
            self._rewrites.add({key: known})
        return self._rewrites.values.get(key)

    def score(self, config: Config, requests: _Requests) -> dict[ScorerSpec, list[Measures | None]]:
        """Each scorer's measures of its pairs. None is a text too short to score, and a failure raises."""
        keys = {spec: self._score_keys(config, spec, pairs) for spec, pairs in requests.items()}
        self._asked["score"].update(key for own in keys.values() for key in own.values())
        missing = {spec: {p: k for p, k in own.items() if not self._has(spec, p, k)} for spec, own in keys.items()}
        specs = [spec for spec in missing if missing[spec]]
        specs = sharing_models(specs) if config.scoring.share_models else specs
        joint = Stage(config, scorers=specs)
        for stage in [joint] if specs and self.backend.can_overlap(joint) else scoring_stages(config, specs):
            self.backend.run(self._score(stage, missing))
        return {spec: [self._scores.values[keys[spec][pair]] for pair in pairs] for spec, pairs in requests.items()}

    def score_with(self, config: Config, spec: ScorerSpec, pairs: Sequence[Pair]) -> list[Measures | None]:
        return self.score(config, {spec: pairs})[spec]

    def say_what_was_reused(self) -> None:
        caches = {"rewrite": self._rewrites, "score": self._scores}
        if any(cache.earlier for cache in caches.values()):
            shares = [
                f"{len(own & caches[k].earlier):,} of {counted(len(own), k)}" for k, own in self._asked.items() if own
            ]
            say(f"Reused from {KEPT}/: {' and '.join(shares) or 'nothing'}.")

    def _has(self, spec: ScorerSpec, pair: Pair, key: str) -> bool:
        """Whether the score is kept. An earlier null counts only if the text is still too short for a detector."""
        if self._scores.values.get(key) is None and key in self._scores.earlier and spec.is_detector:
            return count_words(pair.text) < spec.min_words
        return key in self._scores.values

    def _score_keys(self, config: Config, spec: ScorerSpec, pairs: Sequence[Pair]) -> dict[Pair, str]:
        """The pairs' keys. A scorer that no longer gives its kept scores starts a new generation of keys."""
        identity = spec.identity()
        if (
            identity not in self._prefixes
            and self._output
            and not spec.function
            and spec.kind not in _TOO_COSTLY_TO_CHECK
            and spec.dtype == "float32"  # In bfloat16, another batch moves a score as a changed model would.
        ):
            record = self._scores.values.get(identity) or {"generation": 0, "witnesses": []}
            prefix = identity + "+" * record["generation"]
            # Witnesses are texts of the last command. They show a change even if this one asks for other texts.
            known = {pair: key_of(prefix, *pair) for pair in (*pairs, *map(Pair._make, record["witnesses"]))}
            kept = {pair: value for pair, key in known.items() if (value := self._scores.values.get(key))}
            is_valid = self._still_gives(config, spec, kept) if kept else not self._scores.earlier
            self._prefixes[identity] = prefix + "+" * (not is_valid)
            witnesses = spread_over([list(pair) for pair in pairs if len(pair.text) < _MAX_WITNESS_CHARACTERS])
            self._records[identity] = {"generation": record["generation"] + (not is_valid), "witnesses": witnesses}
        return {pair: key_of(self._prefixes.get(identity, identity), *pair) for pair in pairs}

    def _still_gives(self, config: Config, spec: ScorerSpec, kept: Mapping[Pair, Measures]) -> bool:
        by_score = sorted(kept, key=lambda pair: list(kept[pair].values()))
        sample = spread_over(by_score)
        if spec.target and not can_show_change(kept[pair]["score"] for pair in sample):
            sample = spread_over(by_score, COARSE_SPOT_CHECKS)

        async def ask() -> list[Score]:
            async with self.backend.scorers(Stage(config, scorers=[spec])) as (scorer,):
                return [reply[spec.name] for reply in await scorer.score(sample)]

        fresh = [
            _or_raise(spec, pair, score) or {} for pair, score in zip(sample, self.backend.run(ask()), strict=True)
        ]
        names = kept[sample[0]]
        if all(agree([kept[pair].get(name) for pair in sample], [own.get(name) for own in fresh]) for name in names):
            return True
        warn(f"{spec.name} no longer gives the scores that were kept, so every text is scored again.")
        return False

    def _keys(self, policy: Policy, source: Record, count: int) -> dict[int, str]:
        identity = policy.identity()
        return {seed: key_of(identity, source.text, seed) for seed in rewrite_seeds(source, self._seed, count)}

    async def _sample(self, work: Sequence[tuple[Policy, _Missing]], on_batch: _Callback) -> None:
        config = work[0][0].config
        total = sum(len(keys) for _, items in work for _, keys in items)
        async with self.backend.sampler(rewriting_stage(config)) as (sampler, gate):
            untrained = "" if any(policy.adapter for policy, _ in work) else ", untrained"
            say(f"Rewriting with {config.model.name}{untrained}, on {sampler.engine}.")
            with progress("Rewrites", total, self._publish) as advance:
                for policy, batch in _batches(work, sampler.replicas):
                    prompts = [Prompt(source, tuple(keys)) for source, keys in batch]
                    groups = await rewrite(sampler, gate, prompts, policy.adapter, policy.config.rollout)
                    keys = [key for _, by_seed in batch for key in by_seed.values()]
                    self._rewrites.add(dict(zip(keys, chain(*groups), strict=True)))
                    on_batch()
                    advance(len(keys))

    async def _score(self, stage: Stage, missing: Mapping[ScorerSpec, Mapping[Pair, str]]) -> None:
        async with self.backend.scorers(stage) as scorers:
            await together(self._ask(scorer, missing) for scorer in scorers)

    async def _ask(self, scorer: RunningScorer, missing: Mapping[ScorerSpec, Mapping[Pair, str]]) -> None:
        spec = scorer.spec
        # Texts of like length need little padding.
        pairs = sorted(dict.fromkeys(p for part in spec.parts for p in missing[part]), key=lambda p: -len(p.text))
        size = scorer.request_size
        requests = (pairs[start : start + size] for start in range(0, len(pairs), size))  # The tasks share it.
        say(f"Scoring {counted(len(pairs), 'text')} with {spec.name}.")

        async def work(advance: Callable[[int], None]) -> None:
            for request in requests:
                replies = list(zip(request, await scorer.score(request), strict=True))
                scores = [(missing[part].get(p), p, reply[part.name]) for p, reply in replies for part in spec.parts]
                if new := {key: s for key, _, s in scores if key and not isinstance(s, ScoreFailure)}:
                    self._scores.add(self._records | new)
                    self._records = {}
                for _, pair, score in scores:
                    _or_raise(spec, pair, score)
                advance(len(request))

        with progress(spec.name, len(pairs), self._publish) as advance:
            await together(work(advance) for _ in range(scorer.concurrency))

    def _publish(self) -> None:
        if self._output:
            self._output.try_to_publish()


def _batches(work: Sequence[tuple[Policy, _Missing]], replicas: int) -> Iterator[tuple[Policy, _Missing]]:
    for policy, items in work:
        size = max(1, _SAMPLES_PER_ACTOR // max(len(keys) for _, keys in items)) * replicas
        yield from ((policy, items[start : start + size]) for start in range(0, len(items), size))


def _or_raise(spec: ScorerSpec, pair: Pair, score: Score) -> Measures | None:
    if isinstance(score, ScoreFailure):  # Stored as null, it would count as caught.
        raise RunError(f"Scorer '{spec.name}' failed on the text {pair.text[:60]!r}. {score.reason}")
    return score
