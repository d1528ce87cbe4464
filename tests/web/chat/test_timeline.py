import re
from datetime import timedelta

import pytest

from agentstate import Agent, Retry, ask_user, tool
from agentstate.runtime.control import timeline
from agentstate.runtime.models import Run
from tests.support.agents import follow_script, refund, scripted
from tests.support.provider import Fails, Says


@tool(effect="read", retry=Retry(2, timedelta()))
def look_up(customer: str) -> None:
    try:
        {}[customer]
    except KeyError as error:
        raise LookupError("No such customer.") from error


def spans_of(run, person):
    with person.team.scope():
        return timeline.of(Run.objects.get(pk=run["id"]), by=person.member)


@pytest.fixture
def run(team, user, reviewer, load, provider, travel):
    calls = [("a", "look_up", {"customer": "Ada"}), ("b", "refund", {"order": "1"})]
    provider.script += [
        Fails(503),
        Says(calls=calls, tokens=(1000, 50)),
        Says("Done.", tokens=(2000, 5)),
    ]
    agent = load(Agent("desk", model="openai-chat:gpt-4o", tools=[look_up, refund]))
    started = user.chat(agent).say("Refund Ada")
    travel(seconds=5)
    team.work()
    travel(days=3)
    reviewer.decide(reviewer.pending()[0])
    team.work()
    return user.get(f"runs/{started['id']}/")


def test_each_model_call_tool_call_and_wait_is_a_bar(user, run):
    spans = [span for span in spans_of(run, user) if span.name != "Queued"]
    assert [(span.name, span.status) for span in spans if span.kind != "wait"] == [
        *[("gpt-4o", "failed"), ("gpt-4o", ""), ("look_up", "failed"), ("look_up", "failed")],
        *[("refund", "succeeded"), ("gpt-4o", "")],
    ]
    waits = {span.name: span.duration for span in spans if span.duration > timedelta(seconds=4)}
    assert ([*waits], waits["Waiting for a reviewer in default"].days) == (
        ["Waiting", "Waiting for a reviewer in default"],
        3,
    )
    assert (
        float(sum(span.model_call.cost or 0 for span in spans if span.model_call))
        == run["cost"]
        > 0
    )

    page = user.page(f"/runs/{run['id']}/")
    assert "1,000 tokens in, 50 out · $0.0030" in page
    places = [
        (float(x), float(width)) for x, width in re.findall(r' x="(\S+)%" width="(\S+)%"', page)
    ]
    assert (places == sorted(places, key=lambda place: place[0]), len(places) >= 8) == (True, True)
    assert (max(width for _, width in places) < 50, max(map(sum, places)) <= 100.01) == (True, True)


def test_only_an_admin_gets_the_traceback_and_their_look_is_recorded(
    team, user, reviewer, admin, run
):
    path = f"/runs/{run['id']}/"
    assert ("No such customer" in user.page(path), "Traceback" in user.page(path)) == (True, False)
    assert reviewer.browser.get(path).status_code == 404
    shown = admin.page(path)
    assert ("in look_up" in shown, "KeyError" in shown, "LookupError" in shown) == (
        True,
        True,
        True,
    )
    assert [event["actor"] for event in admin.all("audit/?action=conversation.read")] == [
        admin.name
    ]
    assert not any("Ada" in span.traceback for span in spans_of(run, admin))


def test_steps_sub_agents_and_an_open_question(user, load):
    chat = user.chat(load(Agent("lead", step=follow_script, tools=[scripted, ask_user])))
    assert "No agent has run" in user.page(f"/chats/{chat.id}/timeline/")
    run = chat.say([["scripted", {"task": "Hi"}], ["ask_user", {"question": "More?"}]])
    spans = [
        (span.kind, span.name)
        for span in spans_of(run, user)
        if span.name not in {"Waiting", "Queued"}
    ]
    assert spans == [
        ("step", "lead"),
        ("agent", "scripted"),
        ("step", "scripted"),
        ("wait", "Waiting for an answer"),
    ]
    assert "Its own timeline" in user.page(f"/chats/{chat.id}/timeline/")
