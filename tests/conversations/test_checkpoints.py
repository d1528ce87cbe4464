import pytest
from django.db import connection
from hypothesis import given, settings
from hypothesis import strategies as st

from agentstate.accounts import scope
from agentstate.conversations import branches, changes, history, library, states
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Checkpoint
from agentstate.conversations.tips import Tip

values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | st.just(1.0) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)
state_objects = st.dictionaries(st.sampled_from("abc"), values)


def test_a_branch_shares_the_past_and_leaves_the_original_as_it_was(chat):
    chat.say("One")
    chat.say("Two")
    original = chat.messages()
    assert chat.fork(original[1])["number"] == 2
    assert chat.messages() == original[:2]
    chat.say("Three")
    assert chat.contents() == ["One", "You said: One", "Three", "You said: Three"]
    assert chat.messages(branch=1) == original


def test_a_fork_copies_nothing(chat, team):
    chat.say("One")
    chat.fork(chat.messages()[-1])
    with team.scope():
        assert Checkpoint.objects.count() == 2


def test_a_checkpoint_of_another_conversation_cannot_be_forked(chat, user):
    other = user.chat()
    other.say("One")
    body = {"checkpoint": other.messages()[0]["checkpoint"]}
    response = user.request("POST", f"{chat.path}branches/", body)
    assert response.json()["detail"] == "This conversation has no such checkpoint."


def test_a_branch_goes_on_from_the_state_at_its_fork(user):
    chat = user.chat("counter")
    chat.say("250")
    at_149 = chat.messages()[149]
    assert chat.fork(at_149)["state"] == {"count": 149, "target": 250}
    chat.say("1")
    assert chat.contents()[-3:] == ["149", "1", "150"]
    assert user.get(f"{chat.path}branches/1/")["state"]["count"] == 250


def test_a_tools_change_of_state_is_saved_only_if_it_succeeds(chat, user):
    chat.say([["note", {"key": "plan", "value": ["a"]}], ["note", {"key": "x", "fail": True}]])
    assert user.get(f"{chat.path}branches/1/")["state"] == {"plan": ["a"]}


def test_the_database_refuses_to_change_a_checkpoint(chat, team):
    chat.say("One")
    with pytest.raises(Exception, match="Cannot update"), team.scope():
        Checkpoint.objects.update(payload={})


def test_a_long_history_is_read_in_pages_that_stay_on_their_branch(user):
    chat = user.chat("counter")
    chat.say("9")
    first = user.get(f"{chat.path}messages/?limit=4")
    chat.fork(first["results"][0])
    rest = user.all(first["next"])
    assert [m["content"] for m in first["results"] + rest] == ["9", *map(str, range(1, 10))]


def test_resuming_reads_the_same_few_rows_however_long_the_history(user, team):
    def rows_read(length):
        chat = user.chat("counter")
        chat.say(str(length))
        with team.scope():
            branch = changes.lock(chat.id).branch
            counts = []

            def count_rows(execute, sql, params, many, context):
                result = execute(sql, params, many, context)
                counts.append(context["cursor"].rowcount)
                return result

            with connection.execute_wrapper(count_rows):
                Tip.of(branch)
            return sum(counts)

    assert 0 < rows_read(1250) == rows_read(150)


@given(st.lists(state_objects, max_size=12), st.integers(90, 100))
def test_replaying_changes_gives_each_state_back_exactly(sequence, start):
    changes, before = [], {}
    for position, after in enumerate(sequence, start):
        changes.append(states.change(position, before, after))
        assert repr(sorted(states.replay(changes).items())) == repr(sorted(after.items()))
        before = after


@settings(max_examples=25)
@given(st.lists(st.integers(0, 10**6), min_size=1, max_size=25))
def test_any_tree_reads_back_as_the_paths_that_were_written(user, choices):
    with scope.of_member(user.member):
        conversation = library.start(user.member, agent="scripted")
        paths = {conversation.branch: []}
        for number, choice in enumerate(choices):
            branch = list(paths)[choice % len(paths)]
            if choice % 3 == 0 and paths[branch]:
                kept = paths[branch][: choice // 3 % len(paths[branch]) + 1]
                paths[branches.fork(conversation, kept[-1], by=user.member)] = kept
            else:
                tip = Tip.of(branch)
                assert tip.state.get("length", 0) == len(paths[branch])
                added = tip.append(Message("user", str(number)), {"length": tip.position + 1})
                paths[branch] = [*paths[branch], added.pk]
        for branch, written in paths.items():
            assert [checkpoint.pk for checkpoint in history.path(branch)] == written
            assert [checkpoint.pk for checkpoint in history.path(branch, 2, 4)] == written[1:4]
