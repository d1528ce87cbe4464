"""What each released version stored still opens. See tests/released/make.py."""

import pytest

from tests.support.cluster import ROOT, Cluster
from tests.support.people import Chat, counts, take_in

each_release = pytest.mark.parametrize(
    "kept", sorted((ROOT / "tests/released").glob("[0-9]*")), ids=lambda kept: kept.name
)


@pytest.mark.slow
@each_release
def test_its_backup_restores_and_its_waiting_run_finishes(kept, tmp_path):
    options = ["--agents", "tests.released.agents", "--workers", 1]
    cluster = Cluster(tmp_path, *options, AGENTSTATE_EMBEDDINGS="none")
    cluster.run("restore", kept / "backup.zip")
    with cluster:
        user, admin = cluster.api("a-user"), cluster.api("an-admin")
        (request,) = admin.all("approvals/", status="pending")
        admin.write(f"approvals/{request['id']}/decision/", decision="approve")
        admin.write(f"runs/{request['run']}/resume/")
        run = user.wait_for({"id": request["run"]}, "completed")
        assert user.messages(run)[-1]["content"] == "Refunded 1042 for a-user. That took 2 steps."
        assert user.read("memories/search/", q="zurich")["results"][0]["text"].endswith("Zürich.")
        assert "intact" in cluster.run("audit", "verify").stdout


@each_release
def test_its_export_imports_and_goes_on(kept, user):
    assert counts(take_in(user, (kept / "export.json").read_bytes())) == [1, 0, 0, 0]
    chat = Chat(user, user.all("conversations/")[0]["id"])
    asked, calling = chat.messages()[:2]
    assert (asked["content"], calling["tool_calls"][0]["function"]["name"]) == ("1042", "refund")
    chat.say("And now?", agent="scripted")
    assert (chat.contents()[-1], user.pending()) == ("You said: And now?", [])
