"""Each stated limit, just under and just over. Those of imports are in test_import.py."""

import json

import pytest

from agentstate.approvals.models import MAX_COMMENT_LENGTH
from agentstate.conversations import artifacts, branches, states, thread_store
from agentstate.conversations.models import Branch
from agentstate.memory import memories, preferences, recall, store
from agentstate.runtime.drivers import choosing
from agentstate.runtime.engine import run_queue, sending, waiting
from agentstate.runtime.frontends import incoming
from agentstate.runtime.llm import providers
from tests.support.provider import Says


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def put(key="k", namespace="n", value=None):
    return {
        "operations": [
            {"do": "put", "namespace": [namespace], "key": key, "value": value or {"a": 1}}
        ]
    }


# For each, its limit, and the request that is of a given size.
SIZES = {
    "message": (sending.MAX_MESSAGE_LENGTH, lambda n: ("{chat}messages/", {"content": "x" * n})),
    "title": (200, lambda n: ("conversations/", {"agent": "scripted", "title": "x" * n})),
    "nesting": (64, lambda n: ("{chat}events/", {"name": "e", "data": nested(n - 1)})),
    "event": (waiting.MAX_SIZE, lambda n: ("{chat}events/", {"name": "e", "data": "x" * (n - 2)})),
    "event name": (200, lambda n: ("{chat}events/", {"name": "e" * n})),
    "reason": (
        MAX_COMMENT_LENGTH,
        lambda n: ("approvals/", {"tool": "t", "arguments": {}, "reason": "x" * n}),
    ),
    "arguments": (
        1_000_000,
        lambda n: ("approvals/", {"tool": "t", "arguments": {"a": "x" * (n - 8)}}),
    ),
    "level": (5, lambda n: ("approvals/", {"tool": "t", "arguments": {}, "level": n})),
    "reviewers": (10, lambda n: ("approvals/", {"tool": "t", "arguments": {}, "reviewers": n})),
    "deadline": (
        365 * 86_400,
        lambda n: ("approvals/", {"tool": "t", "arguments": {}, "deadline_seconds": n}),
    ),
    "memory": (memories.MAX_TEXT, lambda n: ("memories/", {"text": "語" * n})),
    "memory key": (memories.MAX_KEY, lambda n: ("memories/", {"text": "x", "key": wide(n)})),
    "item": (store.MAX_SIZE, lambda n: ("store/", put(value={"a": "x" * (n - 8)}))),
    "namespace": (
        store.MAX_NAMESPACE,
        lambda n: ("store/", put(wide(memories.MAX_KEY), wide(n - 1))),
    ),
    "thread id": (
        thread_store.MAX_NAME,
        lambda n: (
            "threads/entries/",
            {"thread": wide(n), "agent": "a", "entries": [{"key": "k", "body": 0}]},
        ),
    ),
    "state": (
        states.MAX_SIZE,
        lambda n: ("{chat}branches/", {"checkpoint": "{first}", "state": {"a": "x" * (n - 8)}}),
    ),
    "openai items": (
        incoming.MAX_MESSAGES,
        lambda n: ("/v1/conversations", {"items": [{"role": "user", "content": ""}] * n}),
    ),
}


def wide(count):
    """Four bytes a character, in no order that compresses."""
    return "".join(chr(0x20000 + number * 7919 % 40_000) for number in range(count))


@pytest.mark.parametrize("name", SIZES)
def test_a_size_is_taken_up_to_its_limit_and_refused_past_it(user, chat, name):
    limit, make = SIZES[name]
    chat.say("Hello")
    statuses = []
    for size in (limit, limit + 1):
        path, body = make(size)
        body |= {"checkpoint": chat.messages()[0]["checkpoint"]} if "checkpoint" in body else {}
        statuses.append(user.request("POST", path.format(chat=chat.path), body).status_code)
    assert (statuses[0] < 300, statuses[1]) == (True, 400)


def test_a_query_and_a_preference(user):
    for extra, status in enumerate([200, 400]):
        query, value = "q" * (recall.MAX_QUERY + extra), "v" * (preferences.MAX_LENGTH + extra)
        assert user.request("GET", f"memories/search/?q={query}").status_code == status
        assert user.request("PUT", "preferences/k/", {"value": value}).status_code == status


def test_the_number_of_preferences(user):
    for number in range(preferences.MAX_COUNT):
        preferences.prefer(str(number), number, by=user.member)
    statuses = [
        user.request("PUT", f"preferences/{key}/", {"value": 1}).status_code for key in ("0", "new")
    ]
    assert statuses == [200, 400]


def test_the_messages_queued_on_a_branch(user, chat):
    for _ in range(1 + run_queue.MAX_QUEUED):
        chat.send("Hello")
    assert user.request("POST", f"{chat.path}messages/", {"content": "x"}).status_code == 409


def test_the_branches_of_a_conversation(team, user, chat):
    chat.say("Hello")
    first = chat.messages()[0]
    with team.scope():
        Branch.objects.filter(conversation=chat.id).update(number=branches.MAX_BRANCHES - 1)
    assert chat.fork(first)["number"] == branches.MAX_BRANCHES
    assert (
        user.request(
            "POST", f"{chat.path}branches/", {"checkpoint": first["checkpoint"]}
        ).status_code
        == 409
    )


def test_the_files_of_a_message(user, chat):
    file = chat.upload("largest", bytes(artifacts.MAX_SIZE))["id"]
    with pytest.raises(AssertionError, match="larger than 50 MiB"):
        chat.upload("too large", bytes(artifacts.MAX_SIZE + 1))
    for extra, status in enumerate([202, 400]):
        body = {"content": "x", "artifacts": [file] * (artifacts.MAX_PER_MESSAGE + extra)}
        assert user.request("POST", f"{chat.path}messages/", body).status_code == status


def test_the_calls_in_one_reply(user):
    runs = [user.chat().say([["nothing"]] * (choosing.MAX_CALLS + extra)) for extra in (0, 1)]
    assert [run["status"] for run in runs] == ["completed", "failed"]


def test_the_events_that_wait_to_be_taken(team, user, chat):
    from agentstate.runtime.models import OutsideEvent

    with team.scope():
        about = {"organisation": team.organisation, "owner": user.member, "sender": user.member}
        OutsideEvent.objects.bulk_create(
            [OutsideEvent(conversation_id=chat.id, **about)] * (waiting.MAX_UNTAKEN - 1)
        )
    assert [
        user.request("POST", f"{chat.path}events/", {"name": "e"}).status_code for _ in "12"
    ] == [202, 409]


def test_the_length_of_a_models_reply(user, provider):
    provider.script += [Says("x" * (providers.MAX_REPLY_LENGTH + more)) for more in (0, 1)]
    whole, over = (user.chat("forgetful").say("Go") for _ in range(2))
    assert (whole["status"], over["detail"]) == (
        "completed",
        "The model's answer ran past 2,000,000 characters.",
    )


def test_the_size_of_a_body(user):
    bodies = (b'{"agent": "scripted"}'.ljust(16 * 2**20 + more) for more in (0, 1))
    statuses = [user.request("POST", "conversations/", body).status_code for body in bodies]
    assert statuses == [201, 413]
