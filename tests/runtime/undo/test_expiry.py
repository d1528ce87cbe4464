import io
import json
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from agentstate import Agent, DidNotHappen, tool
from agentstate.accounts import scope
from agentstate.approvals.evidence import sources
from agentstate.approvals.models import ApprovalRequest
from agentstate.approvals.slack import blocks
from agentstate.conversations.models import Conversation
from agentstate.operations import encrypted
from agentstate.runtime.control import undos
from agentstate.runtime.models import Undo
from agentstate.runtime.privacy import retention
from tests.support import doors, jobs
from tests.support.bank import Bank
from tests.support.cluster import eventually
from tests.support.doors import approved, at, do, undo
from tests.support.listeners import with_email

NOTHING = "Nothing needs a person now"


def in_days(days):
    return (datetime.now(UTC) + timedelta(days=days)).isoformat()


def _untouched(chat, run, admin):
    pass


def _stop(chat, run, admin):
    chat.person.post(f"runs/{run['id']}/stop/")


def _delete(chat, run, admin):
    assert chat.person.request("DELETE", chat.path).status_code == 204


def _remove(chat, run, admin):
    admin.post(f"members/{chat.person.name}/removal/")


def _retain(chat, run, admin):
    _stop(chat, run, admin)
    with admin.team.scope():
        Conversation.objects.filter(pk=chat.id).update(expires_at=datetime.now(UTC))
    retention.enforce(admin.team.organisation.pk)
    assert chat.person.request("GET", chat.path).status_code == 404


def _freeze(chat, run, admin):
    _stop(chat, run, admin)
    retention.set_policy(by=admin.member, cold_after=timedelta(microseconds=1))
    retention.enforce(admin.team.organisation.pk)
    assert chat.person.all("conversations/")[0]["cold"]


@pytest.mark.parametrize("event", [_untouched, _stop, _delete, _remove, _retain, _freeze])
def test_it_is_undone_once_at_its_time_whatever_happens_meanwhile(
    team, user, admin, reviewer, chat, later, done, event
):
    run = chat.say([at("grant"), ["sleep", {"seconds": 30 * 86_400}]])
    reviewer.decide(user.pending()[0])
    team.work()
    event(chat, run, admin)
    later(days=6, hours=23)
    assert done() == ["grant a"]
    assert "1 undo is owed" in admin.page("/overview/")
    later(hours=2)
    later(days=30)
    assert done() == ["grant a", "revoke a"]
    assert admin.all("undos/?owed=true") == []


def test_it_blocks_no_chat_and_holds_no_run(user, chat):
    do(chat, at("lend"))
    assert chat.say("Hello")["status"] == "completed"
    assert {run["status"] for run in user.all("runs/")} == {"completed"}


def test_the_reviewer_sees_it_and_their_approval_covers_it(
    team, user, admin, reviewer, chat, later, done
):
    do(chat, at("suspend"))
    (request,) = user.pending()
    day = datetime.now(UTC) + doors.WEEK
    for page in (reviewer.page("/approvals/"), reviewer.page(f"/approvals/{request['id']}/")):
        assert "Undone again on" in page
        assert f">{day.day} {day:%B}" in page
    reviewer.decide(request)
    team.work()
    later(days=8)
    assert done() == ["suspend a", "unlock a"]
    (event,) = admin.all("audit/?action=tool.called&tool=unlock")
    assert event["facts"]["covered_by"] == request["id"]
    assert user.get(f"approvals/{request['id']}/")["undone_at"]


def test_an_email_and_slack_show_the_expiry_too(team, user, admin, reviewer, chat, mail_server):
    with_email(team, reviewer, admin)
    mail_server.start()
    do(chat, at("grant", days=3))
    jobs.run_due("notification")
    with team.scope():
        request = ApprovalRequest.objects.get()
        in_slack = json.dumps(blocks.message(request, sources.of(request)))
    for words in (mail_server.mail[0].get_content(), in_slack):
        assert "It is undone by revoke 3 days after it runs: on " in words


def test_a_users_own_confirmation_covers_no_review(team, user, reviewer, chat, later, done):
    approved(chat, user, at("lock"))
    later(days=8)
    (request,) = user.pending()
    assert (request["tool"], done()) == ("unlock", ["lock a"])


def test_a_standing_approval_covers_no_review(user, reviewer, chat, later, done):
    reviewer.post(
        "standing-approvals/", tool="suspend", when={"door": {"one_of": ["a"]}}, per_day=1
    )
    do(chat, at("suspend"))
    later(days=8)
    assert (user.pending()[0]["tool"], done()) == ("unlock", ["suspend a"])


def test_its_sender_cannot_be_rid_of_an_expiry_that_waits(team, user, admin, chat, later):
    call = approved(chat, user, at("lock"))
    later(days=8)
    (request,) = user.pending()
    for method, path, status in [
        ("POST", f"approvals/{request['id']}/withdrawal/", 403),
        ("POST", f"runs/{request['run']}/stop/", 403),
        ("POST", f"conversations/{request['conversation']}/messages/", 409),
        ("DELETE", f"conversations/{request['conversation']}/", 409),
    ]:
        assert user.request(method, path, {"content": "Hi"}).status_code == status
    assert user.request("POST", f"undos/{call}/cancellation/", {"reason": "No"}).status_code == 403
    with scope.of_member(user.member):  # Not even if a view forgot to check.
        assert Undo.objects.update(due_at=None) == 0
    assert user.get(f"undos/{call}/")["status"] == "waiting"
    assert "overdue undo" in admin.page("/overview/")
    assert "The record of an undo" in user.page(f"/chats/{request['conversation']}/")
    assert "Waiting" in user.page(f"/runs/{request['run']}/")


def test_asking_early_gains_neither_the_cover_nor_a_delay(team, user, reviewer, chat, later, done):
    call = approved(chat, reviewer, at("suspend"))
    later(days=6, hours=23)
    undo(user, call)
    assert (len(user.pending()), done()) == (1, ["suspend a"])
    later(hours=2)
    assert (user.pending(), done()) == ([], ["suspend a", "unlock a"])


def test_an_admin_runs_it_early_but_not_their_own(team, admin, reviewer, chat, later, done):
    undo(admin, approved(chat, reviewer, at("suspend")))
    undo(admin, approved(admin.chat("porter"), reviewer, at("suspend", "b")))
    assert done() == ["suspend a", "unlock a", "suspend b"]
    later(days=8)
    assert done()[3:] == ["unlock b"]


def test_the_expiry_that_was_approved_outlasts_a_deploy(
    team, user, reviewer, chat, load, later, done
):
    do(chat, at("grant"))
    forever = tool(approval=True)(doors.grant.function)
    load(Agent("porter", step=doors.follow_script, tools=[forever, doors.revoke]))
    reviewer.decide(user.pending()[0])
    team.work()
    later(days=8)
    assert done() == ["grant a", "revoke a"]


def test_a_period_that_cannot_be_worked_out_stops_the_call(team, user, reviewer, chat, later, done):
    chat.say([at("grant", days=-1), at("grant", days=10**12)])
    assert [text[:45] for _, text in chat.results()] == [
        "Not run. It is not known when to undo it (Val",
        "Not run. It is not known when to undo it (Ove",
    ]
    approved(chat, reviewer, at("grant", days=0))
    later(days=400)
    assert done() == ["grant a"]


def test_an_admin_puts_it_off_or_cancels_it_with_a_reason(user, admin, chat, later, done):
    first, second = do(chat, at("lend")), do(chat, at("lend", "b"))
    for path, body in [
        ("postponement", {"until": in_days(10), "reason": " "}),
        ("postponement", {"until": in_days(-1), "reason": "Past"}),
        ("cancellation", {"reason": ""}),
    ]:
        assert admin.request("POST", f"undos/{first}/{path}/", body).status_code == 400
    admin.post(f"undos/{first}/postponement/", until=in_days(10), reason="On call this week")
    admin.post(f"undos/{second}/cancellation/", reason="Hired for good")
    assert "On call this week" in admin.page(f"/undos/{first}/")
    later(days=9)
    assert len(done()) == 2
    later(days=2)
    assert done()[2:] == ["revoke a"]
    late = admin.request("POST", f"undos/{first}/cancellation/", {"reason": "Too late"})
    assert late.status_code == 409


def test_one_that_fails_alerts_the_admins_and_stays_on_the_overview(
    team, admin, chat, faults, later, done, mail_server
):
    with_email(team, admin, admin)
    mail_server.start()
    faults["revoke", "a"] = DidNotHappen("The directory is down.")
    call = do(chat, at("lend"))
    later(days=8)
    later(days=8)
    jobs.run_due("notification")
    (mail,) = mail_server.mail
    assert mail["Subject"] == "lend could not be undone"
    assert "action that could not be undone" in admin.page("/overview/")
    assert "The directory is down." in admin.page("/undos/")

    admin.submit(f"/undos/{call}/", do="undo")
    team.work()
    assert done() == ["lend a", "revoke a"]
    assert NOTHING in admin.page("/overview/")


def test_one_whose_tool_has_gone_shows_at_once_and_waits_for_it(
    team, admin, chat, load, later, done
):
    call = do(chat, at("lend"))
    assert "tool has gone" not in admin.page("/undos/") + admin.page("/overview/")
    load(Agent("porter", step=doors.follow_script))
    assert "tool has gone" in admin.page("/undos/")
    assert "owed undo whose tool has gone" in admin.page("/overview/")
    later(days=8)
    assert "porter no longer has the tool revoke" in admin.page("/undos/")
    assert "action that could not be undone" in admin.page("/overview/")

    load(doors.porter)
    admin.submit(f"/undos/{call}/", do="resume")
    team.work()
    assert done() == ["lend a", "revoke a"]


@pytest.mark.parametrize("fault", [TimeoutError(), RuntimeError("after acting")])
def test_it_is_owed_from_when_the_call_is_known_to_have_happened(
    team, admin, chat, faults, later, done, fault
):
    faults["lend", "a"] = fault
    call = do(chat, at("lend"))
    later(days=8)
    assert "action with an unknown outcome" in admin.page("/overview/")
    assert done() == ["lend a"]
    admin.submit(f"/outcomes/{call}/", happened="yes")
    team.work()
    assert done() == ["lend a", "revoke a"]
    assert NOTHING in admin.page("/overview/")


def test_removing_a_member_offers_to_run_theirs_now(team, user, admin, chat, done):
    do(chat, at("lend"), at("lend", "b"))
    page = f"/settings/members/{user.member.pk}/"
    assert "Remove, and run undos now" in admin.page(page)
    assert "2 actions are being undone" in admin.submit(f"{page}remove/", undo="1")
    team.work()
    assert done()[2:] == ["revoke b", "revoke a"]


@pytest.mark.slow
def test_the_command_that_removes_a_member_offers_it_too(cluster):
    leaver = cluster.member("leaver-with-a-loan")
    leaver.wait_for(leaver.ask("porter", json.dumps([at("lend", "leavers")])), "completed")
    removal = ["user", "remove", "leaver-with-a-loan"]
    assert "Undos still owed for them: 1." in cluster.run(*removal).stdout
    ran = cluster.run(*removal, "--undo")
    assert (ran.stdout, ran.stderr) == ("Undos that the workers will now run: 1.\n", "")
    eventually(lambda: "revoke leavers" in doors.done(Bank(cluster.folder)))


def test_erasure_waits_for_what_is_owed(team, user, admin, chat):
    first, second = do(chat, at("lend")), do(chat, at("lend", "b"))

    def erase():
        return admin.request("POST", f"members/{user.name}/erasure/")

    assert "2 of their actions are still to be undone" in erase().json()["detail"]
    undo(admin, first)
    assert erase().status_code == 409
    admin.post(f"undos/{second}/cancellation/", reason="Done by hand")
    assert erase().status_code == 204
    with team.scope():
        assert not Undo.objects.exists()
        assert not Conversation.objects.exists()


def test_a_deleted_chat_leaves_only_what_is_owed_and_only_until_then(
    team, user, admin, bank, later, superuser
):
    chat = user.chat("porter", context={"shop": 7})
    unowed, owed = do(chat, at("open_door")), do(chat, ["book", {"account": "ACCT-KEPT-1"}])
    assert "Actions that are due to be undone will still be" in chat.page()
    user.request("DELETE", chat.path)
    assert undo(admin, unowed) == 404
    (row,) = superuser.execute("SELECT u::text FROM runtime_undo u WHERE call_id = %s", [owed])
    assert "ACCT-KEPT-1" not in row[0]
    archive = zipfile.ZipFile(io.BytesIO(user.download("members/me/data/")))
    assert json.loads(archive.read("undos.jsonl"))["result"] == '{"ticket":"T"}'
    assert encrypted.rotate()[0]

    later(days=8)
    assert json.loads(bank.payments[-1][0])[:4] == [
        "ACCT-KEPT-1",
        {"ticket": "T"},
        user.name,
        {"shop": 7},
    ]
    retention.enforce(team.organisation.pk)
    with team.scope():
        assert Undo.objects.get().kept is None
        assert not Conversation.objects.exists()


def test_a_former_guests_expiry_shows_them_nothing_more_of_the_chat(team, user, later, done):
    chat, guest = user.chat("porter", context={"shop": "ours-alone"}), team.add("user")
    undo(user, do(chat, ["book", {"account": "ACCT-OWNERS"}]))
    chat.share(guest, "take_part")
    do(chat.seen_by(guest), at("lend"))
    chat.share(guest, None)
    later(days=8)
    assert done()[-1] == "revoke a"
    archive = zipfile.ZipFile(io.BytesIO(guest.download("members/me/data/")))
    theirs = b"".join(map(archive.read, archive.namelist()))
    assert b"This undoes lend" in theirs
    assert [word for word in (b"ours-alone", b"booked", b"ACCT-OWNERS") if word in theirs] == []


def test_an_undos_own_conversation_goes_with_the_chat(team, user, chat):
    undo(user, do(chat, at("open_door")))
    user.request("DELETE", chat.path)
    retention.enforce(team.organisation.pk)
    assert user.all("calls/") == []


def test_after_a_restore_an_overdue_undo_runs_only_if_it_is_safe_to_repeat(
    team, admin, reviewer, chat, travel, done
):
    once, _ = approved(chat, reviewer, at("suspend")), do(chat, at("lend"))
    travel(days=8)
    with scope.of_organisation(team.organisation.pk):
        undos.hold_restored()
    team.work()
    assert done()[2:] == ["revoke a"]
    assert "may have taken effect already" in admin.page("/undos/")
    undo(admin, once, is_checked=True)
    assert done()[3:] == ["unlock a"]
