"""A client that sends its whole history each time, to either of OpenAI's APIs."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentstate.conversations import changes, cold
from tests.support.cluster import eventually
from tests.support.every_kind import ASK, CLOSE, PAY, REFUND
from tests.support.provider import Says
from tests.support.serving import ChatClient, node

pytestmark = pytest.mark.slow

PAID = [("1042", "59")]


@pytest.fixture(params=["chat", "responses"])
def client(ai, request):
    return ChatClient(ai, api=request.param)


@pytest.fixture
def plain(ai):
    return ChatClient(ai)


def the_chat(user):
    (chat,) = user.chats()
    return chat


def approve(reviewer, user):
    assert reviewer.decide(reviewer.pending()[0]).status_code == 200
    eventually(
        lambda: not user.all("runs/?status=waiting") and "Done." in the_chat(user).contents()
    )


@pytest.mark.parametrize("agent", ["function", "graph"])
def test_a_longer_history_goes_on_in_the_same_chat(client, user, agent):
    client.model = agent
    for words in ("One", [["echo", {"value": 7}]], "Three"):
        client.say(words)
    chat = the_chat(user)
    assert (len(chat.branches()), len(chat.results())) == (1, 1)
    assert chat.contents()[-2:] == ["Three", "You said: Three"]


def test_an_edited_message_makes_a_branch_and_the_old_one_can_go_on(client, user):
    client.say("One"), client.say("Two")
    before = [*client.messages]
    del client.messages[2:]
    client.say("Other")
    chat = the_chat(user)
    assert chat.contents()[::2] == ["One", "Other"]
    client.messages = before
    client.say("Three")
    assert (chat.contents()[::2], len(chat.branches())) == (["One", "Two", "Three"], 2)


def test_an_edited_reply_makes_a_branch_but_a_reformatted_one_does_not(client, user):
    client.say("One")
    client.messages[-1]["content"] = "<details>Thought</details>\nYou  said:\nOne "
    client.say("Two")
    assert len((chat := the_chat(user)).branches()) == 1
    client.messages[-1]["content"] = "Put in its mouth"
    client.say("Three")
    assert chat.contents()[1:] == [
        "You said: One",
        "Two",
        "Put in its mouth",
        "Three",
        "You said: Three",
    ]
    client.say("Four")
    assert len(chat.branches()) == 2


def test_an_edit_far_back_makes_a_branch_too_but_tidying_does_not(plain, user):
    for words in ("One", "Two", "Three"):
        plain.say(words)
    plain.messages[1]["content"] = "**You said: One**"
    plain.say("Four")
    assert len((chat := the_chat(user)).branches()) == 1
    plain.messages[3]["content"] = "Put in its mouth"
    plain.say("Five")
    assert (chat.contents()[3], len(chat.contents()), len(chat.branches())) == (
        "Put in its mouth",
        10,
        2,
    )


def test_a_client_that_drops_old_messages_or_changes_its_prompt_keeps_its_chat(plain, user):
    for number in range(5):
        plain.messages = [
            {"role": "system", "content": f"It is {number} o'clock."},
            *plain.messages[-2:],
        ]
        plain.say(f"Turn {number}")
    assert the_chat(user).contents()[::2] == [f"Turn {number}" for number in range(5)]


def test_a_history_from_elsewhere_is_taken_in_once(plain, user):
    call = {"id": "c", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    plain.messages = [
        {"role": "user", "content": "Earlier"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Paid."},
        {"role": "assistant", "content": "I have."},
    ]
    plain.say("One"), plain.say("Two")
    chat = the_chat(user)
    assert (chat.contents()[:5], chat.calls()) == (["Earlier", None, "Paid.", "I have.", "One"], [])
    assert len(chat.contents()) == 8


def test_a_retry_gets_the_same_reply_and_pays_once(client, user, bank, travel):
    first = client.say(PAY)
    travel(seconds=10)
    assert (client.again(), bank.payments) == (first, PAID)
    assert len(the_chat(user).branches()) == 1


def test_a_retry_that_the_client_marks_as_one_may_come_much_later(client, bank, travel):
    first = client.say(PAY)
    travel(hours=2)
    assert client.again(extra_headers={"X-Stainless-Retry-Count": "1"}) == first
    assert bank.payments == PAID


@pytest.mark.parametrize("opening", [[], ["Hi"]])
def test_yesterdays_message_in_a_new_chat_says_when_it_was_done_and_asks(
    ai, user, bank, travel, opening
):
    for day in range(2):
        today = ChatClient(ai)
        reply = [today.say(words) for words in [*opening, PAY]][-1]
        travel(hours=20 - day * 20)
    assert len(user.chats()) == 2
    assert re.search(r"did this on \d+ \w+ \d{4} at \d\d:\d\d UTC", reply)
    assert bank.payments == PAID
    assert (today.say("yes"), bank.payments) == ("Done.", PAID * 2)


def test_a_reply_that_waited_for_a_reviewer_is_given_once_with_its_date(
    plain, user, reviewer, bank, travel
):
    plain.say(REFUND)
    approve(reviewer, user)
    travel(hours=20)
    late = plain.again()
    assert (
        late.startswith("This is the reply to the same message of"),
        late.endswith("Done."),
    ) == (True, True)
    assert ("was sent before" in plain.again(), bank.payments) == (True, PAID)


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_people_with_different_system_prompts_each_get_their_own_chat(ai, user, bank, api):
    people = {name: ChatClient(ai, api=api) for name in ("Ana", "Bo")}
    for name, person in people.items():
        person.messages.append({"role": "system", "content": f"The user is {name}."})
        person.say(PAY)
    for name, person in people.items():
        person.say(name)
    assert bank.payments == PAID * 2
    assert sorted(chat.contents()[-2] for chat in user.chats()) == ["Ana", "Bo"]
    assert [len(chat.branches()) for chat in user.chats()] == [1, 1]


def test_a_history_that_fits_several_peoples_chats_goes_on_in_none(ai, user):
    people = [ChatClient(ai), ChatClient(ai)]
    for number, person in enumerate(people):
        person.messages.append({"role": "system", "content": f"User {number}, at 9."})
        person.say("Hi")
    people[0].messages[0]["content"] = "User 0, at 10."
    people[0].say("Private")
    assert sorted(len(chat.contents()) for chat in user.chats()) == [2, 2, 4]
    assert len(user.all("runs/")) == 3


def test_retries_at_once_are_one_request(ai, user, bank):
    with ThreadPoolExecutor(5) as threads:
        replies = set(threads.map(lambda _: ChatClient(ai).say(PAY), range(5)))
    assert (len(replies), len(user.all("runs/")), bank.payments) == (1, 1, PAID)


def test_days_later_the_same_request_asks_before_it_pays_again(client, bank, travel):
    client.say(PAY)
    travel(days=30)
    assert "was sent before" in client.again()
    client.say("No")
    travel(days=1)
    del client.messages[2:]
    assert "was sent before" in client.again()
    assert bank.payments == PAID
    assert (client.say("Yes."), bank.payments) == ("Done.", PAID * 2)


def test_a_reply_with_no_effect_can_be_regenerated(plain, user, provider, travel):
    plain.model = "model"
    provider.script += [Says(text) for text in ("Hello", "Red", "Blue", "Fine")]
    plain.say("Hi")
    assert (plain.say("A colour?"), plain.again()) == ("Red", "Red")
    travel(seconds=16)
    assert plain.again() == "Blue"
    plain.messages[-1]["content"] = "Red"  # The user turns back to the first.
    plain.say("Thanks")
    assert the_chat(user).contents() == ["Hi", "Hello", "A colour?", "Red", "Thanks", "Fine"]


def test_the_same_greeting_later_begins_another_chat(ai, user, travel):
    ChatClient(ai).say("Hi")
    travel(minutes=11)
    (later := ChatClient(ai)).say("Hi")
    later.say("More")
    assert sorted(len(chat.contents()) for chat in user.chats()) == [2, 4]


def test_an_idempotency_key_alone_says_what_is_a_retry(client, user, bank):
    client.say(PAY, extra_headers={"Idempotency-Key": "a"})
    client.again(extra_headers={"Idempotency-Key": "a"})
    assert bank.payments == PAID
    client.again(extra_headers={"Idempotency-Key": "b"})
    assert (bank.payments, len(user.chats())) == (PAID * 2, 2)


def test_an_older_key_gets_its_own_reply_after_the_turn_was_regenerated(plain, user, provider):
    plain.model = "model"
    provider.script += [Says(text) for text in ("Hello", "Red", "Blue")]
    plain.say("Hi")
    replies = [plain.say("A colour?", extra_headers={"Idempotency-Key": "a"})]
    replies += [plain.again(extra_headers={"Idempotency-Key": key}) for key in "ba"]
    assert (replies, len(the_chat(user).branches())) == (["Red", "Blue", "Red"], 2)


def test_people_behind_one_key_and_other_members_are_kept_apart(ai, team, user):
    other = team.add("user")
    ChatClient(ai).say("Hi", user="ana"), ChatClient(ai).say("Hi", user="bo")
    ChatClient(ai.with_options(api_key=other.key)).say("Hi", user="ana")
    assert (len(user.chats()), len(other.chats())) == (2, 1)


def test_a_chat_in_cold_storage_is_found(plain, user, team):
    plain.say("One")
    with team.scope():
        cold.freeze(changes.lock((chat := the_chat(user)).id))
    plain.say("Two")
    assert (chat.contents()[::2], len(chat.branches())) == (["One", "Two"], 1)


def test_a_masked_value_does_not_lose_the_chat(plain, user, provider):
    plain.model, iban = "teller", "CH9300762011623852957"
    provider.script += [Says(calls=[("c", "transfer", {"iban": iban})]), Says(f"Sent to {iban}.")]
    assert plain.say(f"Pay {iban}").startswith("Sent to [masked ")
    plain.messages[-1]["content"] = f"Sent to {iban}."  # As it may have been streamed.
    plain.say("Thanks")
    assert len(the_chat(user).branches()) == 1


def test_a_review_is_told_in_words_and_yes_does_not_decide_it(client, user, reviewer, bank):
    waiting = client.say(REFUND)
    link = f"/approvals/{user.pending()[0]['id']}/"
    assert ("approval of refund" in waiting, link in waiting) == (True, True)
    assert (link in client.say("yes"), bank.payments) == (True, [])
    approve(reviewer, user)
    caught_up = client.say("And now?")
    assert "".join(caught_up.split()) == "Done.Yousaid:yesYousaid:Andnow?"
    assert (client.say("Bye"), bank.payments) == ("You said: Bye", PAID)
    assert len(the_chat(user).branches()) == 1


@pytest.mark.parametrize("agent", ["function", "graph"])
def test_the_next_message_answers_a_question(client, user, agent):
    client.model = agent
    assert client.say(ASK).endswith("Which size?\n- Small\n- Large")
    assert (client.say("Large"), client.again()) == ("Done.", "Done.")
    client.say("Bye")
    chat = the_chat(user)
    assert (chat.results(), len(chat.branches())) == ([("succeeded", "Large")], 1)


def test_a_sub_agents_question_and_a_graphs_interrupt_are_answered_too(ai):
    (chief := ChatClient(ai, "chief")).say([["function", {"task": json.dumps(ASK)}]])
    assert chief.say("Large") == "Done."
    colours = ChatClient(ai, "colours")
    assert (colours.say("Go"), colours.say("red")) == ("Which colour?", "So it is red.")


@pytest.mark.parametrize(
    ("answer", "outcome"), [("Yes!", "succeeded"), ("yes, but wait", "rejected")]
)
def test_only_a_plain_yes_confirms(client, user, answer, outcome):
    assert "Please confirm close_account" in client.say(CLOSE)
    assert client.say(answer) == "Done."
    assert the_chat(user).results()[0][0] == outcome


def test_a_yes_confirms_only_what_its_client_has_been_shown(plain, user, bank):
    plain.say(CLOSE)
    plain.messages[-1]["content"] = "Because you asked."  # Its stream broke off here.
    assert "Please confirm" in plain.say("yes")
    assert "Please confirm" in plain.again()
    assert bank.payments == []
    assert plain.say("yes") == "Done.\n\nYou said: yes"


def test_a_retry_of_a_yes_does_not_confirm_the_next_action(plain, provider, bank):
    plain.model = "model"
    provider.script += [Says(calls=[(name, "close_account", {})]) for name in "ab"]
    plain.say("Close both")
    second = plain.say("yes")
    assert ("Please confirm" in second, plain.again(), len(bank.payments)) == (True, second, 1)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "responses"])
def test_vercels_ai_sdk_keeps_one_chat(url, user, bank, api, stream):
    turns = ["One", json.dumps(PAY), json.dumps(CLOSE), "yes", json.dumps(ASK), "Large", "Bye"]
    terms = {"url": f"{url}/v1", "key": user.key, "model": "function"}
    done = node("ai_sdk.js", api=api, stream=stream, turns=turns, **terms)
    assert ("item_reference" in json.dumps(done["sent"])) == (api == "responses")
    assert done["replies"][3::2] == ["Done.", "Done."]
    chat = the_chat(user)
    assert (len(chat.branches()), bank.payments) == (1, [*PAID, ("closing", "0")])
    assert chat.contents()[-2:] == ["Bye", "You said: Bye"]
