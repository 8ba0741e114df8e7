"""The work of `stealthrl paraphrase`: plain rewrites, or judged ones beside their originals."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from stealthrl.cache import CachedBackend
from stealthrl.config import Config, load_config
from stealthrl.data.cells import ORIGINAL, as_json, normalized
from stealthrl.data.reader import without_rewrites
from stealthrl.errors import UserError
from stealthrl.files import append_rows, read_rows, truncate_log, write_atomically
from stealthrl.meaning.verdicts import verdict_with_entailment
from stealthrl.messages import counted, warn
from stealthrl.records import Pair, Record, Row
from stealthrl.rewriting import Policy
from stealthrl.scoring.specs import judge_spec
from stealthrl.stages import Stage, rewriting_stage, scoring_stages, with_own_resources
from stealthrl.training.plan import check_same_policy

# Columns from an earlier scoring or judging of the input, which would be mistaken for results of the new rewrites.
_NOT_CARRIED = ("score", "detector", "faithful", "strict", "reasons", "entailment", "finish_reason")


def paraphrase_stages(config: Config, judge: bool, sources: Sequence[Record] = ()) -> list[Stage]:
    judging = scoring_stages(with_own_resources(config), [judge_spec(config)] if judge else [])
    return [rewriting_stage(config, sources), *judging]


class Paraphrase:
    """Rewrites each record once. With `judge` it skips the human texts, and judges the meaning of the rewrites."""

    def __init__(self, policy: Policy, records: Sequence[Record], judge: bool) -> None:
        self.policy, self._judge = policy, judge
        self._records = records = without_rewrites(records) if judge else records
        self.sources = [record for record in records if not (judge and record.label == "human")]
        counts = Counter((record.label == "human", record.id) for record in records)
        if judge and (twin := next((r for r in reversed(records) if counts[r.label == "human", r.id] > 1), None)):
            raise UserError(f"{twin.origin}: the id '{twin.id}' is taken, and it is what ties a rewrite to its source.")
        self._earlier: list[Row] = []

    @property
    def stored_config(self) -> Config:
        """The config with the adapter's hash, which tells a later command whether it has the same policy."""
        config, adapter = self.policy.config, self.policy.adapter
        return config.updated({"revisions": config.revisions | {"adapter": adapter.id if adapter else "none"}})

    def resume(self, file: Path) -> None:
        """Reuses the rewrites in a file, after checking that they are of the same policy and texts."""
        check_same_policy(load_config(str(file.with_name("config.yaml"))), self.stored_config)
        self._earlier = rows = [row for row, _ in read_rows(file)]
        if [(row["id"], normalized(row["source"])) for row in rows] != [
            (row.id, row.text) for row in self.sources[: len(rows)]
        ]:
            raise UserError(f"Cannot resume with other data: {file} holds rewrites of other texts.")

    def run(self, backend: CachedBackend, file: Path | None, on_row: Callable[[Row], None]) -> list[Row]:
        """Returns the rows. Unjudged ones go to `file` and `on_row` in order, each as soon as it is known."""
        policy, sources, rows = self.policy, self.sources, list[Row]()
        for source, row in zip(sources, self._earlier, strict=False):
            backend.kept_rewrite(policy, source, {"text": row["text"], "finish_reason": row["finish_reason"]})

        def pass_on() -> None:
            while len(rows) < len(sources) and (made := backend.kept_rewrite(policy, source := sources[len(rows)])):
                rows.append({"id": source.id, "source": source.text, **made})
                if not self._judge:
                    if file and len(rows) > len(self._earlier):
                        append_rows(file, rows[-1:])
                    on_row(rows[-1])

        if file and not self._judge:
            truncate_log(file)
        pass_on()
        backend.rewrite([(policy, 1)], sources, pass_on)
        if cut_off := sum(row["finish_reason"] == "length" for row in rows):
            were = counted(cut_off, "rewrite was", "rewrites were")
            warn(f"{were} cut off at {policy.limit}, with the finish_reason 'length'.")
        if left := policy.chunks_left(sources, [row["text"] for row in rows]):
            warn(left)
        return self._judged(backend, rows, file, on_row) if self._judge else rows

    def _judged(
        self, backend: CachedBackend, made: Sequence[Row], file: Path | None, on_row: Callable[[Row], None]
    ) -> list[Row]:
        """The originals and the judged rewrites: what `evaluate --scores` takes, once each has a score."""
        config, method = self.policy.config, "policy" if self.policy.adapter else "untrained"
        pairs = [Pair(row["source"], row["text"]) for row in made]
        verdicts = map(verdict_with_entailment, pairs, backend.score_with(config, judge_spec(config), pairs))
        rows = [_row(record, ORIGINAL) for record in self._records]
        for source, row, verdict in zip(self.sources, made, verdicts, strict=True):
            rows.append(_row(source, method) | row | verdict)
        if file:
            write_atomically(file, (f"{json.dumps(row)}\n".encode() for row in rows))
        for row in rows:
            on_row(row)
        return rows


def _row(record: Record, method: str) -> Row:
    carried = {key: as_json(value) for key, value in record.columns.items() if key not in _NOT_CARRIED}
    return carried | {"id": record.id, "label": record.label or "ai", "method": method, "text": record.text}
