"""Which chats are rehearsed on, and how they leave sets and reports."""

import pytest

from agentstate.runtime.models import ChatSet
from agentstate.runtime.privacy import retention
from tests.runtime.rehearsal.test_lifecycle import interrupted_by
from tests.support.agents import scripted
from tests.support.rehearsing import candidate, rate, rehearse, start, start_on_the_page
from tests.support.traces import traces


def said(person, text, **kind):
    (chat := person.chat(**kind)).say(text)
    return chat


def asked(job):
    return sorted(turn.comparison["asked"] for turn in job.turns)


@pytest.fixture
def in_a_set(team, admin, chat):
    chat.say(mark := f"mark{team.organisation.pk}x")
    rate(chat, hand_over=True)
    admin.submit(f"/rehearsals/sets/add/{chat.id}/", name="  Hard   ones ")
    with team.scope():
        return ChatSet.objects.get(name="Hard ones"), mark


def test_a_page_takes_what_is_handed_over_and_the_command_all_that_is_not_private(
    team, user, admin
):
    rate(said(user, "Handed over"), hand_over=True)
    rate(said(user, "Only rated"))
    (
        said(admin, "The admin's"),
        said(admin, "Private", private=True),
        said(user, "Brief", ephemeral=True),
    )

    assert asked(start_on_the_page(admin).advance()) == ["Handed over", "The admin's"]
    assert asked(start_on_the_page(admin, chats="mine").advance()) == ["The admin's"]
    by_command = rehearse(team, candidate(lambda turn: "Else"))
    assert asked(by_command) == ["Handed over", "Only rated", "The admin's"]
    page = admin.page(by_command.path)
    assert ["Handed over" in page, "Only rated" in page, "1 turn is only counted" in page] == [
        True,
        False,
        True,
    ]
    events = admin.all("audit/?action=conversation.rehearsed")
    assert sorted(bool(event["actor"]) for event in events) == [False] * 3 + [True] * 3


def test_only_admins_see_any_of_it(user, reviewer, admin, in_a_set):
    job = start_on_the_page(admin)
    for path in (
        job.path,
        "/rehearsals/",
        "/rehearsals/feedback/",
        f"/rehearsals/sets/{in_a_set[0].pk}/",
    ):
        assert [person.browser.get(path).status_code for person in (user, reviewer, admin)] == [
            403,
            403,
            200,
        ]


def test_a_set_takes_only_chats_that_are_handed_over(user, admin, in_a_set):
    other = said(user, "Another")
    refused = admin.browser.post(f"/rehearsals/sets/add/{other.id}/", {"name": "Hard ones"})
    assert (refused.status_code, "not handed over" in refused.text) == (403, True)
    rate(other, hand_over=True)
    assert asked(start_on_the_page(admin, chats=in_a_set[0].pk).advance()) == [in_a_set[1]]


@pytest.mark.parametrize("how", ["taken back", "deleted", "erased", "retention"])
def test_a_chat_leaves_its_sets_and_reports(
    team, user, admin, chat, in_a_set, travel, superuser, installed, how
):
    (chat_set, mark), job = in_a_set, start_on_the_page(admin).advance()
    assert "runtime_rehearsedturn" in traces(superuser, installed, mark)
    if how == "taken back":
        user.submit(f"/chats/{chat.id}/take-back/")
    elif how == "deleted":
        user.request("DELETE", chat.path)
    elif how == "erased":
        admin.post(f"members/{user.name}/erasure/")
    else:
        admin.put("organisation/retention/", delete_after_seconds=86400)
        travel(days=2)
        retention.enforce(team.organisation.pk)
    assert "runtime_rehearsedturn" not in traces(superuser, installed, mark)
    assert "It is empty" in admin.page(f"/rehearsals/sets/{chat_set.pk}/")
    assert "1 chat has been deleted, erased or taken back" in admin.page(job.path)


@pytest.mark.parametrize("who", ["owner", "guest"])
def test_an_erasure_in_mid_turn_leaves_nothing(team, user, admin, chat, superuser, installed, who):
    chat.share(guest := team.add("user"), "take_part")
    chat.seen_by(guest).say(mark := f"mark{team.organisation.pk}x")
    erased = guest if who == "guest" else user
    agent = interrupted_by(lambda: admin.post(f"members/{erased.name}/erasure/"), at=mark)
    assert start(team, agent).advance(agent).rehearsal.status == "completed"
    assert traces(superuser, installed, mark) == []


def test_an_erased_guests_turns_are_not_rehearsed(team, admin, chat):
    chat.share(guest := team.add("user"), "take_part")
    chat.seen_by(guest).say("Theirs"), chat.say("Mine")
    admin.post(f"members/{guest.name}/erasure/")
    assert asked(rehearse(team, scripted)) == ["Mine"]
