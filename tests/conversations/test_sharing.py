import pytest
from django.db import DatabaseError

from agentstate.accounts import groups, scope
from agentstate.conversations.models import Checkpoint, Conversation, MemberShare
from tests.support.people import Team


@pytest.fixture
def guest(team):
    return team.add("user")


@pytest.fixture(autouse=True)
def begun(chat):
    chat.say("Hello there")


def test_a_reader_reads_finds_and_downloads_but_changes_nothing(chat, guest):
    file = chat.upload("a.txt", b"text")
    chat.share(guest, "read")
    assert chat.seen_by(guest).contents() == chat.contents()
    assert [found["id"] for found in guest.all("conversations/?shared=true&q=hello")] == [chat.id]
    assert len(guest.all("conversations/search/?q=there")) == 2
    assert guest.download(f"{chat.path}artifacts/{file['id']}/") == b"text"
    assert 'id="composer"' not in chat.seen_by(guest).page()

    first, run = chat.messages()[0]["checkpoint"], guest.all("runs/")[0]["id"]
    body = {"content": "x", "checkpoint": first, "holder": guest.name, "right": "take_part"}
    posts = [
        "messages/",
        "branches/",
        "branches/1/switch/",
        "shares/",
        f"checkpoints/{first}/resume/",
    ]
    tries = [("PATCH", chat.path), ("DELETE", chat.path), ("POST", f"runs/{run}/stop/")]
    for method, path in [*tries, *(("POST", chat.path + action) for action in posts)]:
        assert guest.request(method, path, body).status_code == 403, path


def test_row_level_security_itself_follows_the_grant(chat, guest, team):
    def visible():
        with scope.of_member(guest.member):
            return Checkpoint.objects.count(), Conversation.objects.update(title="Mine now")

    assert visible() == (0, 0)
    chat.share(guest, "take_part")
    assert visible() == (2, 0)
    with scope.of_member(guest.member):
        grant = MemberShare.objects.get()
    grant.pk, grant.user = None, team.add("user").member
    with pytest.raises(DatabaseError, match="row-level"), scope.of_member(guest.member):
        grant.save()
    chat.share(guest, None)
    assert visible() == (0, 0)


def test_the_agent_acts_for_whoever_sent_the_message(chat, user, guest, admin, team, bank):
    chat.share(guest, "take_part")
    theirs = chat.seen_by(guest)
    theirs.say([["close_account", {}]])
    assert (user.pending(), "Waiting" in chat.page()) == ([], True)
    guest.decide(guest.pending()[0])
    team.work()
    assert chat.messages()[2]["name"] == guest.name
    assert [event["user"] for event in admin.all("audit/?action=tool.called")] == [guest.name]
    assert theirs.fork(chat.messages()[1])["effects"][0]["tool"] == "close_account"
    assert guest.request("DELETE", chat.path).status_code == 403


def test_a_group_shares_with_whoever_is_in_it_now(chat, user, guest, admin, team):
    with team.scope():
        group = groups.add("Support", by=admin.member)
    user.browser.post(f"/chats/{chat.id}/share/", {"holder": "Support (group)", "right": "read"})
    for joined, status in [([], 404), ([group.pk], 200), ([], 404)]:
        admin.browser.post(
            f"/settings/members/{guest.member.pk}/", {"role": "user", "groups": joined}
        )
        assert guest.request("GET", f"{chat.path}messages/").status_code == status


def test_nobody_of_another_organisation_can_be_named(chat, user):
    body = {"holder": Team().add("user").name, "right": "read"}
    assert (
        "no member or group" in user.request("POST", f"{chat.path}shares/", body).json()["detail"]
    )


class TestLosingTheRight:
    @pytest.fixture(params=["revoked", "read only", "out of the group"])
    def shut_out(self, request, chat, user, guest, admin, team):
        """The guest takes part until this is called."""
        member_page = f"/settings/members/{guest.member.pk}/"
        if request.param != "out of the group":
            chat.share(guest, "take_part")
            return lambda: chat.share(guest, None if request.param == "revoked" else "read")
        with team.scope():
            group = groups.add("Support", by=admin.member)
        admin.browser.post(member_page, {"role": "user", "groups": group.pk})
        user.post(f"{chat.path}shares/", holder="Support (group)", right="take_part")
        return lambda: admin.confirm(member_page, role="user")

    def test_a_guests_action_cannot_be_confirmed_and_their_queued_message_does_not_run(
        self, chat, guest, team, bank, shut_out
    ):
        theirs = chat.seen_by(guest)
        runs = [theirs.say([["close_account", {}]]), theirs.send([["pay", {"order": "1"}]])]
        (request,) = guest.pending()
        shut_out()
        assert guest.decide(request).status_code in {403, 409}
        team.work()
        assert ([chat.run(run)["status"] for run in runs], bank.payments) == (["cancelled"] * 2, [])
        assert "can no longer take part" in chat.page()
        assert chat.person.request("POST", f"runs/{runs[0]['id']}/retry/").status_code == 409
        assert chat.say("Mine again")["status"] == "completed"

    def test_what_was_approved_for_them_does_not_run_afterwards(
        self, chat, guest, reviewer, team, bank, shut_out
    ):
        chat.seen_by(guest).say([["refund", {"order": "1"}]])
        reviewer.decide(reviewer.pending()[0])
        shut_out()
        team.work()
        assert bank.payments == []


def test_a_former_guest_cannot_read_the_chat_through_their_request(chat, guest):
    chat.share(guest, "take_part")
    chat.seen_by(guest).say([["close_account", {}]])
    path = f"/approvals/{guest.pending()[0]['id']}/"
    assert "Hello there" in guest.page(path)
    chat.share(guest, None)
    assert "Hello there" not in guest.page(path)


def test_a_run_that_slips_past_the_revocation_is_stopped_by_its_worker(chat, guest, team, bank):
    chat.share(guest, "take_part")
    run = chat.seen_by(guest).send([["pay", {"order": "1"}]])
    with team.scope():
        MemberShare.objects.all().delete()
    team.work()
    assert (chat.run(run)["status"], bank.payments) == ("cancelled", [])
