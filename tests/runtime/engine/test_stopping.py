"""What a stop keeps of a reply that was being written."""

import pytest

from agentstate.runtime.reporting.live import Draft
from tests.support.cluster import eventually
from tests.support.people import counts, take_in


@pytest.fixture
def stopped(chat, user, team, hooks):
    def write_then_stop(turn):
        turn.write("First, boil **water**")
        eventually(lambda: Draft.read(turn._draft.key))
        user.post(f"runs/{run['id']}/stop/")

    run, hooks["step"] = chat.send("Tea?"), write_then_stop
    team.work()
    return run


def test_it_is_in_the_chat_its_search_and_its_exports_but_is_no_answer(stopped, chat, user, team):
    assert "boil <strong>water</strong>" in chat.page()
    assert (chat.contents(), len(user.all("conversations/search/?q=boil"))) == (["Tea?"], 1)
    assert b"## Assistant (stopped)\n\nFirst, boil" in chat.download("export/?form=md")
    assert counts(take_in(other := team.add("user"), chat.download("export/"))) == [1, 0, 0, 0]
    assert "Stopped before its end" in other.page(f"/chats/{other.all('conversations/')[0]['id']}/")


def test_a_retry_answers_the_question_afresh(stopped, chat, user, team):
    user.post(f"runs/{stopped['id']}/retry/")
    team.work()
    assert chat.contents() == ["Tea?", "You said: Tea?"]


def test_a_model_is_shown_it_with_the_next_message(stopped, chat, provider):
    chat.say("Why boil it?", agent="modelled")
    said = [
        (message["role"], message["content"]) for message in provider.requests[0]["messages"][1:]
    ]
    assert said == [
        ("user", "Tea?"),
        ("assistant", "First, boil **water**"),
        ("user", "Why boil it?"),
    ]


def test_it_is_erased_with_the_guest_whom_it_answered(chat, team, admin, hooks):
    def write_then_stop(turn):
        turn.write("About your secret")
        eventually(lambda: Draft.read(turn._draft.key))
        guest.post(f"runs/{run['id']}/stop/")

    chat.share(guest := team.add("user"), "take_part")
    hooks["step"] = write_then_stop
    run = chat.seen_by(guest).send("Hello")
    team.work()
    admin.post(f"members/{guest.name}/erasure/")
    assert ("Stopped before its end" in chat.page(), "your secret" in chat.page()) == (True, False)
