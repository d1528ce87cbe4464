import asyncio
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from django.db import connection

from agentstate import Reply
from agentstate.core import database
from agentstate.runtime.engine import loop, sending
from agentstate.runtime.reporting import live


def keyed(chat, content, key="k"):
    body, headers = {"content": content}, {"Idempotency-Key": key}
    return chat.person.request("POST", f"{chat.path}messages/", body, headers)


def test_a_message_is_accepted_and_then_answered(chat, team):
    response = chat.person.request("POST", f"{chat.path}messages/", {"content": "Hello"})
    assert (response.status_code, response.json()["run"]["status"]) == (202, "queued")
    assert chat.contents() == ["Hello"]
    team.work()
    assert chat.run(response.json()["run"])["status"] == "completed"
    assert chat.contents() == ["Hello", "You said: Hello"]


def test_messages_sent_at_once_all_run_one_after_another(chat, team):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(chat.send, map(str, range(8))))
    team.work()
    contents = chat.contents()
    assert sorted(contents[::2]) == list(map(str, range(8)))
    assert contents[1::2] == [f"You said: {sent}" for sent in contents[::2]]


def test_the_same_key_makes_one_message_even_at_once(chat):
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(lambda _: keyed(chat, "Hello").json(), range(6)))
    assert len({answer["run"]["id"] for answer in answers}) == 1
    assert chat.contents() == ["Hello"]
    assert keyed(chat, "Something else").status_code == 409


def test_a_double_click_on_a_new_chat_makes_one_conversation(user):
    form = {"agent": "scripted", "content": "Hello", "key": "same"}
    assert user.browser.post("/chats/new/", form).url == user.browser.post("/chats/new/", form).url
    assert [len(user.all(path)) for path in ("conversations/", "runs/")] == [1, 1]


def test_a_run_that_is_woken_by_several_workers_is_worked_on_by_one(chat):
    run = chat.send([["pay", {"order": "1"}]])
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(loop.advance, [run["id"]] * 6))
    assert chat.results() == [("succeeded", "Paid 59 for 1.")]


def test_a_queued_message_can_be_taken_back(chat, user, team):
    chat.send("One")
    second = chat.send("Two")
    assert "Queued until the agent is free" in chat.page()
    user.post(f"runs/{second['id']}/stop/")
    team.work()
    assert chat.contents() == ["One", "You said: One"]


def test_a_step_that_ends_after_a_stop_is_thrown_away(chat, user, team, hooks):
    run = chat.send("One")
    hooks["step"] = lambda turn: user.post(f"runs/{run['id']}/stop/")
    team.work()
    assert (chat.run(run)["status"], chat.contents()) == ("cancelled", ["One"])


def test_the_hot_path_is_fenced_too(user, team, monkeypatch):
    from tests.support.agents import counter

    def stop_at_three(turn):
        if len(turn.messages) == 3:
            user.post(f"runs/{run['id']}/stop/")
        return Reply("More", final=len(turn.messages) > 5)

    monkeypatch.setattr(counter, "step", stop_at_three)
    chat = user.chat("counter")
    run = chat.send("Go")
    team.work()
    assert chat.contents() == ["Go", "More", "More"]


def test_a_stop_in_mid_payment_waits_for_its_result_and_runs_nothing_more(chat, team, hooks, bank):
    run = chat.send([["pay", {"order": "1"}], ["pay", {"order": "2"}]])
    hooks["pay"] = lambda: chat.person.post(f"runs/{run['id']}/stop/")
    team.work()
    assert chat.run(run)["status"] == "cancelled"
    assert [outcome for outcome, _ in chat.results()] == ["succeeded", "cancelled"]
    assert bank.payments == [("1", "59")]


def test_a_failed_run_is_retried_from_its_checkpoint(chat, user, team, hooks, bank):
    hooks["pay"] = lambda: hooks.update(step=lambda turn: 1 / 0)
    run = chat.say([["pay", {"order": "1"}]])
    assert run["status"] == "failed"
    assert run["detail"] == "The agent failed: ZeroDivisionError: division by zero"
    assert "Retry" in chat.page()

    user.post(f"runs/{run['id']}/retry/")
    team.work()
    assert (chat.run(run)["status"], chat.contents()[-1]) == ("completed", "Done.")
    assert bank.payments == [("1", "59")]


def test_a_failed_run_cannot_be_retried_once_the_branch_has_moved_on(chat, user, hooks):
    hooks["step"] = lambda turn: 1 / 0
    failed = chat.say("One")
    chat.say("Two")
    assert user.request("POST", f"runs/{failed['id']}/retry/").status_code == 409


def test_state_that_is_not_json_fails_the_run_and_says_so(chat, hooks):
    hooks["step"] = lambda turn: turn.state.update(when=object())
    assert "state cannot be saved as JSON" in chat.say("One")["detail"]


def test_an_async_step_function_sees_the_same_turn(user):
    chat = user.chat("reciter")
    chat.say("One")
    chat.say("Two")
    assert chat.contents()[-1] == f"3 messages, 0 effects, from {user.name}"


def test_a_run_whose_agent_is_missing_waits_for_it(chat, user, team, monkeypatch):
    run = chat.send("One")
    with monkeypatch.context() as patch:
        patch.setattr("agentstate.runtime.definitions.registry._loaded", {})
        team.work()
    assert chat.run(run)["detail"] == "No agent called scripted is loaded."
    user.post(f"runs/{run['id']}/retry/")
    team.work()
    assert chat.contents() == ["One", "You said: One"]


def test_neither_a_step_nor_a_tool_holds_a_connection(chat, hooks):
    held = []
    hooks["step"] = lambda turn: held.append((len(turn.messages), connection.connection))
    hooks["pay"] = lambda: held.append(connection.connection)
    chat.say([["pay", {"order": "1"}]])
    assert held == [(1, None), None]


@pytest.mark.parametrize(
    ("body", "status", "sentence"),
    [
        ({"content": " \n"}, 400, "Write a message first."),
        ({"content": 5}, 400, "content: Must be a string."),
        ({}, 400, "content: This field is required."),
        ({"content": "x" * (sending.MAX_MESSAGE_LENGTH + 1)}, 400, "at most 1,000,000 characters"),
        (b"{", 400, "not usable JSON"),
        (b'{"content": NaN}', 400, "NaN"),
        (b"\xff\xfe\xfd", 400, "not usable JSON"),
        (b"[" * 100_000, 400, "nested more than 64 deep"),
        (b" " * (16 * 2**20 + 1), 413, "at most 16 MiB"),
    ],
    ids=range(9),
)
def test_a_bad_message_is_refused_with_the_cause(chat, user, body, status, sentence):
    response = user.request("POST", f"{chat.path}messages/", body)
    assert response.status_code == status
    assert sentence in response.json()["detail"]


def test_the_longest_message_allowed_is_stored_whole(chat):
    chat.say(longest := "é" * sending.MAX_MESSAGE_LENGTH)
    assert chat.contents()[0] == longest
    assert longest in chat.page()


def test_an_unknown_agent_is_refused_with_the_known_ones(user):
    response = user.request("POST", "conversations/", {"agent": "nope"})
    assert "There is no agent called 'nope' here. Agents: scripted" in response.json()["detail"]


def test_a_listener_sleeps_through_a_quiet_spell_and_wakes_at_a_notice():
    async def listen():
        async with live.Listener(topic := uuid.uuid4()) as listener:
            await listener.wait(5)  # Subscribing counts as a change.
            asyncio.get_running_loop().call_later(2.5, live.Draft(topic, "key").write, "Hi")
            return await listener.wait(30), await listener.draft("key")

    assert asyncio.run(listen()) == ({live.DRAFTED}, {"text": "Hi", "reasoning": ""})


def test_a_worker_that_stalls_in_a_transaction_does_not_fail_its_run(chat, team, reviewer, travel):
    def stall(*args):
        database.execute("SELECT set_config('idle_in_transaction_session_timeout', '20ms', true)")
        time.sleep(0.3)
        database.execute("SELECT 1")

    with mock.patch("agentstate.runtime.calls.gates.check", stall):
        run = chat.say([["refund", {"order": "1"}]])
    assert run["status"] == "running"
    travel(seconds=7)
    team.work()
    assert (chat.run(run)["status"], len(reviewer.pending())) == ("waiting", 1)
