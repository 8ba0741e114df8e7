"""The user's own detectors. They start on the client alone, so a host that runs them got them with the job."""

import os
import time
from pathlib import Path

from own_statistic import share_of


def paced(texts):
    """Slow unless told to hurry, so that a job lasts while things are done to it. It can be told to hang once."""
    with (Path.home() / "requests.log").open("a") as log:
        print(os.getpid(), file=log)
    try:
        (Path.home() / "hang").unlink()
    except FileNotFoundError:
        time.sleep(0 if (Path.home() / "hurry").exists() else 2)
    else:
        time.sleep(10_000)
    return [-10 * share_of("e", text) for text in texts]
