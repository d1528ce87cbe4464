"""In a shared chat, each person's acts and words bear their own name."""

import pytest

from agentstate.runtime.privacy import erasure

REFUND = [["refund", {"order": "1"}]]


@pytest.fixture
def guest(team, chat):
    chat.share(guest := team.add("user"), "take_part")
    return guest


def test_a_guest_cannot_stop_the_owners_run(chat, user, guest):
    run = chat.say(REFUND)

    assert guest.request("POST", f"runs/{run['id']}/stop/").status_code == 403
    assert (len(user.pending()), "/stop/" in chat.seen_by(guest).page()) == (1, False)


def test_the_owner_who_stops_a_guests_run_is_asked_first_and_named(chat, user, guest):
    run = chat.seen_by(guest).say(REFUND)
    assert f"Stop the work for {guest.name}?" in chat.page()

    user.post(f"runs/{run['id']}/stop/")

    assert f"Stopped by {user.name}." in chat.seen_by(guest).page()


def test_so_is_one_who_stops_it_in_mid_payment(team, chat, user, guest, hooks):
    run = chat.seen_by(guest).send([["pay", {"order": "1"}]])
    hooks["pay"] = lambda: user.post(f"runs/{run['id']}/stop/")

    team.work()

    assert f"Stopped by {user.name}." in chat.seen_by(guest).page()


def test_the_name_of_whoever_stopped_it_goes_when_they_are_erased(team, chat, admin):
    run = chat.say(REFUND)
    (other := team.add("admin")).post(f"runs/{run['id']}/stop/")
    assert f"Stopped by {other.name}." in chat.page()

    erasure.erase(other.member, by=admin.member)

    assert (other.name in chat.page(), other.name in str(chat.run(run))) == (False, False)


def test_an_erased_guests_message_does_not_bear_the_owners_name(chat, user, guest, admin):
    chat.seen_by(guest).say("Hello")

    erasure.erase(guest.member, by=admin.member)

    assert ("An erased member" in chat.page(), f">{user.name}</p>" in chat.page()) == (True, False)
    assert "## An erased member" in user.browser.get(f"/chats/{chat.id}/export.md").text


def test_the_owners_archive_hides_it_from_no_guest(chat, user, guest):
    chat.say("Walruses")

    user.patch(chat.path, archived=True)

    shown = [
        "Walruses" in person.page(path) for person in (user, guest) for path in ("/", "/chats/")
    ]
    assert shown == [False, False, True, True]
    assert len(guest.all("conversations/?archived=false")) == 1


def test_the_markdown_export_names_who_wrote_what(chat, user, guest):
    chat.say("Mine"), chat.seen_by(guest).say("Theirs")

    exported = guest.browser.get(f"/chats/{chat.id}/export.md").text

    assert f"## {user.name}\n\nMine" in exported
    assert f"## {guest.name}\n\nTheirs" in exported
