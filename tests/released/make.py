"""`python -m tests.released.make NAME` keeps what this version stores, for later ones to open."""

import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support.cluster import Cluster

OPTIONS = ["--agents", "tests.released.agents", "--agents", "tests.released.later_agents"]
OPTIONS += ["--agents", "tests.released.agents_0_3"]
SETTINGS = {
    "AGENTSTATE_EMBEDDINGS": "none",
    "AGENTSTATE_ENCRYPTION_KEYS": "This key protects nothing but the tests' released backups.",
}


def use_the_office(cluster, user, manager):
    """Leaves a deputy, a standing approval, a cited document and an undo that is owed."""
    deputy, next_month = cluster.member("a-deputy"), datetime.now(UTC) + timedelta(days=30)
    manager.write("deputies/", deputy="a-deputy", ends_at=next_month.isoformat())
    limits = {"when": {"amount": {"at_most": 50}}, "per_day": 10}
    manager.write("standing-approvals/", tool="expense", **limits)
    (leave := cluster.folder / "leave.md").write_text("Leave is 28 days.")
    cluster.run("documents", "add", "handbook", leave, "--for", "a-user")
    for text in ("leave", "expense 20"):
        user.wait_for(user.ask("office", text), "completed")
    run = user.wait_for(user.ask("office", "grant crm"), "waiting")
    (request,) = deputy.all("approvals/", status="pending")
    deputy.write(f"approvals/{request['id']}/decision/", decision="approve")
    user.wait_for(run, "completed")


def make(kept):
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, *OPTIONS, **SETTINGS) as cluster:
        cluster.run("user", "add", "an-admin", "--role", "admin")
        cluster.run("secret", "set", "bank", input="t0ps3cret")
        manager = cluster.member("a-manager", "reviewer")
        cluster.run("user", "add", "a-user", "--manager", "a-manager")
        user = cluster.api("a-user")
        use_the_office(cluster, user, manager)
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
