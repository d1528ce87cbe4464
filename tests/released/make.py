"""`python -m tests.released.make NAME` keeps what this version stores, for later ones to open."""

import sys
import tempfile
from pathlib import Path

from tests.support.cluster import Cluster

OPTIONS = ["--agents", "tests.released.agents", "--agents", "tests.released.later_agents"]
SETTINGS = {
    "AGENTSTATE_EMBEDDINGS": "none",
    "AGENTSTATE_ENCRYPTION_KEYS": "This key protects nothing but the tests' released backups.",
}


def make(kept):
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, *OPTIONS, **SETTINGS) as cluster:
        cluster.run("user", "add", "an-admin", "--role", "admin")
        cluster.run("secret", "set", "bank", input="t0ps3cret")
        user = cluster.member("a-user")
        user.write("memories/", text="The user lives in Zürich.")
        user.write("schedules/", agent="desk", content="Acme", cron="@yearly")
        user.write("hooks/", agent="desk")
        user.wait_for(user.ask("desk", "Acme"), "waiting")
        run = user.wait_for(user.ask("shop", "1042"), "waiting")
        assert any(one["question"] for one in user.all("runs/"))
        export = user.get(f"conversations/{run['conversation']}/export/")
        kept.mkdir()
        (kept / "export.json").write_bytes(export.content)
        cluster.run("backup", kept / "backup.zip")


if __name__ == "__main__":
    make(Path(__file__).with_name(sys.argv[1]))
