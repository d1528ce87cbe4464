"""A data folder that a release's own code wrote goes on under today's, once that has stopped."""

import json
import re

import httpx
import pytest

from tests.support import releases
from tests.support.bank import Bank
from tests.support.cluster import Cluster, eventually

FREEZE = """
from accounts import scope
from conversations import changes, cold
with scope.everywhere():
    cold.freeze(changes.lock("{}"))
"""


def sign_in(browser, cluster, name):
    token = re.search(r'csrfmiddlewaretoken" value="(\w+)', browser.get("/sign-in/").text)[1]
    form = {"csrfmiddlewaretoken": token, "login": name, "password": cluster.password(name)}
    assert browser.post("/sign-in/", data=form).status_code == 302


def pay(user, order):
    calls = json.dumps([[tool, {"order": order}] for tool in ("look", "pay")])
    return user.wait_for(user.ask("scripted", calls), "completed")


def start_call(user, key):
    body = {"tool": "ship", "arguments": {}, "attempt": "a"}
    return user.post("calls/", json=body, headers={"Idempotency-Key": key}).json()


def say_in_hindi(cluster, user):
    """In two chats, of which one goes to cold storage, in a memory, and to a tool."""
    said = "मुझे कल दिल्ली जाना है"
    cold, warm = (user.wait_for(user.ask("scripted", said), "completed") for _ in range(2))
    calls = json.dumps([["echo", {"value": said}]], ensure_ascii=False)
    user.wait_for(user.send(warm["conversation"], calls), "completed")
    user.write("memories/", text=said)
    cluster.run("shell", "-c", FREEZE.format(cold["conversation"]))


def download_and_forget(user):
    memory = user.write("memories/", text="The user has diabetes.")
    download = user.get("memories/export/").content
    user.delete(f"memories/{memory['id']}/").raise_for_status()
    return download


def memories_after_importing(user, download):
    job = user.post("imports/", files={"file": download}).raise_for_status().json()
    eventually(lambda: user.read(f"imports/{job['id']}/")["status"] == "completed")
    return [memory["text"] for memory in user.all("memories/")]


def finders(cluster, word):
    user, admin = cluster.api("demo-user"), cluster.api("demo-admin")
    recalled = user.read("memories/search/", q=word)["results"]
    titled = "SELECT FROM conversations_conversation WHERE strpos(title_terms, %s) > 0"
    return {
        "titles": len(cluster.sql(titled, [word])),
        "messages": len(user.all("conversations/search/", q=word)),
        "recall": {"fact", "said"} <= {memory["kind"] for memory in recalled},
        "audit": len(admin.all("audit/", action="tool.called", text=word)),
    }


@pytest.mark.slow
def test_a_waiting_run_finishes_and_a_user_stays_signed_in(tmp_path):
    options = ["--demo", "--agents", "tests.support.agents", "--workers", 1]
    settings = {"BANK": tmp_path, "AGENTSTATE_EMBEDDINGS": "none"}
    new = Cluster(tmp_path, *options, **settings)
    old = releases.run_code_of("83ef589", Cluster(tmp_path, *options, **settings))
    old.port, old.url, old.keys = new.port, new.url, new.keys

    with httpx.Client(base_url=new.url, trust_env=False) as browser:
        with old:
            assert old.processes("agentstate.processes"), "These are the released processes."
            user, reviewer = old.api("demo-user"), old.api("demo-reviewer")
            sign_in(browser, old, "demo-user")
            refund = user.wait_for(user.ask("scripted", '[["refund", {"order": "1"}]]'), "waiting")
            (asked,) = user.all("approvals/", status="pending")
            stopped = user.wait_for(user.ask("scripted", '[["refund", {"order": "2"}]]'), "waiting")
            user.write(f"runs/{stopped['id']}/stop/")
            paid = pay(user, "3")
            first = user.messages(paid)[0]
            at = f"conversations/{paid['conversation']}/checkpoints/{first['checkpoint']}"
            again = user.write(f"{at}/resend/", content=first["content"])["run"]
            user.wait_for(again, "waiting")
            calls = [start_call(user, "before")]
            download = download_and_forget(user)
            say_in_hindi(old, user)

            refused = new.run("migrate", check=False)
            assert (refused.returncode, "older version are still running" in refused.stderr) == (
                1,
                True,
            )
            pay(user, "4")
            calls.append(start_call(user, "after the refusal"))
            assert "Traceback" not in old.output

        with new:
            assert finders(new, "दिल्ली") == {"titles": 2, "messages": 7, "recall": True, "audit": 1}
            assert not any(finders(new, "दाल").values())
            assert "Sign out" in browser.get(f"/chats/{refund['conversation']}/").text
            assert "The user has diabetes." not in memories_after_importing(user, download)
            same = user.write("approvals/", tool=asked["tool"], arguments=asked["arguments"])
            assert "is pending in a request" in browser.get(f"/approvals/{same['id']}/").text
            user.write(f"approvals/{same['id']}/withdrawal/")
            for call in calls:
                user.write(f"calls/{call['id']}/result/", attempt="a", result='"Shipped"')
                user.wait_for({"id": call["run"]}, "completed")
            user.wait_for(user.write(f"runs/{stopped['id']}/retry/"), "waiting")
            for request in user.all("approvals/", status="pending"):
                decider = reviewer if request["queue"] else user
                decider.write(f"approvals/{request['id']}/decision/", decision="approve")
            for run in (refund, stopped, again):
                user.wait_for(run, "completed")
            assert sorted(order for order, _ in Bank(tmp_path).payments) == list("12334")
            assert new.sql("SELECT count(*) FROM runtime_toolcall WHERE confirms_repeat") == [(1,)]
            assert "intact" in new.run("audit", "verify").stdout
            assert "Traceback" not in new.output


WAITS = {
    "awaiting_decision": ["refund", {"order": "1"}],
    "sleeping": ["sleep", {"seconds": 86400}],
    "awaiting_event": ["wait_for_event", {"name": "paid", "timeout_seconds": 86400}],
}
LEAVE_JOBS = """
from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import storage
from agentstate.conversations.importing import jobs
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
with scope.everywhere():
    member = Member.objects.get(username="demo-user")
    jobs.queue(ContentFile(b'[{"role": "user", "content": "Imported"}]', "a.json"), by=member)
    storage.discard(member.organisation_id, default_storage.save("discarded", ContentFile(b"x")))
"""


@pytest.mark.slow
def test_the_waits_and_the_background_work_of_release_0_2_go_on(tmp_path, provider, receiver):
    options = ["--demo", "--agents", "tests.support.agents", "--workers", 1]
    settings = {"BANK": tmp_path, "AGENTSTATE_EMBEDDINGS": "none", **provider.environment}
    settings["AGENTSTATE_WEBHOOK_NETWORKS"] = "127.0.0.0/8"
    new = Cluster(tmp_path, *options, **settings)
    old = releases.run_code_of("775c2ca", Cluster(tmp_path, *options, **settings))
    old.port, old.url, old.keys = new.port, new.url, new.keys
    receiver.statuses += [500] * 100
    with old:
        user, reviewer = old.api("demo-user"), old.api("demo-reviewer")
        old.sql(
            "INSERT INTO approvals_webhook (organisation_id, url, secret)"
            " VALUES (1, %s, 'whsec_AAAA')",
            [receiver.url],
        )
        runs = {
            phase: user.wait_for(user.ask("scripted", json.dumps([call])), "waiting")
            for phase, call in WAITS.items()
        }
        runs["behind_another"] = user.send(runs["sleeping"]["conversation"], "Later")
        eventually(lambda: receiver.received)
    old.run("shell", "-c", LEAVE_JOBS)
    receiver.statuses.clear()

    with new:
        phases = dict(new.sql("SELECT id::text, phase FROM runtime_run"))
        assert [phases[run["id"]] for run in runs.values()] == [*runs]
        (request,) = user.all("approvals/", status="pending")
        reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
        events = f"conversations/{runs['awaiting_event']['conversation']}/events/"
        user.post(events, json={"name": "paid"}).raise_for_status()
        for phase in ("awaiting_decision", "awaiting_event"):
            user.wait_for(runs[phase], "completed")
        eventually(lambda: new.sql("SELECT DISTINCT kind FROM jobs_job") == [("distillation",)])
        assert [upload["added"] for upload in user.all("imports/")] == [1]
        assert not (tmp_path / "data/files/discarded").exists()
        assert new.sql("SELECT bool_and(job_id IS NULL) FROM approvals_notification") == [(True,)]
        assert "Traceback" not in new.output
