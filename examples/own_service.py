"""A detector that you run as a service. From the checkout's root:

    export DETECTOR_URL=http://127.0.0.1:8080/score
    stealthrl evaluate --data test.jsonl --detector ours=python:examples.own_service:detect --method edits

It posts {"texts": [...]}, and expects {"scores": [...]}, higher for AI. Change those two lines for your service.
"""

import os

import requests
from urllib3.util import Retry

_session = requests.Session()
_retries = Retry(total=5, backoff_factor=1, status_forcelist=(429, 502, 503, 504), allowed_methods=["POST"])
for _scheme in ("http://", "https://"):
    _session.mount(_scheme, requests.adapters.HTTPAdapter(max_retries=_retries))


def detect(texts: list[str]) -> list[float]:
    """Raises if the service fails, as a made-up score would count as a result. `--resume` goes on from there."""
    reply = _session.post(os.environ["DETECTOR_URL"], json={"texts": texts}, timeout=120)
    reply.raise_for_status()
    return reply.json()["scores"]
