"""`python -m tests.released.make NAME` keeps what this version stores, for later ones to open."""

import sys
import tempfile
from pathlib import Path

from tests.support.cluster import Cluster


def make(kept):
    kept.mkdir()
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(
            folder, "--agents", "tests.released.agents", AGENTSTATE_EMBEDDINGS="none"
        ) as cluster,
    ):
        cluster.run("user", "add", "an-admin", "--role", "admin")
        user = cluster.member("a-user")
        user.write("memories/", text="The user lives in Zürich.")
        run = user.wait_for(user.ask("shop", "1042"), "waiting")
        export = user.get(f"conversations/{run['conversation']}/export/")
        (kept / "export.json").write_bytes(export.content)
        cluster.run("backup", kept / "backup.zip")


if __name__ == "__main__":
    make(Path(__file__).with_name(sys.argv[1]))
