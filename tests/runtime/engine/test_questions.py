"""`ask_user`."""

import io
import json
import re
import zipfile

import pytest

from agentstate import Agent, Call, ask_user
from agentstate.runtime.control import verification
from agentstate.runtime.privacy import retention
from agentstate.testing import Harness
from tests.support.agents import follow_script, refund
from tests.support.traces import traces

ASK = ["ask_user", {"question": "Which <b>size</b>?", "choices": ["Small", "Large"]}]


@pytest.fixture
def chat(user, load):
    return user.chat(load(Agent("asking", step=follow_script, tools=[ask_user])))


def test_it_waits_for_days_and_the_next_message_is_the_answer(chat, team, travel):
    run = chat.say([ASK])
    assert (run["status"], run["question"], run["choices"]) == ("waiting", *ASK[1].values())
    travel(days=90)
    assert team.due_runs() == []
    file = chat.upload("sizes.txt", b"S M L")
    answered = chat.say("Medium", artifacts=[file["id"]])
    assert (answered["id"], answered["status"], answered["question"]) == (
        run["id"],
        "completed",
        None,
    )
    assert (chat.results(), chat.messages()[2]["artifacts"]) == ([("succeeded", "Medium")], [file])
    assert re.search(r"Which &lt;b&gt;size.*bubble[^>]*>Medium<", chat.page())


def test_a_repeated_answer_does_not_answer_the_next_question(chat, user, team):
    run = chat.say([ASK, ASK])
    for content, status in [("Small", 202), ("Small", 202), ("Large", 409)]:
        sent = user.request(
            "POST", f"{chat.path}messages/", {"content": content}, {"Idempotency-Key": "k"}
        )
        team.work()
        assert sent.status_code == status
    assert (chat.results(), chat.run(run)["status"]) == ([("succeeded", "Small")], "waiting")


def test_a_button_answers_only_the_question_that_it_was_made_for(chat, user, team):
    chat.say([ASK, ASK])
    (asked,) = re.findall(r'name="answering" value="([^"]+)"', chat.page())
    for status in (302, 409):
        clicked = user.browser.post(
            f"/chats/{chat.id}/send/", {"content": "Large", "answering": asked}
        )
        team.work()
        assert clicked.status_code == status
    assert chat.results() == [("succeeded", "Large")]


def test_a_message_from_before_the_question_is_no_answer(chat, team):
    chat.send([ASK])
    typed_ahead = chat.say("And also")
    assert (typed_ahead["status"], chat.results()) == ("queued", [])
    chat.say("Small")
    assert chat.contents()[2:] == ["Small", "Done.", "And also", "You said: And also"]


def test_a_stopped_question_is_closed_until_the_run_is_retried(chat, user, team):
    run = chat.say([ASK])
    assert user.post(f"runs/{run['id']}/stop/")["question"] is None
    user.post(f"runs/{run['id']}/retry/")
    team.work()
    assert chat.say("Small")["id"] == run["id"]
    assert [outcome for outcome, _ in chat.results()] == ["cancelled", "succeeded"]


def test_a_message_on_another_branch_is_no_answer(chat):
    run = chat.say([ASK])
    chat.fork(chat.messages()[0])
    assert chat.say("Small")["id"] != run["id"]
    assert chat.say("Large", branch=1)["id"] == run["id"]


def test_openais_protocol_shows_the_question_and_takes_the_answer(chat, user, team):
    name = f"resp_{chat.say([ASK])['id'].replace('-', '')}"
    (said,) = user.get(f"/v1/responses/{name}")["output"][-1]["content"]
    assert said["text"] == "Which <b>size</b>?\n- Small\n- Large"
    *_, last = user.download(f"/v1/responses/{name}?stream=true").decode().strip().split("\n")
    assert json.loads(last.removeprefix("data: "))["response"]["output"][-1]["content"] == [said]
    user.post(
        "/v1/responses", model="asking", input="Large", previous_response_id=name, background=True
    )
    team.work()
    assert chat.results() == [("succeeded", "Large")]


def test_an_unanswered_question_does_not_keep_a_temporary_chat(chat, user, team, travel, load):
    parent = Agent(
        "parent",
        step=follow_script,
        tools=[Agent("child", step=follow_script, tools=[ask_user, refund])],
    )
    asking, awaiting = (user.chat(load(parent), ttl_seconds=60) for _ in range(2))
    asking.say([["child", {"task": json.dumps([ASK])}]])
    awaiting.say([["child", {"task": json.dumps([["refund", {"order": "1"}]])}]])
    travel(seconds=61)
    retention.enforce(team.organisation.pk)
    assert {conversation["id"] for conversation in user.all("conversations/")} == {
        chat.id,
        awaiting.id,
    }


@pytest.mark.parametrize("guest_answers", [True, False])
def test_an_answer_is_its_writers_data(chat, team, admin, superuser, installed, guest_answers):
    chat.share(guest := team.add("user"), "take_part")
    asker, answerer = (chat, chat.seen_by(guest))[:: 1 if guest_answers else -1]
    asker.say([ASK])
    answerer.say(words := f"size{guest.member.pk}z")
    download = zipfile.ZipFile(io.BytesIO(guest.download("members/me/data/")))
    assert (words.encode() in download.read("messages-to-others.jsonl")) == guest_answers
    admin.post(f"members/{guest.name}/erasure/")
    assert bool(traces(superuser, installed, words)) != guest_answers
    assert verification.verify(team.organisation.pk, by=None).problem == ""


@pytest.mark.slow
def test_it_outlasts_a_crash_at_every_commit(bank):
    for chat in Harness().crashing(Agent("asking", tools=[ask_user]), [Call(*ASK), "Good."]):
        chat.send("Hello")
        assert (chat.status, chat.question) == ("waiting", ASK[1]["question"])
        chat.send("Small")
        assert [message.content for message in chat.messages] == ["Hello", None, "Small", "Good."]
