"""The helpdesk's access is revoked exactly once, whatever happens after it is granted."""

from datetime import timedelta
from itertools import count

import pytest
from playwright.sync_api import expect

from agentstate import Agent
from agentstate.demo import helpdesk
from agentstate.demo.models import Access
from agentstate.server.embedded.folder import DataFolder
from tests.support import clocks
from tests.support.browser import accessibility_faults, new_chat, send
from tests.support.cluster import Cluster, eventually

ASK = "Give me access to the CRM"
REVOKED = "SELECT count(*) FROM audit_event WHERE action = 'tool.called' AND tool = 'revoke_access'"
STANDING = "SELECT system FROM demo_access"


@pytest.mark.parametrize("event", ["untouched", "stopped", "deleted", "removed"])
def test_it_is_revoked_once(team, admin, load, travel, event):
    def has_access():
        with team.scope():
            return Access.objects.exists()

    def step(turn):
        if event == "stopped" and turn.last.tool == "grant_access":  # While it writes its answer.
            user.post(f"runs/{run['id']}/stop/")
        return helpdesk.follow_rules(turn)

    tools = helpdesk.helpdesk.tools.values()
    user = team.add("user", manager=(manager := team.add("user")))
    run = (chat := user.chat(load(Agent("helpdesk", tools=tools, step=step)))).say(ASK)
    manager.decide(user.pending()[0])
    team.work()
    assert chat.run(run)["status"] == ("cancelled" if event == "stopped" else "completed")
    if event == "deleted":
        user.request("DELETE", chat.path)
    if event == "removed":
        admin.post(f"members/{user.name}/removal/")

    travel(days=6, hours=23)
    team.work()
    assert has_access()
    for _ in range(2):
        travel(hours=2)
        team.work()
    assert not has_access()
    assert len(admin.all("audit/?action=tool.called&tool=revoke_access")) == 1


@pytest.mark.slow
def test_it_is_revoked_once_though_every_process_is_killed_at_each_commit(tmp_path, demo_data):
    left, frozen = tmp_path / "left", tmp_path / "frozen"
    options = ["--agents", "tests.support.frozen_at_a_commit", "--workers", 1]
    settings = {"BANK": tmp_path, "AGENTSTATE_LEASE_SECONDS": 2, "AGENTSTATE_EMBEDDINGS": "none"}

    def until(query):
        """Everything is killed and started again if a process freezes meanwhile."""
        eventually(lambda: frozen.exists() or cluster.sql(query), 60)
        if frozen.exists():
            frozen.unlink()
            cluster.kill_everything()
            cluster.start()
            eventually(lambda: cluster.sql(query), 60)

    with Cluster(tmp_path, *options, copy_of=demo_data, **settings) as cluster:
        for moment in count():
            user, manager = cluster.api("demo-user"), cluster.api("demo-manager")
            user.wait_for(user.ask("helpdesk", ASK), "waiting")
            (request,) = manager.all("approvals/", status="pending")
            with DataFolder(tmp_path).locked("left"):
                left.write_text(str(moment))
            manager.write(f"approvals/{request['id']}/decision/", decision="approve")
            at_rest = "NOT EXISTS (SELECT FROM runtime_run WHERE finished_at ISNULL)"
            until(f"{STANDING} WHERE {at_rest}")
            cluster.sql("UPDATE runtime_undo SET due_at = now() WHERE due_at NOTNULL")
            cluster.sql("UPDATE jobs_job SET due_at = now() WHERE kind = 'undo' AND NOT is_held")
            cluster.api("demo-user").read("agents/")  # Any use wakes a scheduler that rests.
            until(f"SELECT 1 WHERE NOT EXISTS ({STANDING}) AND {at_rest}")
            assert cluster.sql(REVOKED) == [(moment + 1,)]
            if left.exists():  # It has been through every commit.
                break
        assert cluster.sql("SELECT DISTINCT status FROM runtime_undo") == [("done",)]
        assert moment > 10


@pytest.mark.slow
def test_in_a_browser_it_expires_or_is_undone_by_hand(browser, tmp_path, demo_data):
    def approve():
        manager.goto("/approvals/")
        expect(manager.get_by_text("Undone again on").first).to_be_visible()
        manager.get_by_role("link", name="Grant access for demo-user").click()
        manager.get_by_role("button", name="Approve").click()

    with Cluster(tmp_path, "--demo", "--workers", 1, copy_of=demo_data) as cluster:
        manager, admin = (browser.sign_in(cluster, f"demo-{name}") for name in ("manager", "admin"))
        send(chat := new_chat(browser, cluster, "helpdesk"), ASK)
        expect(chat.get_by_text("Undone again on")).to_be_visible()
        approve()
        expect(chat.get_by_text("Due to be undone by Revoke access")).to_be_visible()
        chat.get_by_role("link", name="Undo Grant access").click()
        chat.get_by_role("button", name="Undo it").click()
        expect(chat.get_by_text("Undone", exact=True)).to_be_visible()
        chat.go_back()  # The preview is read again, and so is not out of date.
        expect(chat.get_by_text("It has been undone.")).to_be_visible()
        chat.go_forward()

        send(chat, "Give me access to the wiki for 3 days")
        expect(chat.get_by_text("Waiting for demo-manager")).to_be_visible()
        approve()
        expect(chat.get_by_text("Due to be undone by Revoke access")).to_be_visible()
        chat.get_by_role("button", name="Edit").last.click()
        expect(chat.get_by_role("checkbox", name="Undo Grant access")).to_be_visible()
        assert accessibility_faults(chat) == []
        chat.get_by_role("button", name="Cancel").click()

        admin.goto("/overview/")
        expect(admin.get_by_text("1 undo is owed")).to_be_visible()
        cluster.sql(clocks.moved_by(timedelta(days=4)))
        expect(chat.get_by_text("Undone", exact=True)).to_have_count(2)  # With no reload.
        assert (cluster.sql(STANDING), cluster.sql(REVOKED)) == ([], [(2,)])
        assert "Traceback" not in cluster.output


@pytest.mark.slow
def test_it_is_revoked_after_a_restore_though_its_chat_was_deleted(tmp_path, demo_data):
    options, key = ["--demo", "--workers", 1], {"AGENTSTATE_ENCRYPTION_KEYS": "k" * 50}
    with Cluster(tmp_path / "old", *options, copy_of=demo_data, **key) as old:
        user, manager = old.api("demo-user"), old.api("demo-manager")
        user.wait_for(run := user.ask("helpdesk", ASK), "waiting")
        (request,) = manager.all("approvals/", status="pending")
        manager.write(f"approvals/{request['id']}/decision/", decision="approve")
        user.wait_for(run, "completed")
        user.delete(f"conversations/{run['conversation']}/").raise_for_status()
        old.run("backup", tmp_path / "backup.zip")

    new = Cluster(tmp_path / "new", *options, **key)
    new.run("restore", tmp_path / "backup.zip")
    with new:
        assert new.sql(STANDING) == [("crm",)]
        new.sql(clocks.moved_by(timedelta(days=8)))
        eventually(lambda: new.sql(REVOKED) == [(1,)])
        assert new.sql(STANDING) == []
