import gzip
import html
import re
import time
from datetime import timedelta

import pytest
from django.utils import timezone

from tests.support import exports
from tests.support.people import take_in


def test_a_message_sent_on_another_branch_makes_it_current(chat, user, team):
    chat.say("One")
    chat.fork(chat.messages()[0])
    assert "until you write here" in user.page(f"/chats/{chat.id}/?branch=1")
    user.browser.post(f"/chats/{chat.id}/send/?branch=1", {"content": "Two"})
    team.work()
    assert ("You said: Two" in chat.page(), "until you write here" in chat.page()) == (
        True,
        False,
    )


def test_only_a_step_that_the_agent_can_go_on_from_offers_resume(user, team):
    (chat := user.chat("counter")).say("2")
    paths = [
        f"/chats/{chat.id}/checkpoints/{message['checkpoint']}/" for message in chat.messages()
    ]
    assert ["Resume" in user.page(path) for path in paths] == [True, True, False]
    user.browser.post(paths[-1], {"state": '{"count": 40}', "key": "k"})
    assert team.due_runs() == []
    chat.say("1")
    assert chat.contents()[-1] == "41"


def test_the_sidebar_names_each_day_once_over_all_its_pages(user):
    now = timezone.now()
    days = [now - timedelta(days=ago) for ago in [0, *[1] * 25, 3, 400]]
    take_in(
        user, [exports.openai(f"Chat {n}", created=at.timestamp()) for n, at in enumerate(days)]
    )
    first = user.page("/")
    rest = user.page(re.search(r"/chats/[\w-]+/older/", first)[0])
    assert re.findall('"caption day">([^<]+)', first + rest) == [
        *["Today", "Yesterday"],
        *[f"{days[-2]:%A}", f"{days[-1].day} {days[-1]:%B %Y}"],
    ]


def test_a_page_is_compressed_and_its_stream_is_not(chat, user):
    chat.say("Hello")
    page, stream = (
        user.browser.get(f"/chats/{chat.id}/{path}", headers={"Accept-Encoding": "gzip"})
        for path in ("", "events/")
    )
    assert (b"You said" in gzip.decompress(page.content), "Content-Encoding" in stream) == (
        True,
        False,
    )


def press(person, page, name):
    """The first such button or link on the page. Gives the page that it leads to."""
    tag = re.search(rf'<(button|a) [^>]*aria-label="{name}"[^>]*?(?:hx-post|href)="(.*?)"', page)
    act = person.browser.post if tag[1] == "button" else person.browser.get
    return person.page(act(html.unescape(tag[2])).url.partition("#")[0])


@pytest.mark.parametrize("right", ["take_part", "read"])
def test_previous_and_then_next_version_brings_you_back(team, chat, right):
    chat.say("First")
    chat.at(chat.messages()[0], "resend", content="Second")
    chat.say("Then this")
    chat.at(chat.messages()[2], "resend", content="Or rather this")
    chat.share(guest := team.add("user"), right)

    previous = press(guest, chat.seen_by(guest).page(), "Previous version")
    back = press(guest, previous, "Next version")

    assert ("said: First" in previous, "said: Or rather this" in back) == (True, True)


@pytest.mark.parametrize("kind", ["old", "archived"])
def test_the_sidebar_shows_the_open_chat(chat, user, kind):
    if kind == "old":
        take_in(user, [exports.openai(f"Chat {n}", created=time.time()) for n in range(21)])
    else:
        user.patch(chat.path, archived=True)

    assert f'href="/chats/{chat.id}/" aria-current="page"' in chat.page()


@pytest.mark.parametrize(
    ("query", "word"),
    [("reimburs", "reimbursement"), ("rechnung", "Stromrechnung"), ("4417 paid", "INV004417")],
)
def test_a_part_of_a_word_finds_it(team, chat, user, query, word):
    chat.say("Hello")
    chat.say("The reimbursement of Stromrechnung INV004417 was paid")

    assert f"<mark>{word}</mark>" in user.page(f"/chats/?q={query}")
    assert [found["id"] for found in user.all(f"conversations/?q={query}")] == [chat.id]
    assert "<mark>" not in team.add("user").page(f"/chats/?q={query}")


def test_no_part_of_a_chats_id_counts_as_a_word(chat, user):
    chat.say("Hello")

    assert user.all(f"conversations/search/?q={chat.id[:8]}") == []


def test_a_hit_past_the_shown_part_of_a_long_result_is_shown(chat, user):
    chat.say([["echo", {"value": f"{'filler ' * 3500}walrus"}]])

    page = user.page(f"/chats/{chat.id}/?at=3&q=walrus")

    assert "<mark>walrus</mark>" in page.partition("Result (the beginning)")[2]
