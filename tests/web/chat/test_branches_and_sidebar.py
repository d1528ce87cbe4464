import gzip
import re
from datetime import timedelta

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
    paths = [f"/chats/{chat.id}/checkpoints/{one['checkpoint']}/" for one in chat.messages()]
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
