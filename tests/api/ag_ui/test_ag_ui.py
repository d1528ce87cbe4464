"""/ag-ui/AGENT, with @ag-ui/client, which also checks the order of the events."""

import base64
import json
import threading

import httpx
import pytest

from agentstate import Agent
from tests.support.cluster import eventually
from tests.support.every_kind import ASK, CLOSE, PAY, REFUND
from tests.support.files import picture
from tests.support.provider import Fails, Says
from tests.support.serving import AgUiClient

pytestmark = pytest.mark.slow


@pytest.fixture
def connect(url, user):
    return lambda *agent, **more: AgUiClient(url, user.key, *agent, **more)


def kinds(client):
    return [event["type"] for event in client.events]


def body(content="Hi", **more):
    message = {"id": "m", "role": "user", "content": content}
    return {"threadId": "thread-1", "runId": "r", "messages": [message]} | more


def test_text_reasoning_and_calls_become_the_clients_messages(connect, user, provider):
    provider.script += [Says(None, [("c", "echo", {"value": 7})], reasoning="Hm."), Says("Seven.")]
    client = connect("model").say("Echo")
    assert [(message["role"], message.get("content")) for message in client.messages] == [
        ("user", "Echo"),
        ("reasoning", "Hm."),
        ("assistant", None),
        ("tool", "7"),
        ("assistant", "Seven."),
    ]
    (call,) = client.messages[2]["toolCalls"]
    assert (call["function"]["name"], call["id"]) == ("echo", client.messages[3]["toolCallId"])
    assert "MESSAGES_SNAPSHOT" not in kinds(client.say("More"))
    (chat,) = user.chats()
    assert (chat.contents()[-2:], len(chat.branches())) == (["More", "Done."], 1)


@pytest.mark.parametrize(
    ("agent", "words", "states"),
    [
        ("counter", "2", [{"target": 2, "count": 2}, {"target": 4, "count": 4}]),
        ("graph", "Hi", [{"turns": 1}, {"turns": 2}]),
    ],
)
def test_state_comes_as_a_snapshot_and_deltas(connect, agent, words, states):
    client = connect(agent)
    assert [client.say(words).state for _ in states] == states
    assert client.events[1] == {"type": "STATE_SNAPSHOT", "snapshot": states[0]}
    assert "STATE_DELTA" in kinds(client)


def test_what_the_client_adds_reaches_the_agent_as_context(connect):
    client = connect("contextual")
    client.state = {"tab": "orders"}
    client.say("Hi", forwardedProps={"a": 1}, context=[{"description": "Page", "value": "Cart"}])
    told = {"a": 1, "state": {"tab": "orders"}, "instructions": "Page: Cart", "external_id": None}
    assert json.loads(client.texts[-1]) == told


def test_a_typed_result_is_the_runs_result(connect, load):
    load(Agent("typed", step=lambda turn: {"a": 1}, output=dict[str, int]))
    assert connect("typed").say("Hi").events[-1]["result"] == {"a": 1}


@pytest.mark.parametrize("agent", ["function", "graph"])
def test_a_question_and_a_confirmation_are_interrupts_that_resume(connect, bank, agent):
    client = connect(agent).say([*ASK, *CLOSE])
    (asked,) = client.interrupts
    assert (asked["reason"], asked["message"]) == ("input_required", "Which size?")
    (asked,) = client.resume(payload="Large").interrupts
    calls = [call["id"] for message in client.messages for call in message.get("toolCalls", [])]
    assert (asked["reason"], asked["toolCallId"]) == ("confirmation", calls[-1])
    assert ("HTTP 400" in client.resume(payload="sure").error, bank.payments) == (True, [])
    client.resume(payload={"approved": True})
    assert (client.interrupts, client.texts[-1], len(bank.payments)) == ([], "Done.", 1)
    assert client.texts.count("Large") == 1


@pytest.mark.parametrize("entry", [{"payload": {"approved": False}}, {"status": "cancelled"}])
def test_a_confirmation_can_be_declined(connect, bank, entry):
    client = connect().say(CLOSE).resume(**entry)
    assert ("The user declined" in client.texts[-2], bank.payments) == (True, [])


def test_a_graphs_own_interrupt_takes_any_value(connect):
    assert connect("colours").say("Go").resume(payload=7).texts[-1] == "So it is 7."


@pytest.mark.parametrize(("agent", "words"), [("function", REFUND), ("reviewed", "Go")])
def test_a_resume_never_stands_in_for_a_reviewer(connect, user, reviewer, bank, agent, words):
    client = connect(agent).say(words)
    assert "/approvals/" in client.interrupts[0]["message"]
    assert "HTTP 403" in client.resume(payload={"approved": True}).error
    assert (client.resume().interrupts[0]["reason"], bank.payments) == ("agentstate:review", [])
    reviewer.decide(reviewer.pending()[0])
    assert (client.resume().interrupts, len(bank.payments)) == ([], 1)
    assert client.texts[-1] == user.chats()[0].contents()[-1]


def test_cancelling_a_review_withdraws_it(connect, user, bank):
    client = connect().say(REFUND).resume(status="cancelled")
    assert ("withdrew" in client.texts[-2], user.pending(), bank.payments) == (True, [], [])


def test_a_run_that_is_sent_again_is_not_repeated(connect, user, bank):
    client = connect().say(PAY)
    whole = client.texts
    del client.messages[1:]
    assert (client.run().texts, len(bank.payments), len(user.all("runs/"))) == (whole, 1, 1)


def test_an_edit_and_a_regenerated_reply_are_branches(connect, user, travel):
    client = connect().say("One").say("Two")
    del client.messages[2:]
    client.say("Other")
    del client.messages[3:]
    travel(seconds=16)
    assert client.run().texts == ["One", "You said: One", "Other", "You said: Other"]
    client.messages = [client.messages[0] | {"content": "First"}]
    (chat,) = user.chats()
    assert client.run().texts == chat.contents() == ["First", "You said: First"]
    assert len(chat.branches()) == 4


def test_a_client_catches_up_after_a_dropped_stream(url, connect, user, provider):
    words, hold = "A reply in two halves.", threading.Event()
    provider.script.append(Says(words, hold=hold))
    headers = {"Authorization": f"Bearer {user.key}"}
    with httpx.stream("POST", f"{url}/ag-ui/model", json=body(), headers=headers) as stream:
        line = next(line for line in stream.iter_lines() if "TEXT_MESSAGE_CONTENT" in line)
    part = json.loads(line.removeprefix("data: "))
    hold.set()
    client = connect("model")
    half = {"id": part["messageId"], "role": "assistant", "content": part["delta"]}
    client.messages = [*body()["messages"], half]
    assert (part["delta"] != words, client.run().texts) == (True, ["Hi", words])
    assert len(provider.requests) == 1


def test_a_reply_that_is_written_anew_is_set_right(connect, provider):
    provider.script += [Says("It breaks off here and", cut="abruptly"), Says("Whole.")]
    assert connect("model").say("Hi").texts == ["Hi", "Whole."]


def test_a_chat_from_our_pages_opens_by_its_id(connect, user):
    (chat := user.chat("function")).send("Typed there")
    eventually(lambda: len(chat.contents()) == 2)
    client = connect(thread=chat.id).run().say("Typed here")
    assert client.texts == chat.contents()
    assert len(client.texts) == 4


def test_two_members_may_name_their_threads_alike(url, connect, team):
    connect().say("Mine")
    assert AgUiClient(url, team.add("user").key).run().messages == []


def test_an_image_and_any_text_arrive_whole(url, user):
    source = {
        "type": "data",
        "value": base64.b64encode(picture()).decode(),
        "mimeType": "image/png",
    }
    odd = "a\0b\ud800\u2028"
    asked = body([{"type": "text", "text": odd}, {"type": "image", "source": source}])
    headers = {"Authorization": f"Bearer {user.key}"}
    answer = httpx.post(
        f"{url}/ag-ui/function",
        content=json.dumps(asked),
        headers=headers | {"Content-Type": "application/json"},
    )
    events = [json.loads(line[6:]) for line in answer.text.split("\n") if line.startswith("data")]
    assert [event["delta"] for event in events if "delta" in event] == [f"You said: {odd}"]
    assert user.chats()[0].messages()[0]["artifacts"][0]["name"] == "image.png"


def test_a_failure_is_a_run_error(connect, provider):
    provider.script.append(Fails(401))
    assert kinds(connect("model").say("Hi"))[-1] == "RUN_ERROR"


@pytest.mark.parametrize(
    ("path", "asked", "status", "words"),
    [
        ("scripted", {"threadId": "t"}, 400, "runId"),
        ("scripted", [], 400, "The body"),
        ("scripted", b"{", 400, "not usable JSON"),
        ("scripted", body(" "), 400, "not empty"),
        ("scripted", body(threadId="x" * 256), 400, "255"),
        ("scripted", body(resume=[{"interruptId": "x", "status": "resolved"}]), 404, "thread-1"),
        ("nobody", body(), 404, "nobody"),
        ("scripted/more", body(), 404, ""),
    ],
)
def test_bad_input_gets_the_protocols_error(user, path, asked, status, words):
    refused = user.request("POST", f"/ag-ui/{path}", asked)
    assert (refused.status_code, refused.json()["type"]) == (status, "RUN_ERROR")
    assert (words in refused.json()["message"], user.chats()) == (True, [])
