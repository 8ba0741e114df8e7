"""Prints a million made-up rows for timing `evaluate --scores`: 600,000 texts, and two rewrites of each AI one.

python benchmarks/million_scores.py > scores.jsonl
"""

import json
import random

draw = random.Random(0)
for number in range(600_000):
    is_ai = number % 3 == 0
    text = {
        "id": f"text-{number}",
        "document": f"document-{number // 3}",
        "label": "ai" if is_ai else "human",
        "domain": f"domain-{number // 3 % 8}",
        "generator" if is_ai else "group": draw.choice(["large", "medium", "small"] if is_ai else ["esl", "native"]),
    }
    print(json.dumps(text | {"score": draw.gauss(2 * is_ai, 1)}))
    for method, centre in {"mild": 1.5, "strong": 0.5}.items() if is_ai else ():
        kept = draw.random()
        verdicts = {"faithful": kept > 0.4, "strict": kept > 0.7}
        print(json.dumps(text | {"method": method, "score": draw.gauss(centre, 1), **verdicts}))
