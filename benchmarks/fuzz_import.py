"""Coverage-guided fuzzing of the importers. Arguments go to libFuzzer: `-max_total_time=300`.

A file may be refused, and a conversation reported as broken. Any other exception is a fault.
"""

import io
import json
import os
import random
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
from django.conf import settings

from agentstate.server import startup
from benchmarks.harness import product
from tests.support import exports

ODD = [
    None,
    True,
    -1,
    2**70,
    1e308,
    "",
    "\0",
    "\ud800",
    "x" * 300,
    [],
    {},
    [None],
    {"a": {}},
    "tool",
]


def mutate(data, max_size, seed):
    """Half the time it swaps one value of a valid document, which changing bytes seldom does."""
    rng = random.Random(seed)
    with suppress(ValueError, RecursionError, IndexError):
        if rng.random() < 0.5:
            document = json.loads(data)
            places = list(_slots(document))
            (parent, key), (other, other_key) = rng.choice(places), rng.choice(places)
            parent[key] = json.loads(json.dumps(rng.choice([*ODD, other[other_key]])))
            return json.dumps(document).encode()[:max_size]
    return atheris.Mutate(data, max_size)


def _slots(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])


def main():
    """libFuzzer ends its process without unwinding, so the services belong to a parent."""
    if corpus := os.environ.get("FUZZ_CORPUS"):
        return fuzz(corpus)
    with product(), tempfile.TemporaryDirectory() as corpus:
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:]]
        return subprocess.call(command, env=os.environ | {"FUZZ_CORPUS": corpus})


def fuzz(corpus):
    with startup.opened(broker="checked"):
        settings.ALLOWED_HOSTS.append("testserver")
        with atheris.instrument_imports(include=["agentstate.conversations"]):
            from agentstate.conversations.importing import imports
        from django.db import transaction

        from tests.support.people import Team

        user = (team := Team()).add("user")
        (chat := user.chat()).say([["produce", {"kind": "file"}]])
        chat.at(chat.messages()[0], "resend", content="Again")
        seeds = [
            json.dumps([make()]).encode()
            for make in (exports.chatgpt, exports.claude, exports.openai)
        ]
        seeds += [
            json.dumps([exports.open_webui("Hello", "Hi", "Ho")]).encode(),
            json.dumps(exports.librechat("Hello", "Hi", "Ho")).encode(),
            chat.download("export/"),
            exports.zipped({"conversations.json": [exports.claude()]}),
        ]
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        reader = team.add("user")

        def one(data):
            with team.scope():
                job = imports.run_now(io.BytesIO(data), "export", len(data), by=reader.member)
                assert "went wrong" not in job.detail, job.detail
                transaction.set_rollback(True)

        limits = ["-max_len=20000", "-timeout=20", "-rss_limit_mb=1500", "-max_total_time=120"]
        atheris.Setup([sys.argv[0], corpus, *limits, *sys.argv[1:]], one, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    sys.exit(main())
