"""An admin keeps an agent's memories to that agent."""

import json

import pytest

from agentstate import Agent
from agentstate.memory import store, vectors
from agentstate.memory.models import Memory
from tests.support import jobs
from tests.support.agents import follow_script
from tests.support.people import take_in

TELL = [
    ["remember", {"text": "They take insulin", "key": "medicine"}],
    ["remember", {"text": "Braille", "key": "format", "kind": "preference"}],
]


@pytest.fixture
def knows(user, load):
    """Which of the user's secrets an agent can get at, in any way."""

    def step(turn):
        if turn.last.content != "What medicine do I take for my diabetes?":
            return follow_script(turn)
        found = [turn.recalled, turn.memory.recall("insulin diabetes"), turn.memory.get("medicine")]
        told.append(str([found, turn.memory.preference("format")]))
        return "Hm."

    def ask(agent):
        vectors.fill()
        (chat := user.chat(agent)).say("What medicine do I take for my diabetes?")
        user.request("DELETE", chat.path)
        return [word for word in ("insulin", "Braille", "childhood") if word in told[-1]]

    told = []
    for name in ("clinic", "shop"):
        load(Agent(name, step=step))
    return ask


def confide(user):
    user.chat("clinic").say(TELL)
    user.chat("clinic").say("I have had diabetes since childhood, and take medicine for it")


@pytest.mark.parametrize("when", ["before", "after"])
def test_no_other_agent_recalls_them_until_they_are_shared_again(user, admin, knows, when):
    everything = ["insulin", "Braille", "childhood"]
    if when == "after":
        confide(user)
        assert knows("shop") == everything
    admin.submit("/settings/agents/clinic/memories/", kept="1")
    if when == "before":
        confide(user)
    assert [knows("clinic"), knows("shop")] == [everything, []]
    assert {memory["agent"] for memory in user.all("memories/")} == {"clinic"}

    assert admin.put("agents/clinic/memory/", kept=False) == {"kept": False}
    assert knows("shop") == everything


def test_it_overrides_a_shared_memory_only_for_itself(user, admin, knows):
    user.post("memories/", text="They take aspirin", key="medicine")
    user.put("preferences/format/", value="Print")
    admin.put("agents/clinic/memory/", kept=True)
    confide(user)
    assert [preference["value"] for preference in user.all("preferences/")] == ["Print"]
    admin.put("agents/clinic/memory/", kept=False)
    kept = {memory["text"]: memory["agent"] for memory in user.all("memories/?key=medicine")}
    assert kept == {"They take aspirin": "", "They take insulin": "clinic"}


def test_what_is_distilled_stored_or_imported_again_is_kept_too(
    team, user, admin, knows, travel, superuser
):
    jobs.cancel_all("distillation")
    admin.put("agents/clinic/memory/", kept=True)
    user.chat("clinic").say("Good morning")
    travel(hours=2)
    jobs.distil_due(lambda *asked: json.dumps([{"text": "They take insulin"}]))
    item = {"namespace": ["notes"], "key": "k"}
    store.perform(user.member, [{"do": "put", "value": {"a": 1}, **item}], "clinic")
    assert knows("shop") == []
    assert [
        bool(store.perform(user.member, [{"do": "get", **item}], agent)[0])
        for agent in ("clinic", "shop")
    ] == [True, False]

    take_in(other := team.add("user"), user.download("members/me/data/"))
    assert [memory["agent"] for memory in other.all("memories/")] == ["clinic"] * 2
    admin.post(f"members/{user.name}/erasure/")
    with team.scope():
        assert not Memory.objects.filter(owner=user.member).exists()


def test_a_closed_agents_own_memories_are_hidden_from_members(user, admin):
    admin.post("memories/", text="The discount floor is 40%", subject="agent", agent="scripted")

    def sees():
        shown = [
            user.all("memories/"),
            user.recall("discount floor"),
            user.page("/memory/?tab=common"),
        ]
        return {"40%" in str(text) for text in [*shown, user.page("/memory/?q=discount")]}

    assert sees() == {True}
    admin.put("agents/scripted/access/", holders=[])
    assert (sees(), len(admin.all("memories/"))) == ({False}, 1)
