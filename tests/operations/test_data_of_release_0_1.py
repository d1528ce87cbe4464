"""The migration that repairs release 0.1's data, on rows that are put back into that form."""

import hashlib
import json
from importlib import import_module

import ormsgpack
import pytest
from django.apps import apps

from agentstate import Agent, File
from agentstate.conversations import changes, cold
from agentstate.runtime.privacy import erasure
from tests.support import graphs
from tests.support.agents import note

migration = import_module("agentstate.runtime.migrations.0016_data_of_release_0_1")
warm_or_cold = pytest.mark.parametrize("is_cold", [False, True])


@pytest.fixture
def as_0_1(superuser):
    def change(statement, *values):
        with superuser.transaction():
            superuser.execute("SET LOCAL session_replication_role = replica")  # No triggers.
            assert superuser.execute(statement, values).rowcount

    return change


def repair(team, step, chat=None, is_cold=False):
    with team.scope():
        if is_cold:
            cold.freeze(changes.lock(chat.id))
        step(apps)


def test_a_message_that_is_sent_again_with_its_key_is_still_one(team, user, chat, as_0_1):
    def send(content):
        body = {"content": content, "artifacts": [file["id"]]}
        return user.request("POST", f"{chat.path}messages/", body, {"Idempotency-Key": "k"})

    file = chat.upload("a.txt", b"a")
    run = send("Hi").json()["run"]["id"]
    digest = hashlib.sha256(json.dumps("Hi").encode()).hexdigest()
    as_0_1("UPDATE runtime_run SET input_digest = %s WHERE id = %s", digest, run)
    assert send("Hi").status_code == 409
    repair(team, migration.digest_whole_requests)
    assert (send("Hi").json()["run"]["id"], send("Other").status_code) == (run, 409)


@warm_or_cold
def test_what_a_guest_added_without_a_run_is_erased_with_them(team, user, chat, as_0_1, is_cold):
    guest = team.add("user")
    user.post(f"{chat.path}shares/", holder=guest.name, right="take_part")
    for person, words in [(user, "The owner's"), (guest, "The guest's")]:
        item = {"type": "message", "role": "assistant", "content": words}
        person.post(f"/v1/conversations/conv_{chat.id.replace('-', '')}/items", items=[item])
    as_0_1(
        "UPDATE conversations_checkpoint SET payload = (payload::jsonb - 'author')::json"
        " WHERE owner_id = %s",
        user.member.pk,
    )
    repair(team, migration.sign_guests_messages, chat, is_cold)
    erasure.erase(guest.member, by=None)
    assert chat.contents() == ["The owner's", "[erased]"]


@warm_or_cold
def test_a_state_outlasts_a_graphs_hundredth_message(team, user, load, as_0_1, is_cold):
    def chatter(state):
        note(key="kept", value=7)
        return {"messages": [("assistant", str(number)) for number in range(110)]}

    (chat := user.chat(load(Agent("long", graph=graphs.chain(chatter), tools=[note])))).say("One")
    as_0_1(
        "UPDATE conversations_checkpoint SET state_change = NULL"
        " WHERE position = 100 AND owner_id = %s",
        user.member.pk,
    )
    assert user.get(f"{chat.path}branches/1/")["state"] == {}
    repair(team, migration.add_missing_snapshots, chat, is_cold)
    assert user.get(f"{chat.path}branches/1/")["state"] == {"kept": 7}


def test_a_file_in_a_graphs_state_is_still_a_file(team, user, load, as_0_1):
    class State(graphs.MessagesState):
        reports: dict[str, File]

    def keep(state):
        if "reports" in state:
            return {"messages": [("assistant", repr(state["reports"]))]}
        return {"reports": {"a": File("a.txt", "b")}, "messages": [("assistant", "Kept.")]}

    (chat := user.chat(load(Agent("keeper", graph=graphs.chain(keep, state=State))))).say("One")
    file = ormsgpack.packb(["conversations.messages", "File", {"name": "old.txt", "content": "b"}])
    as_0_1(
        "UPDATE conversations_threadpart SET content = %s"
        " WHERE owner_id = %s AND position('a.txt' IN content) > 0",
        b"msgpack\0" + ormsgpack.packb({"a": ormsgpack.Ext(2, file)}),
        user.member.pk,
    )
    repair(team, migration.rename_module_in_graphs_values)
    chat.say("Two")
    assert chat.contents()[-1] == repr({"a": File("old.txt", "b")})
