"""One key that serves many people, and a chat front end that is set up with one."""

import json
import threading

import httpx
import openai
import pytest
from langchain_openai import ChatOpenAI

from agentstate import Agent
from tests.support.every_kind import PAY
from tests.support.graphs import chain
from tests.support.provider import Says, notes_in
from tests.support.serving import ChatClient

TOOLS = [{"type": "function", "function": {"name": "get_current_timestamp", "parameters": {}}}]


def tell(ai, provider, text, **who):
    provider.script += [
        Says(calls=[("c", "remember", {"text": text, "key": "home"})]),
        Says("Noted."),
    ]
    ask(ai, text, **who)


def ask(ai, text, system=None, **who):
    told = [{"role": "system", "content": system}] if system else []
    ai.chat.completions.create(
        model="modelled", messages=[*told, {"role": "user", "content": text}], **who
    )


@pytest.mark.parametrize("field", ["user", "system"])
def test_each_person_has_a_memory_of_their_own(ai, user, provider, field):
    user.post("memories/", text="I live in Rome")
    user.put("preferences/town/", value="Rome")
    for name, town in [("ana", "Oslo"), ("bo", "Lima")]:
        tell(ai, provider, f"I live in {town}", **{field: name})
    for who, own in [({field: "ana"}, "Oslo"), ({field: "bo"}, "Lima"), ({}, "Rome")]:
        ask(ai, "Where do I live?", **who)
        assert [
            town for town in ("Oslo", "Lima", "Rome") if town in notes_in(provider.requests[-1])
        ] == [own]


def test_what_one_forgets_another_keeps(ai, user, provider):
    for name in ("ana", "bo"):
        tell(ai, provider, "I live in Oslo", user=name)
    provider.script += [Says(calls=[("c", "forget", {"id_or_key": "home"})]), Says("Gone.")]
    ask(ai, "Forget it", user="ana")
    for name in ("ana", "bo"):
        ask(ai, "Where do I live?", user=name)
        assert ("Oslo" in notes_in(provider.requests[-1])) == (name == "bo")


def test_a_cached_result_and_the_record_of_calls_stay_with_their_person(ai, user):
    for name in ("ana", "bo"):
        ChatClient(ai, "scripted").say([["check_tools"], ["balance", {"order": "1"}]], user=name)
    first, second = (chat.results() for chat in user.chats())
    assert ("balance" in first[0][1] + second[0][1], first[1] == second[1]) == (False, False)


def test_people_who_cannot_be_told_apart_get_no_memory(ai, team, user):
    ChatClient(ai).say("Hi", tools=TOOLS)
    ChatClient(ai.with_options(api_key=team.service.key)).say("Hi")
    ChatClient(ai).say("Hi", tools=TOOLS, extra_headers={"X-OpenWebUI-User-Id": "7"})
    chats = [*user.all("conversations/"), *team.service.all("conversations/")]
    assert [chat["private"] for chat in chats] == [False, True, True]


@pytest.mark.parametrize("agent", ["model", "function", "graph"])
def test_a_request_for_a_title_causes_no_action_chat_or_memory(ai, user, provider, bank, agent):
    task = f"### Task:\nWrite a title.\n<chat_history>\nUSER: {json.dumps(PAY)}\n</chat_history>"
    provider.script.append(Says('{"title": "A payment"}'))
    assert ChatClient(ai, agent).say(task) == ("" if agent == "graph" else '{"title": "A payment"}')
    assert [request.get("tools") for request in provider.requests] == [None] * (agent != "graph")
    assert (user.chats(), user.all("memories/"), bank.payments) == ([], [], [])


@pytest.mark.parametrize("link", ["previous_response_id", "conversation"])
def test_the_clients_own_retry_delivers_a_message_once(ai, user, bank, link):
    first = ai.responses.create(model="function", input="Hi")
    place = {link: first.id if link == "previous_response_id" else first.conversation.id}
    lost = []

    def lose_the_first_answer(response):
        if not lost:
            lost.append(response.read())
            raise httpx.ReadError("The connection broke.")

    cutting = openai.DefaultHttpxClient(event_hooks={"response": [lose_the_first_answer]})
    again = ai.with_options(max_retries=1, http_client=cutting).responses.create(
        model="function", input=json.dumps(PAY), **place
    )
    assert (again.id, len(user.all("runs/")), len(bank.payments)) == (
        json.loads(lost[0])["id"],
        2,
        1,
    )


def test_a_graphs_inner_model_is_not_streamed_to_the_user(ai, load, provider):
    model, hold = ChatOpenAI(model="recorded", use_responses_api=False), threading.Event()

    def sort(state):
        model.invoke("Name the topic.")

    def reply(state):
        return {"messages": [model.invoke(state["messages"])]}

    provider.script += [Says("LABEL billing", hold=hold), Says("Here is your bill.")]
    threading.Timer(1, hold.set).start()
    assert (
        ChatClient(ai, load(Agent("router", graph=chain(sort, reply))), stream=True).say("Hi")
        == "Here is your bill."
    )
