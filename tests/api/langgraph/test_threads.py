"""Threads under /langgraph, and their states."""

import base64
import json
from collections import Counter

import pytest
from langgraph_sdk import errors, get_sync_client

from agentstate.conversations import changes, cold
from agentstate.runtime.frontends import pauses
from tests.support import every_kind
from tests.support.every_kind import PAY, REFUND
from tests.support.people import Team
from tests.support.serving import contents, node, says


def test_a_thread_may_have_any_name_and_meets_no_one_elses(url, sdk, user):
    theirs = get_sync_client(url=f"{url}/langgraph", api_key=Team().add("user").key)
    for name in ("ticket 4", user.chat().id):
        theirs.runs.create(name, "function", input=says("Theirs"), if_not_exists="create")
        assert sdk.threads.create(thread_id=name, if_exists="do_nothing")["values"] == {}
        assert theirs.threads.update(name, metadata={"thread_id": "x"})["thread_id"] == name
        with pytest.raises(errors.ConflictError):
            sdk.threads.create(thread_id=name)
    assert sdk.threads.search(ids=["ticket 4"])[0]["thread_id"] == "ticket 4"


def test_search_filters_sorts_and_pages(sdk, team):
    made = [
        sdk.threads.create(metadata={"n": n, "odd": {"is": n % 2}})["thread_id"] for n in range(4)
    ]
    sdk.runs.wait(made[0], "graph", input=says("Hi"))
    sdk.runs.wait(made[1], "function", input=says(REFUND))

    def found(**asked):
        return [thread["metadata"]["n"] for thread in sdk.threads.search(**asked)]

    assert (found(), found(metadata={"odd": {"is": 1}})) == ([1, 0, 3, 2], [1, 3])
    assert (found(status="interrupted"), found(metadata={"graph_id": "graph"})) == ([1], [0])
    assert found(sort_by="created_at", sort_order="asc", limit=2, offset=1) == [1, 2]
    assert found(sort_by="status")[0] == 1
    assert sdk.threads.count(status="idle") == 3
    assert sdk.threads.search(select=["thread_id"], limit=1) == [{"thread_id": made[1]}]
    with team.scope():
        cold.freeze(changes.lock(made[0]))
    assert contents(sdk.threads.search(ids=made[:1])[0]["values"]) == ["Hi"]
    assert contents(sdk.threads.get(made[0])["values"]) == ["Hi", "You said: Hi"]
    assert (sdk.threads.prune(made[:2]), sdk.threads.delete(made[2]), found()) == (
        {"pruned_count": 2},
        None,
        [3],
    )


def test_history_has_each_state_and_a_run_goes_back_to_one(sdk, thread):
    for words in ("One", "Two"):
        sdk.runs.wait(thread, "graph", input=says(words))
    states = sdk.threads.get_history(thread)
    assert [len(state["values"].get("messages", [])) for state in states] == [4, 3, 2, 1, 0]
    assert [state["parent_checkpoint"] for state in states] == [
        *(s["checkpoint"] for s in states[1:]),
        None,
    ]
    earlier = states[2]["checkpoint"]
    assert sdk.threads.get_history(thread, before=earlier, limit=1) == [states[3]]
    assert sdk.threads.get_state(thread, checkpoint=earlier) == states[2]
    assert (
        sdk.threads.get_state(thread, checkpoint_id=earlier["checkpoint_id"])["values"]["turns"]
        == 1
    )
    other = sdk.runs.wait(thread, "graph", input=says("Other"), checkpoint=earlier)
    assert (contents(other)[::2], other["turns"]) == (["One", "Other"], 2)
    with pytest.raises(errors.NotFoundError):
        sdk.threads.get_state(sdk.threads.create()["thread_id"], checkpoint=earlier)


def test_going_back_asks_before_it_pays_again(sdk, thread, bank):
    sdk.runs.wait(thread, "function", input=says(PAY))
    asked = sdk.threads.get_history(thread)[-2]["checkpoint"]
    (again,) = sdk.runs.wait(thread, "function", checkpoint=asked)["__interrupt__"]
    assert "already done this" in again["value"]["action_requests"][0]["description"]
    assert len(bank.payments) == 1


@pytest.mark.parametrize("agent", ["function", "graph"])
def test_usestreams_own_code_shows_edits_and_regenerated_replies_as_branches(url, user, agent):
    assert node("langgraph.js", url=f"{url}/langgraph", key=user.key, assistant=agent) == [
        [["One", 1], ["You said: One", 1]],
        [["Two", 2], ["You said: Two", 1]],
        [["Two", 2], ["You said: Two", 2]],
    ]


def test_an_update_adds_messages_and_sets_state(sdk, thread):
    sdk.runs.wait(thread, "counter", input=says("1"))
    made = sdk.threads.update_state(thread, {"count": 40, "messages": [("ai", "Added")]})
    state = sdk.threads.get_state(thread)
    assert (state["checkpoint"], contents(state["values"])[-1]) == (made["checkpoint"], "Added")
    assert sdk.runs.wait(thread, "counter", input=says("2"))["count"] == 42
    sdk.runs.wait(thread, "graph", input=says("Hi"))
    with pytest.raises(errors.UnprocessableEntityError, match=r"state \(turns\) is not supported"):
        sdk.threads.update_state(thread, {"turns": 9})


def test_a_copy_has_the_messages_files_and_a_graphs_state_and_goes_its_own_way(sdk, thread, user):
    iban = "CH9300762011623852957"
    file = {"type": "file", "mimeType": "text/plain", "data": base64.b64encode(b"a,b").decode()}
    sdk.runs.wait(thread, "graph", input=says([["transfer", {"iban": iban}]]) | {"topic": iban})
    sdk.runs.wait(thread, "graph", input={"messages": [{"type": "human", "content": [file]}]})
    original, copy = sdk.threads.get(thread)["values"], sdk.threads.copy(thread)
    sdk.threads.delete(thread)
    assert contents(copy["values"]) == contents(original)
    after = sdk.runs.wait(copy["thread_id"], "graph", input=says("More"))
    assert (after["turns"], after["topic"].startswith("[masked")) == (3, True)
    (chat,) = user.chats()
    (kept,) = (
        message["artifacts"][0]["id"] for message in chat.messages() if "artifacts" in message
    )
    assert chat.download(f"artifacts/{kept}/") == b"a,b"


def test_a_thread_that_waits_or_has_a_guests_words_is_not_copied(sdk, thread, user, team):
    sdk.runs.wait(thread, "function", input=says(REFUND))
    with pytest.raises(errors.ConflictError, match="at work"):
        sdk.threads.copy(thread)
    (chat := user.chat()).share(guest := team.add("user"), "take_part")
    sdk.runs.join(chat.id, chat.seen_by(guest).send("Hi")["id"])
    with pytest.raises(errors.ConflictError, match="Others have written"):
        sdk.threads.copy(chat.id)


def test_whoever_may_only_read_changes_nothing(user, team):
    (chat := user.chat()).say("Hello")
    chat.share(reader := team.add("user"), "read")
    run, path = user.all("runs/")[0]["id"], f"/langgraph/threads/{chat.id}"
    assert contents(reader.get(f"{path}/state")["values"]) == chat.contents()
    changing = [
        ("POST", f"{path}/runs", {"assistant_id": "scripted", "input": says("Hi")}),
        ("POST", f"{path}/runs", {"assistant_id": "scripted", "command": {"goto": "__end__"}}),
        ("POST", f"{path}/state", {"values": {"a": 1}}),
        ("POST", f"{path}/copy", {}),
        ("POST", f"{path}/runs/{run}/cancel", {}),
        ("DELETE", f"{path}/runs/{run}", {}),
        ("PATCH", path, {"metadata": {"a": 1}}),
        ("DELETE", path, {}),
    ]
    assert [reader.request(*request).status_code for request in changing] == [403] * len(changing)


def test_a_search_by_status_agrees_with_each_thread_and_opens_none(user, load, monkeypatch):
    for agent in every_kind.AGENTS:
        load(agent)
    refund = [["refund", {"order": "1"}]]
    for words in (
        "Hi",
        refund,
        every_kind.ASK,
        [["sleep", {"seconds": 900}]],
        [["sleep", {"seconds": 30}]],
        [[]],
    ):
        user.chat("function").say(words)
    user.chat("chief").say([["function", {"task": json.dumps(refund)}]])
    user.chat("function"), user.chat("function").send("Queued")
    shown = Counter(thread["status"] for thread in user.post("/langgraph/threads/search", limit=50))
    assert shown == {"idle": 2, "interrupted": 4, "busy": 2, "error": 1}
    monkeypatch.delattr(pauses, "of")
    assert {
        status: user.post("/langgraph/threads/count", status=status) for status in shown
    } == shown
