"""Runs under /langgraph, with langgraph-sdk."""

import json
import threading

import httpx
import pytest
from langgraph_sdk import errors, get_sync_client

from agentstate.approvals import rules
from tests.support.cluster import eventually
from tests.support.every_kind import ASK, CLOSE, PAY, REFUND
from tests.support.provider import Fails, Says
from tests.support.serving import contents, says

ECHO = [["echo", {"value": 7}]]
APPROVE = {"decisions": [{"type": "approve"}]}


def streamed(sdk, thread, agent, mode, **asked):
    first, *parts = sdk.runs.stream(thread, agent, stream_mode=mode, **asked)
    assert (first.event, "run_id" in first.data) == ("metadata", True)
    return parts


def resumed(sdk, thread, agent, value):
    return sdk.runs.wait(thread, agent, command={"resume": value})


@pytest.mark.parametrize("agent", ["function", "graph", "model"])
@pytest.mark.parametrize(
    ("mode", "events"),
    [
        ("values", {"values"}),
        ("updates", {"updates"}),
        ("messages-tuple", {"messages"}),
        ("messages", {"messages/metadata", "messages/partial", "messages/complete"}),
        ("checkpoints", {"checkpoints"}),
        ("tasks", {"tasks"}),
        ("debug", {"debug"}),
        ("events", {"events"}),
    ],
)
def test_each_mode_has_the_reply_for_every_kind_of_agent(
    sdk, thread, provider, agent, mode, events
):
    provider.script.append(Says(calls=[("c", "echo", {"value": 7})]))
    parts = streamed(sdk, thread, agent, mode, input=says(ECHO))
    assert {part.event for part in parts} == events
    if mode == "messages-tuple":
        assert "".join(part.data[0]["content"] for part in parts).endswith("7Done.")
    else:
        assert "Done." in json.dumps([part.data for part in parts])


def test_the_tools_mode_has_each_calls_start_and_end(sdk, thread):
    start, end = (part.data for part in streamed(sdk, thread, "graph", "tools", input=says(ECHO)))
    assert (start["event"], start["input"]) == ("on_tool_start", {"value": 7})
    assert (end["toolCallId"], end["output"]["content"]) == (start["toolCallId"], "7")


def test_values_have_calls_with_their_results_and_the_clients_ids(sdk, thread):
    *_, last = streamed(sdk, thread, "function", "values", input=says(ECHO, id="mine"))
    asked, calling, result, _ = last.data["messages"]
    (call,) = calling["tool_calls"]
    assert (asked["id"], call["args"], call["id"]) == ("mine", {"value": 7}, result["tool_call_id"])
    assert last.data == sdk.threads.get_state(thread)["values"] == sdk.threads.get(thread)["values"]


def test_a_graph_has_its_own_input_nodes_state_and_custom_events(sdk, thread):
    asked = {"input": says("Hi") | {"topic": "owls"}, "config": {"configurable": {"tone": "dry"}}}
    parts = streamed(sdk, thread, "graph", ["updates", "custom", "values"], **asked)
    last = {part.event: part.data for part in parts}
    assert (last["custom"], last["updates"]["follow_script"]["turns"]) == ({"tone": "dry"}, 1)
    assert (last["values"]["topic"], last["values"]["turns"]) == ("owls", 1)
    assert (
        last["values"]["messages"][-1]["id"]
        == last["updates"]["follow_script"]["messages"][0]["id"]
    )


def test_a_customer_cannot_tell_a_graph_who_they_are(url, team):
    sdk = get_sync_client(url=f"{url}/langgraph", api_key=team.customer("ana").key)
    claim = {"configurable": {"external_id": "bo", "thread_id": "theirs"}}
    done = sdk.runs.wait(None, "graph", input=says("Who am I?"), config=claim)
    assert contents(done)[-1] == "You said: ana"


def test_a_graphs_state_and_events_are_masked(sdk, thread):
    iban = "CH9300762011623852957"
    sdk.runs.wait(thread, "graph", input=says([["transfer", {"iban": iban}]]))
    asked = {"input": says("Hi") | {"topic": iban}, "config": {"configurable": {"tone": iban}}}
    parts = streamed(sdk, thread, "graph", ["custom", "values", "tasks"], **asked)
    shown = json.dumps([[part.data for part in parts], sdk.threads.get_history(thread)])
    assert (iban in shown, '"tone": "[masked' in shown, '"topic": "[masked' in shown) == (
        False,
        True,
        True,
    )


@pytest.mark.parametrize("agent", ["model", "assisting"])
def test_tokens_are_live_and_a_dropped_stream_is_joined_where_it_was(sdk, thread, provider, agent):
    words, hold = "The first half comes early, and the rest later.", threading.Event()
    provider.script.append(Says(words, hold=hold))
    stream = sdk.runs.stream(
        thread, agent, input=says("Hi"), stream_mode="messages-tuple", on_disconnect="cancel"
    )
    run, early = next(stream).data["run_id"], next(stream)
    stream.close()
    assert sdk.runs.get(thread, run)["status"] == "running"
    hold.set()
    rest = sdk.runs.join_stream(thread, run, last_event_id=early.id)
    chunks = [part.data[0] for part in [early, *rest] if part.event == "messages"]
    assert (chunks[0]["content"] != words, "".join(chunk["content"] for chunk in chunks)) == (
        True,
        words,
    )
    assert {chunk["id"] for chunk in chunks} == {sdk.runs.join(thread, run)["messages"][-1]["id"]}
    assert len(provider.requests) == 1


def test_a_background_run_is_listed_joined_and_deleted(sdk, thread):
    run = sdk.runs.create(thread, "function", input=says("Hi"), metadata={"ticket": 4})["run_id"]
    sdk.runs.wait(thread, "function", input=says("Later"))
    assert contents(sdk.runs.join(thread, run)) == ["Hi", "You said: Hi"]
    assert contents([*sdk.runs.join_stream(thread, run)][-2].data) == ["Hi", "You said: Hi"]
    assert [run["metadata"] for run in sdk.runs.list(thread, status="success")] == [
        {},
        {"ticket": 4},
    ]
    sdk.runs.delete(thread, run)
    assert len(sdk.runs.list(thread)) == 1


def test_a_run_needs_no_thread(sdk, user):
    assert contents(sdk.runs.wait(None, "graph", input=says("Hi")))[-1] == "You said: Hi"
    sdk.runs.wait(None, "graph", input=says("Hi"), on_completion="delete")
    assert [bool(conversation["expires_at"]) for conversation in user.all("conversations/")] == [
        True,
        False,
    ]
    assert len(sdk.runs.create_batch([{"assistant_id": "function", "input": says("Hi")}] * 2)) == 2


def test_a_resent_message_pays_once_and_a_resent_history_adds_only_what_is_new(sdk, thread, bank):
    first = sdk.runs.wait(thread, "function", input=says(PAY, id="a"))
    assert sdk.runs.wait(thread, "function", input=says(PAY, id="a")) == first
    whole = {"messages": [*first["messages"], {"type": "human", "content": "Thanks"}]}
    after = sdk.runs.wait(thread, "function", input=whole)
    assert (contents(after)[4:], len(bank.payments)) == (["Thanks", "You said: Thanks"], 1)


@pytest.mark.parametrize("agent", ["function", "graph"])
def test_a_command_answers_the_users_own_interrupts(sdk, thread, bank, agent):
    *_, last = streamed(sdk, thread, agent, "values", input=says([*ASK, *CLOSE]))
    (asked,) = last.data["__interrupt__"]
    assert (asked["value"], sdk.threads.get(thread)["status"]) == (ASK[0][1], "interrupted")
    (confirming,) = resumed(sdk, thread, agent, {asked["id"]: "Large"})["__interrupt__"]
    assert confirming["value"]["action_requests"][0]["name"] == "close_account"
    assert sdk.threads.get_state(thread)["tasks"][0]["interrupts"] == [confirming]
    for wrong, status in [({asked["id"]: "Large"}, "409"), ("Large", "422")]:
        with pytest.raises(httpx.HTTPStatusError, match=status):
            resumed(sdk, thread, agent, wrong)
    assert bank.payments == []
    for _ in range(2):
        assert contents(resumed(sdk, thread, agent, APPROVE))[-1] == "Done."
    assert (len(bank.payments), sdk.threads.get_state(thread)["next"]) == (1, [])


def test_a_graphs_interrupts_can_be_its_users(sdk, provider, bank):
    colours, stepping, assisting = (sdk.threads.create()["thread_id"] for _ in range(3))
    (asked,) = sdk.runs.wait(colours, "colours", input=says("Go"))["__interrupt__"]
    assert asked["value"] == "Which colour?"
    assert contents(resumed(sdk, colours, "colours", {"hue": 3}))[-1] == "So it is {'hue': 3}."
    assert "__interrupt__" in sdk.runs.wait(stepping, "stepping", input=says("Go"))
    assert contents(sdk.runs.wait(stepping, "stepping"))[-1] == "Turn 1"
    provider.script.append(Says(calls=[("c", "send_email", {"to": "ana"})]))
    sdk.runs.wait(assisting, "assisting", input=says("Write"))
    edit = {"type": "edit", "edited_action": {"name": "send_email", "args": {"to": "bo"}}}
    resumed(sdk, assisting, "assisting", {"decisions": [edit]})
    assert bank.payments == [("email", "bo")]


def test_an_admins_rule_sends_even_those_to_a_reviewer(sdk, thread, team, admin):
    with team.scope():
        rules.set_rule("interrupt", by=admin.member)
    (waiting,) = sdk.runs.wait(thread, "colours", input=says("Go"))["__interrupt__"]
    assert waiting["value"]["waiting_for"] == "review"


@pytest.mark.parametrize(
    ("agent", "words"), [("function", REFUND), ("graph", REFUND), ("reviewed", "Go")]
)
def test_a_command_never_stands_in_for_a_reviewer(sdk, thread, reviewer, bank, agent, words):
    (waiting,) = sdk.runs.wait(thread, agent, input=says(words))["__interrupt__"]
    assert reviewer.pending()[0]["id"] in waiting["value"]["url"]
    for value in (True, APPROVE, {waiting["id"]: True}):
        with pytest.raises(errors.PermissionDeniedError, match="not yours to answer"):
            sdk.runs.create(thread, agent, command={"resume": value})
    assert ("__interrupt__" in sdk.runs.wait(thread, agent), bank.payments) == (True, [])
    reviewer.decide(reviewer.pending()[0])
    done = sdk.runs.join(thread, sdk.runs.list(thread)[0]["run_id"])
    assert ("__interrupt__" in done, len(bank.payments)) == (False, 1)


def test_a_guest_who_is_a_reviewer_answers_neither_for_the_owner_nor_as_reviewer(
    sdk, user, reviewer, bank
):
    for agent, words in [("function", CLOSE), ("function", REFUND), ("reviewed", "Go")]:
        (chat := user.chat(agent)).share(reviewer, "take_part")
        sdk.runs.wait(chat.id, agent, input=says(words))
        asked = {"assistant_id": agent, "command": {"resume": True}}
        refused = reviewer.request("POST", f"/langgraph/threads/{chat.id}/runs", asked)
        assert (refused.status_code, bank.payments) == (403, [])


def test_a_message_from_a_client_that_last_saw_a_waiting_call_goes_after_its_ending(
    sdk, thread, reviewer
):
    sdk.runs.wait(thread, "function", input=says(REFUND))
    stale = sdk.threads.get_state(thread)["checkpoint"]
    reviewer.decide(reviewer.pending()[0])
    after = sdk.runs.wait(thread, "function", input=says("And?"), checkpoint=stale)
    assert contents(after)[2:] == ["Paid 59 for 1042.", "Done.", "And?", "You said: And?"]


def test_a_busy_thread_queues_rejects_or_stops_as_asked(sdk, thread, user):
    sdk.runs.wait(thread, "function", input=says(REFUND))
    with pytest.raises(errors.ConflictError):
        sdk.runs.create(thread, "function", input=says("No"), multitask_strategy="reject")
    assert "__interrupt__" in sdk.runs.wait(thread, "function", input=says("Queued"))
    done = sdk.runs.wait(thread, "function", input=says("Now"), multitask_strategy="interrupt")
    assert (contents(done)[-1], "Queued" in contents(done), user.pending()) == (
        "You said: Now",
        False,
        [],
    )


@pytest.mark.parametrize(
    "cancel",
    [
        lambda sdk, thread, run: sdk.runs.cancel(thread, run, wait=True),
        lambda sdk, thread, run: sdk.runs.cancel_many(thread_id=thread, run_ids=[run]),
        lambda sdk, thread, run: sdk.runs.cancel_many(status="all"),
        lambda sdk, thread, run: sdk.runs.create(thread, "model", command={"goto": "__end__"}),
    ],
)
def test_a_run_can_be_cancelled(sdk, thread, user, provider, cancel):
    provider.script.append(Says("Slowly", hold=(hold := threading.Event())))
    run = sdk.runs.create(thread, "model", input=says("Hi"))["run_id"]
    eventually(lambda: provider.requests)
    cancel(sdk, thread, run)
    hold.set()
    assert (user.get(f"runs/{run}/")["status"], sdk.runs.get(thread, run)["status"]) == (
        "cancelled",
        "interrupted",
    )


def test_a_failure_is_an_error_and_no_input_goes_on_from_it(sdk, thread, provider):
    provider.script += [Fails(401), Fails(401)]
    assert streamed(sdk, thread, "model", "values", input=says("Hi"))[-1].event == "error"
    assert "key" in sdk.threads.get_state(thread)["tasks"][0]["error"]
    assert sdk.threads.get(thread)["status"] == "error"
    with pytest.raises(Exception, match="RunFailed"):
        sdk.runs.wait(thread, "model")
    assert contents(sdk.runs.wait(thread, "model")) == ["Hi", "Done."]


@pytest.mark.parametrize(
    ("asked", "named"),
    [
        ({"webhook": "https://example.com"}, "webhook"),
        ({"after_seconds": 5}, "after_seconds"),
        ({"interrupt_before": ["tools"]}, "interrupt_before"),
        ({"multitask_strategy": "rollback"}, "rollback"),
        ({"stream_mode": ["all"]}, "'all'"),
        ({"input": None, "command": {"update": {"a": 1}}}, "command.update"),
        ({"input": None, "command": {"resume": True}}, "not interrupted"),
        ({"input": {"topic": "owls"}}, "input.messages"),
        ({"input": {"messages": [{"type": "remove", "id": "a"}]}}, "remove"),
        ({"checkpoint": {"checkpoint_ns": "inner"}}, "checkpoint_ns"),
        ({"config": {"configurable": 5}}, "configurable"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(user, chat, asked, named):
    asked = {"assistant_id": "scripted", "input": says("Hi")} | asked
    refused = user.request("POST", f"/langgraph/threads/{chat.id}/runs", asked)
    assert (refused.status_code, named in refused.json()["detail"]) == (422, True)
    assert user.all("runs/") == []


def test_a_route_that_is_not_supported_is_named(sdk, thread):
    with pytest.raises(errors.NotFoundError, match=r"POST /threads/.*/runs/crons is not supported"):
        sdk.crons.create_for_thread(thread, "function", schedule="@daily", input=says("Hi"))
