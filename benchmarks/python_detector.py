"""Times `import stealthrl`, and `evaluate` with a Python detector on made-up texts, half of them labelled as AI.

    python -m benchmarks.python_detector [--texts 10000] [--method none] [COMMAND ...]

The commands, such as "other/.venv/bin/stealthrl evaluate", take turns for three rounds. The default is both backends.
"""

import argparse
import json
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.peak_memory import watch
from stealthrl.data.reader import SAMPLE

WORDS, ROUNDS = 90, 3
PROGRAM = shlex.quote(str(Path(sys.executable).with_name("stealthrl")))
OPTIONS = ["--detector", "python:examples.stock_phrases:detect"]
IMPORT = """
import sys, time
started = time.perf_counter()
import stealthrl
heavy = {"torch", "ray"} & set(sys.modules) or "neither Torch nor Ray"
print(f"import stealthrl: {time.perf_counter() - started:.3f} s, loading {heavy}")
"""


def write_texts(path: Path, count: int) -> None:
    words = [word for line in Path(SAMPLE).read_text().splitlines() for word in json.loads(line)["text"].split()]
    draw = random.Random(0)
    rows = ({"text": " ".join(draw.choices(words, k=WORDS)), "label": ("human", "ai")[n % 2]} for n in range(count))
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def measure(command: str, data: Path) -> tuple[float, float]:
    """Its seconds and peak MiB."""
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile() as log:
        process = subprocess.Popen([*shlex.split(command), *OPTIONS, "--data", data, "--out", out], stderr=log)
        seconds, peak = watch(process, every_s=0.2)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode())
    return seconds, sum(peak.values()) / 2**20


def main() -> None:
    subprocess.run([sys.executable, "-c", IMPORT], check=True)
    parser = argparse.ArgumentParser()
    parser.add_argument("--texts", type=int, default=10_000)
    parser.add_argument("--method", default="none")
    parser.add_argument("commands", nargs="*", default=[f"{PROGRAM} evaluate", f"{PROGRAM} evaluate --backend ray"])
    asked = parser.parse_args()
    commands = [f"{command} --method {asked.method}" for command in asked.commands]
    with tempfile.TemporaryDirectory() as scratch:
        write_texts(data := Path(scratch, "texts.jsonl"), asked.texts)
        rounds = [[measure(command, data) for command in commands] for _ in range(ROUNDS)]
    for command, found in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, mib = zip(*found, strict=True)
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"{statistics.median(seconds):5.1f} s ({spread}), peak {max(mib):5.0f} MiB: {command}")


if __name__ == "__main__":
    main()
