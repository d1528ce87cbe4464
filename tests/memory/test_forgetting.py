"""What a user has corrected or forgotten is never given to an agent again."""

import re

import pytest

from agentstate import Agent
from agentstate.demo import assistant
from agentstate.memory import vectors
from tests.support.provider import Says, notes_in

TALK = ["Bern has lovely bridges, I walk them daily", "Is it raining in Bern?", "I play the oboe"]
ASKED = ["Where do I live?", "Tell me about bridges", "Is it raining?", "Bern", "What do I play?"]


@pytest.fixture(autouse=True)
def on_rules(load, monkeypatch):
    monkeypatch.setattr("agentstate.demo.rules.PACE", 0)
    load(Agent("assistant", step=assistant.follow_rules))


@pytest.fixture
def home(user):
    """The user has told where they live, and talked about it in that chat and others."""
    (chat := user.chat("assistant")).say("I live in Bern")
    chat.say("Where do I live?")
    for words in TALK:
        user.chat("assistant").say(words)
    vectors.fill()
    return user.all("memories/?key=home_city")[0]


def given_to_agents(user, provider, questions=ASKED):
    """All that a model is given of memory, when the user asks in new chats."""
    provider.requests.clear()
    vectors.fill()
    for words in questions:
        (chat := user.chat("modelled")).say(words)
        user.request("DELETE", chat.path)
    return " ".join(map(notes_in, provider.requests))


CHANGES = {
    "forget": lambda user, home: user.browser.post(f"/memory/{home['id']}/forget/"),
    "forget by API": lambda user, home: user.request("DELETE", f"memories/{home['id']}/"),
    "correct": lambda user, home: user.browser.post(
        f"/memory/{home['id']}/", {"text": "The user lives in Basel."}
    ),
    "tell the agent": lambda user, home: user.chat("assistant").say("I moved to Basel"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_old_fact_comes_back_from_no_message_that_mentions_it(user, provider, home, change):
    assert "Bern" in given_to_agents(user, provider)
    CHANGES[change](user, home)
    given = given_to_agents(user, provider)
    assert ("Bern" in given, "oboe" in given) == (False, True)
    assert ("Basel" in given) == (not change.startswith("forget"))


def test_nor_from_a_later_reply_in_a_chat_that_still_shows_it(user, provider, home):
    (chat := user.chat("modelled")).say("Bern is my home town")
    CHANGES["forget"](user, home)
    provider.script.append(Says("You said that Bern is your home town."))
    chat.say("What did I just say?")
    assert "Bern" not in given_to_agents(user, provider)


def test_nor_from_another_memory_with_the_same_text(user, provider, home):
    user.post("memories/", text=home["text"].upper(), kind="session")
    CHANGES["forget"](user, home)
    assert user.all("memories/") == []


def test_the_user_sees_what_else_went_and_can_put_it_back(user, provider, home):
    user.post("memories/", text="The user's dentist is in Bern")
    page = user.browser.post(f"/memory/{home['id']}/forget/", follow=True).text
    assert re.search(r"Forgotten. \d+ messages were taken out of recall", page)
    listed = str(re.findall(r'class="title wrap".*?</a>', page, re.S))
    assert [words in listed for words in TALK] == [True, True, False]
    assert "dentist" in page

    hit = user.all("conversations/search/?q=lovely")[-1]
    assert hit["checkpoint"] in [turn["checkpoint"] for turn in user.all("memories/withdrawn/")]
    user.browser.post(f"/memory/turns/{hit['checkpoint']}/put-back/")
    assert TALK[0] in given_to_agents(user, provider, ["Tell me about bridges"])


def test_what_was_only_said_in_a_chat_can_be_forgotten_too(team, user, provider):
    (chat := user.chat("assistant")).say("My locker code is 4471")
    vectors.fill()
    (asking := user.chat("assistant")).say("What is my locker code?")
    assert "4471" in asking.contents()[-1]
    path = f"/memory/turns/{chat.messages()[0]['checkpoint']}/forget/"
    assert (path in asking.page(), path in user.page("/memory/?q=locker")) == (True, True)

    assert team.add("user").browser.post(path).status_code == 404
    user.browser.post(path)
    assert "4471" not in given_to_agents(user, provider, ["What is my locker code?", "4471"])
    assert chat.contents()[0] == "My locker code is 4471"


def test_someone_elses_messages_stay_in_their_recall(team, user, home):
    (other := team.add("user")).chat("assistant").say(TALK[0])
    CHANGES["forget"](user, home)
    assert TALK[0] in [hit["text"] for hit in other.recall("bridges")["results"]]
