import pytest

from agentstate.conversations import cold, storage
from agentstate.runtime.control import verification
from agentstate.runtime.privacy import retention

DAY = 86400


@pytest.fixture
def policy(admin):
    def set_policy(**periods):
        body = {f"{name}_seconds": days * DAY for name, days in periods.items()}
        assert admin.request("PUT", "organisation/retention/", body).status_code == 200

    return set_policy


@pytest.fixture
def sweep(team, travel):
    def after(**span):
        travel(**span)
        retention.enforce(team.organisation.pk)
        storage.remove_discarded()

    return after


@pytest.fixture
def stored(installed, team):
    folder = installed.folder.path / f"files/{team.organisation.pk}"
    return lambda: [path for path in folder.rglob("*") if path.is_file()]


def state(person):
    return {
        conversation["title"]: "cold" if conversation["cold"] else "warm"
        for conversation in person.all("conversations/")
    }


def problem(team):
    return verification.verify(team.organisation.pk, by=None).problem


def test_nothing_goes_by_default(chat, user, sweep):
    chat.say("Old")
    sweep(days=9999)
    assert state(user) == {"Old": "warm"}


def test_an_idle_chat_goes_cold_stays_findable_and_comes_back_whole(
    chat, user, team, policy, sweep, stored, superuser
):
    chat.say("Old \0\ud800 \u2028 words")
    chat.say([["pay", {"order": "1"}], ["note", {"key": "k", "value": 1}]])
    chat.fork(chat.messages()[1])
    query = "SELECT c::text FROM conversations_checkpoint c WHERE owner_id = %s ORDER BY id"
    before = superuser.execute(query, [user.member.pk]).fetchall()
    policy(cold_after=30)
    sweep(days=29)
    chat.page()
    sweep(days=29)
    assert list(state(user).values()) == ["warm"]

    sweep(days=2)
    assert (list(state(user).values()), len(stored())) == (["cold"], 1)
    assert (superuser.execute(query, [user.member.pk]).fetchall(), problem(team)) == ([], "")
    assert "It is in cold storage" in user.page("/chats/?q=said")

    assert "Paid 59 for 1." in chat.page()
    sweep(days=1)
    assert (superuser.execute(query, [user.member.pk]).fetchall(), stored()) == (before, [])
    assert problem(team) == ""


@pytest.mark.parametrize("look", ["page", "tree", "owner's download"])
def test_an_admins_look_or_a_copy_does_not_put_deletion_off(chat, user, admin, policy, sweep, look):
    chat.say("Old")
    policy(cold_after=10, delete_after=30)
    sweep(days=29)
    if look == "owner's download":
        user.download("members/me/data/")
    else:
        admin.give_reason(chat.id)
        assert "Old" in admin.page(f"/chats/{chat.id}/{'tree/' if look == 'tree' else ''}")
    sweep(days=2)
    assert state(user) == {}


def test_a_message_to_a_cold_chat_follows_its_history(chat, policy, sweep):
    chat.say("One")
    policy(cold_after=1)
    sweep(days=2)
    chat.say("Two")
    assert chat.contents() == ["One", "You said: One", "Two", "You said: Two"]


def test_a_crash_while_freezing_or_thawing_loses_nothing(chat, user, policy, sweep, monkeypatch):
    def crash(*args, **kwargs):
        raise KeyboardInterrupt

    chat.say("One")
    policy(cold_after=1)
    for interrupted, expected in [(lambda: sweep(days=2), "warm"), (chat.contents, "cold")]:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(cold, "record_change", crash)  # The last thing before the commit.
            interrupted()
        assert state(user) == {"One": expected}
        sweep(days=2)
    assert chat.contents() == ["One", "You said: One"]


def test_a_changed_cold_file_is_not_taken_for_the_history(chat, user, policy, sweep, stored):
    chat.say("One")
    policy(cold_after=1)
    sweep(days=2)
    stored()[0].write_bytes(b"other")
    assert (
        "its content has changed" in user.request("GET", f"{chat.path}messages/").json()["detail"]
    )


def test_the_dry_run_shows_what_then_goes_and_what_is_in_use_or_held_stays(
    user, admin, team, policy, sweep, travel, stored, bank
):
    gone, held, waiting, doubtful = (user.chat() for _ in range(4))
    gone.say([["refund", {"order": "1"}], ["produce", {"kind": "file"}]])
    admin.decide(user.pending()[0])
    waiting.say([["refund", {"order": "2"}]])
    bank.arm("3", "timeout")
    user.post(f"runs/{doubtful.say([['pay', {'order': '3'}]])['id']}/stop/")
    admin.post(f"{held.path}hold/", held=True)
    travel(days=3)

    trial = admin.post("organisation/retention/dry-run/", delete_after_seconds=2 * DAY)
    assert (trial["to_delete"]["conversations"], trial["kept"]["count"]) == ([gone.id], 3)
    page = admin.browser.post(
        "/settings/retention/", {"delete_after": 2, "ephemeral_for": 1, "quotes_for": 90}
    ).text
    assert "Would be deleted: 1" in page
    sweep(days=0)
    assert (len(user.all("conversations/")), len(stored())) == (4, 1)

    policy(cold_after=1, delete_after=2)
    sweep(days=0)
    left = {found["id"]: found["cold"] for found in user.all("conversations/")}
    assert (left, stored()) == (dict.fromkeys([held.id, waiting.id, doubtful.id], False), [])
    assert [request["status"] for request in user.all("approvals/")] == ["executed", "pending"]
    assert (len(admin.all("audit/?action=tool.called&tool=refund")), problem(team)) == (1, "")


def test_an_ephemeral_chat_expires(user, sweep):
    user.post("conversations/", agent="scripted", title="A day", ephemeral=True)
    user.post("conversations/", agent="scripted", title="An hour", ttl_seconds=3600)
    sweep(hours=23)
    assert list(state(user)) == ["A day"]
    sweep(hours=1)
    assert state(user) == {}


def test_deleting_stops_its_runs_and_withdraws_its_request(chat, user, reviewer, team, superuser):
    chat.say([["refund", {"order": "needle"}]])
    chat.send("Queued")
    assert user.request("DELETE", chat.path).status_code == 204
    assert ([r["status"] for r in reviewer.all("approvals/")], team.due_runs()) == (
        ["cancelled"],
        [],
    )
    query = "SELECT FROM conversations_passage WHERE conversation_id = %s"
    assert (superuser.execute(query, [chat.id]).rowcount, problem(team)) == (0, "")


def test_a_held_chat_or_one_with_an_unknown_outcome_cannot_be_deleted(chat, user, admin, bank):
    assert user.request("POST", f"{chat.path}hold/", {"held": False}).status_code == 403
    admin.post(f"members/{user.name}/hold/", held=True)
    assert "legal hold" in user.request("DELETE", chat.path).json()["detail"]
    admin.post(f"members/{user.name}/hold/", held=False)
    bank.arm("1", "timeout")
    chat.say([["pay", {"order": "1"}]])
    assert "outcome is unknown" in user.request("DELETE", chat.path).json()["detail"]
