"""Between summaries, each request is the one before it plus new messages."""

import json
from itertools import pairwise

import pytest

from agentstate import Agent
from tests.support.anthropic import Anthropic
from tests.support.provider import Says, extends


@pytest.fixture
def chat(user):
    return user.chat("modelled")


def plans(*steps):
    return Says(calls=[("p", "note", {"key": "plan", "value": steps})])


def breaks(provider):
    pairs = enumerate(pairwise(provider.requests), start=1)
    return [number for number, (earlier, later) in pairs if not extends(later, earlier)]


def test_memories_plans_files_and_branches_only_add_to_it(chat, user, provider):
    user.post("memories/", text="The user has a cat called Miso.")
    liking = ("m", "remember", {"kind": "preference", "key": "language", "text": "Basque"})
    provider.script += [plans("Look"), Says(calls=[liking]), plans("Pay"), Says("One")]
    chat.say("Hello")
    user.post("memories/", text="The user rows on Sundays.")
    provider.script += [
        Says(calls=[("r", "recall", {"query": "cat"}), ("e", "echo", {"value": 1})])
    ]
    chat.say("Here is a file", artifacts=[chat.upload("a.txt", b"Text")["id"]])
    chat.at(chat.messages()[-1], "resume")
    chat.fork(chat.messages()[-1])
    chat.say("And now?")
    assert (len(provider.requests), breaks(provider)) == (8, [])
    last = json.dumps(provider.requests[-1])
    assert [last.count(told) for told in ("Miso", "Sundays", "Your plan", "s preferences")] == [
        1,
        1,
        2,
        1,
    ]
    assert provider.requests[-1]["messages"][0]["content"] == "Be brief."


def test_another_branchs_effects_are_told_once_and_stay_where_they_were_told(chat, provider):
    provider.script += [Says("Hi"), Says(calls=[("b", "pay", {"order": "7"})])]
    chat.say("Hello")
    chat.say("Pay")
    chat.fork(chat.messages()[1])
    del provider.requests[1:]
    for words in ("One", "Two"):
        chat.say(words)
    assert (breaks(provider), json.dumps(provider.requests[-1]).count("Paid 59 for 7.")) == ([], 1)


@pytest.mark.parametrize("how", ["forget", "correct", "share", "pause"])
def test_what_may_no_longer_be_known_leaves_it(chat, user, team, provider, how):
    memory = user.post("memories/", text="The user has a cat called Miso.")
    chat.say("Hello")
    if how == "forget":
        user.request("DELETE", f"memories/{memory['id']}/")
    elif how == "correct":
        user.patch(f"memories/{memory['id']}/", text="The user has a dog.")
    elif how == "share":
        chat.share(team.add("user"), "read")
    else:
        user.browser.post("/memory/pause/", {"paused": "1"})
    chat.say("Again")
    chat.say("Once more")
    assert ["Miso" in json.dumps(request) for request in provider.requests] == [True, False, False]
    assert breaks(provider) == [1]


def test_a_summary_has_no_memory_and_what_follows_it_is_told_anew(user, load, provider):
    user.post("memories/", text="The user has a cat called Miso.")
    from tests.support.agents import note

    chat = user.chat(load(Agent("short", tools=[note], context_tokens=3000)))
    provider.script += [plans("Look")]
    for _ in range(3):
        chat.say("words " * 400)
    summarising = [request for request in provider.requests if not request.get("tools")]
    assert (len(summarising) > 0, "Miso" in json.dumps(summarising)) == (True, False)
    assert [json.dumps(provider.requests[-1]).count(told) for told in ("Miso", "Your plan")] == [
        1,
        1,
    ]


def test_anthropic_gets_breakpoints_unless_the_agent_says_otherwise(user, load):
    with Anthropic() as server:
        for settings in ({}, {"cache": False}):
            agent = Agent(
                "claude", instructions="Hi.", model=server.model(), model_settings=settings
            )
            user.chat(load(agent)).say("Hello")
    cached, plain = server.requests
    assert all(
        "cache_control" in part for part in (cached, cached["system"][-1], cached["tools"][-1])
    )
    assert "cache_control" not in json.dumps(plain)
