"""The process that `embedding` starts. It answers each line of texts, and ends with its parent."""

import json
import os
import sys
from typing import Any

from agentstate.memory import embedders

TIMEOUT = 600  # Seconds for the model to be fetched and loaded.


def main(model: str) -> None:
    os.nice(19)
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        try:
            answer: Any = embedders.embed(model, json.loads(line), timeout=TIMEOUT)
        except embedders.Unavailable as problem:
            answer = str(problem)
        try:
            print(json.dumps(answer), file=answers, flush=True)
        except BrokenPipeError:  # Its parent was killed.
            os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
