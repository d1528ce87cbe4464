"""Undos in hosted graphs, made agents, rehearsals and an engineer's own tests."""

from datetime import timedelta

import pytest
from langchain_core.messages import AIMessage

from agentstate import Agent, Call, Toolbox, tool
from agentstate.runtime.definitions import registry
from agentstate.testing import Harness
from tests.support import doors
from tests.support.doors import at, do, undo
from tests.support.graphs import chain
from tests.support.provider import Says
from tests.support.rehearsing import rehearse


def test_a_graph_that_fails_is_undone_and_is_told_with_the_next_message(user, load, done):
    def work(state):
        if (asked := state["messages"][-1].content).startswith("Open"):
            doors.open_door(door="a")
            doors.lend(door="b")
            raise RuntimeError("It fell over.")
        return {"messages": [AIMessage(asked)]}

    agent = Agent("graphed", graph=chain(work), tools=doors.TOOLS, undo_on_failure=True)
    chat = user.chat(load(agent))
    assert chat.say("Open")["status"] == "failed"
    assert done() == ["open a", "lend b", "revoke b", "close a"]
    resumed = {"assistant_id": "graphed", "input": None}
    assert user.request("POST", f"/langgraph/threads/{chat.id}/runs", resumed).status_code == 409
    chat.say("And now?")
    assert "undone by close" in chat.contents()[-1]
    chat.say("And now?")
    assert chat.contents()[-1] == "And now?"


def test_an_expiry_outlasts_the_made_agent_that_caused_it(
    team, user, admin, provider, monkeypatch, later, done
):
    monkeypatch.setattr(registry, "toolboxes", lambda: [Toolbox([doors.lend])])
    admin.submit(
        "/settings/new-agent/", name="lender", instructions="Lend.", tools="lend", follows=0
    )
    admin.submit("/settings/agents/lender/versions/1/publish/", published="")
    provider.script += [Says(calls=[("c", "lend", '{"door": "a"}')]), Says("Lent.")]
    user.chat("lender").say("Lend me a")
    admin.submit("/settings/agents/lender/versions/1/withdraw/", published=1)
    admin.submit("/settings/agents/lender/delete/")
    assert "lender" not in [agent["name"] for agent in admin.get("agents/")["results"]]
    later(days=8)
    assert done() == ["lend a", "revoke a"]


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"undo": doors.revoke, "undo_after": doors.WEEK}, None),
        ({}, "Now it has no undo."),
        ({"undo": doors.revoke}, "Now it has the undo revoke, never due."),
        ({"undo": doors.close, "undo_after": doors.WEEK}, "the undo close, due after 7 days."),
        ({"undo": doors.revoke, "undo_after": timedelta(hours=36)}, "after 1 day and 12 hours."),
    ],
)
def test_a_rehearsal_reports_a_dropped_or_changed_undo(team, user, chat, done, options, note):
    undo(user, do(chat, at("lend")))
    changed = tool(**options)(doors.lend.function)
    found = rehearse(team, Agent("porter", step=doors.follow_script, tools=[changed])).findings
    assert [(finding.kind, finding.note.endswith(note)) for finding in found] == (
        [("undo", True)] if note else []
    )
    assert done() == ["lend a", "revoke a"]


def test_a_test_moves_the_clock_to_an_expiry(done):
    calls = [Call("lend", {"door": "a"}), Call("open_door", {"door": "b"})]
    chat = Harness().chat(Agent("tested", tools=doors.TOOLS), [calls, "Done."])
    chat.send("Go")
    chat.move_clock(timedelta(days=6))
    assert chat.undos == [("lend", "owed")]
    chat.move_clock()
    chat.undo("open_door")
    assert chat.undos == [("lend", "done"), ("open_door", "done")]
    assert done()[2:] == ["revoke a", "close b"]
    with pytest.raises(pytest.fail.Exception, match="No action is due"):
        chat.move_clock()
