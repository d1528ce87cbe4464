"""What each released version stored still opens. See tests/released/make.py."""

import json
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from tests.released.make import OPTIONS, SETTINGS
from tests.support import clocks
from tests.support.cluster import ROOT, Cluster, eventually
from tests.support.people import Chat, counts, take_in

each_release = pytest.mark.parametrize(
    "kept", sorted((ROOT / "tests/released").glob("[0-9]*")), ids=lambda kept: kept.name
)


@pytest.mark.slow
@each_release
def test_its_backup_restores_and_its_waiting_run_finishes(kept, tmp_path):
    cluster = Cluster(tmp_path, *OPTIONS, "--workers", 1, **SETTINGS)
    cluster.run("restore", kept / "backup.zip")
    go_back_to_the_day_of(kept / "backup.zip", cluster)
    with cluster:
        user, admin = cluster.api("a-user"), cluster.api("an-admin")
        (request,) = admin.all("approvals/", status="pending")
        admin.write(f"approvals/{request['id']}/decision/", decision="approve")
        admin.write(f"runs/{request['run']}/resume/")
        run = user.wait_for({"id": request["run"]}, "completed")
        assert user.messages(run)[-1]["content"] == "Refunded 1042 for a-user. That took 2 steps."
        assert user.read("memories/search/", q="zurich")["results"][0]["text"].endswith("Zürich.")
        if kept.name != "0.1":
            check_what_came_with_0_2(user, admin)
        if kept.name not in {"0.1", "0.2"}:
            check_what_came_with_0_3(cluster, user, admin)
        (tmp_path / "rules.md").write_text("No dogs.")
        cluster.environment["AGENTSTATE_EMBEDDINGS"] = "none"
        cluster.run("documents", "add", "rules", tmp_path / "rules.md", "--for", "a-user")
        assert len(user.all("documents/", collection="rules")) == 1
        assert "intact" in cluster.run("audit", "verify").stdout


def go_back_to_the_day_of(backup, cluster):
    """By the real date, the deadlines in it have passed."""
    with zipfile.ZipFile(backup) as archive:
        taken_at = datetime.fromisoformat(json.loads(archive.read("manifest.json"))["taken_at"])
    with cluster.postgres.in_use():
        cluster.sql(clocks.moved_by(taken_at + timedelta(hours=1) - datetime.now(UTC)))


def check_what_came_with_0_2(user, admin):
    (asking,) = [run for run in user.all("runs/") if run["question"]]
    admin.write(f"runs/{asking['id']}/resume/")
    user.wait_for(user.send(asking["conversation"], "Sales"), "completed")
    assert (
        user.messages(asking)[-1]["content"] == "Paid from Sales to CH, with a token of 9 letters."
    )
    assert "CH9300762011623852957" not in str(user.messages(asking))
    (checker,) = user.all("runs/", parent=asking["id"])
    assert (checker["agent"], checker["status"]) == ("checker", "completed")
    assert [schedule["status"] for schedule in user.all("schedules/")] == ["paused"]
    assert [hook["agent"] for hook in user.all("hooks/")] == ["desk"]


def check_what_came_with_0_3(cluster, user, admin):
    said = [message for run in user.all("runs/") for message in user.messages(run)]
    ((source,),) = [message["sources"] for message in said if message.get("sources")]
    assert (source["document"], source["text"]) == ("leave.md", "Leave is 28 days.")
    deputy, search = cluster.api("a-deputy"), {"collection": "handbook", "q": "leave"}
    assert len(user.read("documents/search/", **search)["results"]) == 1
    assert deputy.read("documents/search/", **search)["results"] == []

    user.wait_for(user.ask("office", "expense 30"), "completed")  # By the standing approval.
    user.wait_for(user.ask("office", "grant wiki"), "waiting")
    assert "grant" in [request["tool"] for request in deputy.all("approvals/", status="pending")]

    (owed,) = admin.all("undos/", status="owed")
    admin.write(f"calls/{owed['call']}/undo/")
    eventually(lambda: admin.read(f"undos/{owed['call']}/")["status"] == "done")
    (undone,) = admin.all("audit/", action="tool.called", tool="revoke")
    assert "Revoked crm, after: Granted crm." in str(undone)


@each_release
def test_its_export_imports_and_goes_on(kept, user):
    assert counts(take_in(user, (kept / "export.json").read_bytes())) == [1, 0, 0, 0]
    chat = Chat(user, user.all("conversations/")[0]["id"])
    asked, calling = chat.messages()[:2]
    assert (asked["content"], calling["tool_calls"][0]["function"]["name"]) == ("1042", "refund")
    chat.say("And now?", agent="scripted")
    assert (chat.contents()[-1], user.pending()) == ("You said: And now?", [])
