"""How often the judge of meaning passes a bad rewrite and a good one, on pairs that it was not tuned on.

python -m benchmarks.judge_errors [--public meaning.jsonl] [--tuning] [--set KEY=VALUE] [--save]

The files in meaning/ are model-written and model-labelled. The public file has rows of DEMETR and PAWS, with `corpus`,
`source`, `text`, `keeps_meaning`, `change`, and a `split` that is `tune` or `test`.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import stealthrl
from stealthrl.bootstrap import wilson_interval
from stealthrl.config import load_config
from stealthrl.files import read_rows
from stealthrl.meaning import measured
from stealthrl.records import Row

FOLDER = Path(__file__).with_name("meaning")
PUBLIC_SETS = {"demetr": "DEMETR's translations", "paws": "PAWS"}
VERDICTS = ("faithful", "strict")


def planted(file: str) -> Iterator[Row]:
    """Each good rewrite, and a bad one for each change that can be planted in it."""
    for row, _ in read_rows(FOLDER / file):
        kind = "restructured" if row["restructured"] else "reworded"
        yield {"source": row["source"], "text": row["text"], "keeps_meaning": True, "change": kind}
        for change in row["changes"]:
            text = row["text"].replace(change["old"], change["new"])
            yield {"source": row["source"], "text": text, "keeps_meaning": False, "change": change["kind"]}


def by_a_policy() -> Iterator[Row]:
    """A trained policy's rewrites of the planted set's sources, but for those whose label is in doubt."""
    sources = {row["id"]: row["source"] for row, _ in read_rows(FOLDER / "planted.jsonl")}
    for row, _ in read_rows(FOLDER / "policy_rewrites.jsonl"):
        if row["keeps_meaning"] is not None:
            yield row | {"source": sources[row["id"]], "change": f"rollout.draws={row['draws']}"}


def labelled_sets(public: Path | None, is_tuning: bool) -> dict[str, list[Row]]:
    sets = {"planted changes": list(planted("planted_tuning.jsonl" if is_tuning else "planted.jsonl"))}
    if not is_tuning:
        sets["a policy's rewrites"] = list(by_a_policy())
    for row, _ in read_rows(public) if public else ():
        if row["split"] == ("tune" if is_tuning else "test"):
            sets.setdefault(PUBLIC_SETS[row["corpus"]], []).append(row)
    return sets


def passes(rows: Sequence[Row]) -> dict[str, int]:
    return {"pairs": len(rows), **{verdict: sum(row[verdict] for row in rows) for verdict in VERDICTS}}


def table_line(name: str, counts: dict[str, int]) -> str:
    shares = [counts[verdict] / counts["pairs"] for verdict in VERDICTS]
    cells = ["{:.0%} ({:.0%} to {:.0%})".format(each, *wilson_interval(each, counts["pairs"])) for each in shares]
    return f"| {name} | {counts['pairs']} | {' | '.join(cells)} |"


def main(public: Path | None, is_tuning: bool, overrides: Sequence[str], save: bool) -> None:
    print("| Rewrites | Pairs | Pass as faithful | Pass as strict |\n| --- | --- | --- | --- |")
    summary = {}
    for name, rows in labelled_sets(public, is_tuning).items():
        verdicts = stealthrl.judge([{key: row[key] for key in ("source", "text")} for row in rows], overrides=overrides)
        judged = [row | verdict for row, verdict in zip(rows, verdicts, strict=True)]
        by_label = {
            label: [row for row in judged if row["keeps_meaning"] == (label == "good")] for label in ("bad", "good")
        }
        summary[name] = {label: passes(own) for label, own in by_label.items()}
        for label, own in by_label.items():
            print(table_line(f"**{name}, {label}**", passes(own)), flush=True)
            for kind in sorted(kinds) if len(kinds := {row["change"] for row in own}) > 1 else ():
                print(table_line(kind, passes([row for row in own if row["change"] == kind])))
    if save:
        found = {"judge": load_config(None, overrides).evaluation.judge, "sets": summary}
        measured.FILE.write_text(f"{json.dumps(found, indent=2)}\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--public", type=Path, metavar="FILE")
    parser.add_argument("--tuning", action="store_true", help="Judges the pairs that settings may be chosen on.")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--save", action="store_true", help="Stores the figures that reports quote.")
    arguments = parser.parse_args()
    if arguments.save and (arguments.tuning or arguments.set or not arguments.public):
        parser.error("--save is for the default judge on every test set")
    main(arguments.public, arguments.tuning, arguments.set, arguments.save)
