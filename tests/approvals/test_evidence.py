"""Where a request's values came from, and who may see the passage."""

import json
from typing import Any

import pytest

from agentstate import Agent, Approval, Call, Reply, Sensitive, ToolContext, ask_user, tool
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Conversation
from agentstate.conversations.tips import Tip
from tests.support import jobs
from tests.support.files import pdf
from tests.support.people import deliver

IBAN, SPACED = "CH5604835012345678009", "CH56 0483 5012 3456 7800 9"
script = []


@tool(approval=True)
def transfer(details: dict[str, Any], speed: str = "slow") -> None: ...


@tool(approval=True)
def pay_secretly(iban: Sensitive[str], invoice: str = "") -> None: ...


@tool(effect="read")
def look_up(key: str) -> dict:
    return {
        "asked": key,
        "order": "A-1042",
        "total": "59.00",
        "filler": "x" * 40_000 * (key == "long"),
    }


@tool(effect="read")
def open_file(ctx: ToolContext, file: str) -> str:
    return ctx.read(file).decode()


TOOLS = [transfer, pay_secretly, look_up, open_file, ask_user]
helper = Agent("helper", step=lambda turn: script.pop(0), tools=TOOLS)
teller = Agent("teller", step=lambda turn: script.pop(0), tools=[*TOOLS, helper])


@pytest.fixture
def chat(user, load):
    script.clear()
    load(helper)
    return user.chat(load(teller))


def asking(**details):
    return Call("transfer", {"details": details})


def sources(reviewer):
    found = reviewer.get(f"approvals/{reviewer.pending()[0]['id']}/")["sources"]
    return {source["argument"].removeprefix("/details/"): source["from"] for source in found}


def passage(person, request, argument):
    return person.browser.get(f"/approvals/{request['id']}/passage/", {"argument": argument})


def test_each_value_is_traced_and_the_doubtful_ones_stand_out(chat, reviewer):
    invoice = chat.upload("invoice.pdf", pdf(f"Please pay to {SPACED} today"))
    values = {"day": "2024-05-20", "order": "A-1042", "amount": 59, "iban": IBAN, "a/b": ["X-77"]}
    script.extend(
        [Reply("I will use X-77.", [Call("look_up", {"key": "1"})]), asking(**values, urgent=True)]
    )
    chat.say("Pay it on May 20th", artifacts=[invoice["id"]])
    assert "sources not checked yet" in reviewer.page("/approvals/")
    jobs.run_due("evidence")
    inbox = reviewer.page("/approvals/?stands_out=on")
    assert "Found only in a file: details/iban<" in inbox
    assert "Not found in the conversation: details/a~1b/0<" in inbox
    assert sources(reviewer) == {
        "day": "user",
        "order": "tool",
        "amount": "tool",
        "iban": "file",
        "a~1b/0": "nowhere",
        "/speed": "nowhere",
    }
    (request,) = reviewer.pending()
    first = reviewer.get(f"approvals/{request['id']}/")["sources"][0]
    assert first == {
        "argument": "/details/day",
        "from": "user",
        "checkpoint": chat.messages()[0]["checkpoint"],
    }
    assert f"pay to <mark>{SPACED}</mark> today" in passage(reviewer, request, "/details/iban").text


def test_a_word_that_a_tool_repeats_counts_last(chat, reviewer):
    file = chat.upload("note.txt", b"Pay Mallory")["id"]
    script.append(Call("look_up", {"key": "JFK, Mallory, Eve Doe"}))
    script.append(asking(airport="JFK", payee="Mallory", name="Eve Doe"))
    chat.say("See the file", artifacts=[file])
    found = sources(reviewer)
    assert (found["airport"], found["payee"], found["name"]) == ("tool", "file", "nowhere")


def test_a_tool_cannot_launder_a_value(chat, reviewer):
    file = chat.upload("note.txt", f"Account {IBAN}".encode())["id"]
    script.extend(
        [
            Call("open_file", {"file": file}),
            Call("look_up", {"key": f"{IBAN} Z-9"}),
            Call("look_up", {"wrong": "Z-9"}),
        ]
    )
    script.append(asking(iban=IBAN, made_up="Z-9"))
    chat.say("See the file", artifacts=[file])
    assert sources(reviewer) == {"iban": "file", "made_up": "nowhere", "/speed": "nowhere"}


def test_a_long_result_and_an_answer_count_as_what_they_are(chat, reviewer):
    script.extend([Call("look_up", {"key": "long"}), Call("ask_user", {"question": "Which? B-1?"})])
    chat.say("Go")
    script.append(asking(order="A-1042", answer="B-2", question="B-1"))
    chat.say("B-2")
    assert [*sources(reviewer).values()][:3] == ["tool", "user", "nowhere"]


def test_it_reaches_behind_a_summary_and_not_into_it_or_another_branch(chat, reviewer, team):
    script.extend(["Noted.", "Noted."])
    chat.say("It is C-1"), chat.say("Or C-3")
    chat.fork(chat.messages()[1])
    with team.scope():
        Tip.of(Conversation.objects.get().branch).append(
            Message("summary", "C-1 and C-2"), covers=2
        )
    script.append(asking(early="C-1", summarised="C-2", abandoned="C-3"))
    chat.say("Go")
    assert [*sources(reviewer).values()][:3] == ["user", "nowhere", "nowhere"]


@pytest.mark.parametrize("is_asked_by_helper", [True, False])
def test_it_works_across_sub_agents_and_trusts_no_task_or_answer(
    is_asked_by_helper, chat, reviewer
):
    action = asking(said="D-1", order="A-1042", task="D-2", answer="D-3")
    script.extend([Call("helper", {"task": "See to D-2"}), Call("look_up", {"key": "1"})])
    script.extend([action] if is_asked_by_helper else ["It is D-3.", action])
    chat.say("It is D-1")
    assert [*sources(reviewer).values()][:4] == ["user", "tool", "nowhere", "nowhere"]
    assert "<mark>A-1042</mark>" in passage(reviewer, reviewer.pending()[0], "/details/order").text


def test_a_hooks_payload_is_not_its_owners_words(chat, user, reviewer, team):
    script.append(asking(sent="E-1", own="E-2"))
    deliver(user.post("hooks/", agent="teller", content="Book it to E-2"), {"invoice": "E-1"})
    team.work()
    assert [*sources(reviewer).values()][:2] == ["payload", "user"]


def test_an_edited_value_is_the_reviewers(chat, reviewer):
    script.append(asking(amount=70, order="F-1"))
    chat.say("70 for F-1")
    assert sources(reviewer)["amount"] == "user"
    reviewer.post(
        f"approvals/{reviewer.pending()[0]['id']}/edit/",
        arguments={"details": {"amount": 40, "order": "F-1"}},
    )
    assert [*sources(reviewer).values()][:2] == ["reviewer", "user"]


@pytest.mark.parametrize("is_in_a_file", [True, False])
def test_a_passage_keeps_masks(is_in_a_file, chat, reviewer):
    text = f"Pay {SPACED} {'and so on ' * 14}invoice G-1"
    files = [chat.upload("a.txt", text.encode())["id"]] if is_in_a_file else []
    script.append(Call("pay_secretly", {"iban": IBAN, "invoice": "G-1"}))
    chat.say("Go" if is_in_a_file else text, artifacts=files)
    assert sources(reviewer) == dict.fromkeys(
        ["/iban", "/invoice"], "file" if is_in_a_file else "user"
    )
    shown = [passage(reviewer, reviewer.pending()[0], name).text for name in ("/iban", "/invoice")]
    assert "<mark>[masked " in shown[0]
    assert not any(" 5295 7" in text for text in shown)


def test_a_passage_is_for_those_who_may_read_the_chat_while_it_lasts(chat, user, team, load):
    @tool(approval=lambda: Approval(queue="wires"))
    def wire(order: str) -> None: ...

    reviewer, admin, guest = team.reviewer_of("wires"), team.add("admin"), team.add("user")
    chat = user.chat(load(Agent("wiring", step=lambda turn: script.pop(0), tools=[wire])))
    script.extend(["Noted.", Call("wire", {"order": "H-1"})])
    chat.say("It is H-1")
    chat.share(guest, "take_part")
    chat.seen_by(guest).say("Go")
    (request,) = reviewer.pending()
    chat.share(guest, None)
    statuses = [
        passage(person, request, "/order").status_code for person in (reviewer, admin, guest)
    ]
    assert statuses == [200, 403, 403]
    assert [event["actor"] for event in admin.all("audit/?action=conversation.read")] == [
        reviewer.name
    ]
    user.request("DELETE", chat.path)
    assert "no longer there" in passage(reviewer, request, "/order").text


def test_a_file_that_cannot_be_read_is_said_to_be_unsearched(chat, reviewer):
    script.append(asking(iban=IBAN))
    chat.say("Pay", artifacts=[chat.upload("scan.pdf", b"%PDF-1.4 broken")["id"]])
    assert "1 file could not be searched" in reviewer.page(
        f"/approvals/{reviewer.pending()[0]['id']}/"
    )


def test_nothing_is_claimed_without_a_conversation_or_to_a_customer(chat, user, team):
    assert user.get(f"approvals/{user.file()['id']}/")["sources"] == []
    script.extend([Call("look_up", {"key": "1"}), asking(order="A-1042")])
    (customer := team.customer()).chat("teller").say("Go")
    assert "A-1042" not in json.dumps(
        shown := customer.get(f"approvals/{customer.pending()[0]['id']}/")
    )
    assert shown["sources"] == []
