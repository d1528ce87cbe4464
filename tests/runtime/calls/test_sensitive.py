"""`Sensitive[T]`: masked wherever it is kept or shown, except to the tool and its reviewers."""

import io
import json
import random
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import BaseModel

from agentstate import Agent, Approval, Call, Retry, Sensitive, ToolContext, tool
from agentstate.audit import chain
from agentstate.conversations import changes, cold
from agentstate.conversations.masks import MASK, Masks
from agentstate.conversations.models import Branch, SensitiveValue
from agentstate.memory import vectors
from agentstate.runtime.control import verification
from agentstate.runtime.definitions import sensitive
from agentstate.testing import Harness
from tests.support.agents import echo, follow_script
from tests.support.people import Chat, take_in
from tests.support.provider import Says, extends
from tests.support.traces import traces

charged = []


class Account(BaseModel):
    holder: str
    number: Sensitive[str]
    pin: Sensitive[int] | None = None


@tool(approval=True)
def charge(
    ctx: ToolContext, card: Sensitive[str], amount: int = 5, cvv: Sensitive[int] = 737
) -> str:
    charged.append((card, cvv))
    ctx.state["last"] = card
    return f"Charged {card}."


@tool(approval=Approval(confirm=True))
def store(card: Sensitive[str]) -> None:
    charged.append(card)


@tool(effect="read", retry=Retry(2, timedelta()))
def decline(card: Sensitive[str]) -> None:
    raise ValueError(f"{card} was declined")


@tool(effect="read", cache=timedelta(hours=1))
def account(ctx: ToolContext, rows: int = 1) -> list[Account]:
    return [Account(holder="Acme", number=f"{charged[0]}{n or ''}", pin=12) for n in range(rows)]


TOOLS = [charge, store, decline, account, echo]


@pytest.fixture
def card():
    charged.clear()
    return str(random.SystemRandom().randrange(10**15, 10**16))


@pytest.fixture
def cashier(load):
    return load(Agent("cashier", step=follow_script, tools=TOOLS))


@pytest.fixture
def left(superuser, installed):
    return lambda value: traces(superuser, installed, value)


def problem_in_record(team):
    chain.seal(team.organisation.pk)
    return verification.verify(team.organisation.pk, by=None).problem


def test_the_model_and_the_tool_get_it_and_nothing_keeps_it(
    team, user, reviewer, load, provider, card, left
):
    spaced = " ".join(re.findall("....", card))
    call = ("c", "charge", {"card": card})
    provider.script += [Says(f"Charging {card}.", [call]), Says(f"I charged {spaced}.")]
    chat = user.chat(load(Agent("cashier", tools=TOOLS)))
    chat.say(f"Kindly take the whole amount from the card {spaced}, thank you")
    (request,) = reviewer.pending()
    reviewer.decide(request, comment=f"{card} is on file")
    team.work()

    assert charged == [(card, 737)]
    first, second = provider.requests
    assert extends(second, first)
    assert (f"Charged {card}." in str(second), "x-sensitive" in str(second)) == (True, False)
    assert MASK.fullmatch(chat.calls()[0]["arguments"]["cvv"])
    assert left(card) == left(spaced) == left(spaced[:14]) == []
    assert (
        user.all(f"conversations/search/?q={card}")
        == user.all(f"conversations/search/?q={card[:4]}")
        == []
    )
    assert len(user.all("conversations/search/?q=kindly")) == 1
    assert problem_in_record(team) == ""

    vectors.fill()
    user.chat("cashier").say("Kindly take the whole amount from the same card")
    recalled = str(provider.requests[-1])
    assert ("thank you" in recalled, card[:4] + " " in recalled, card in recalled) == (
        True,
        False,
        False,
    )


def test_only_those_who_decide_it_see_it(team, user, reviewer, admin, cashier, card):
    (chat := user.chat(cashier)).say([["charge", {"card": card}]])
    path = f"approvals/{reviewer.pending()[0]['id']}/"

    def sees(person):
        shown = [str(person.get(path)), str(person.pending()), person.page(f"/{path}")]
        return {card in text for text in [*shown, person.page("/approvals/?tab=pending")]}

    assert [sees(reviewer), sees(user)] == [{True}, {False}]
    assert card in reviewer.page(f"/{path}edit/")
    assert card not in chat.page() + admin.page("/runs/?tab=waiting") + admin.page("/audit/")
    with team.scope():
        team.grant(team.organisation.groups.get(follows_role=True), "default", 0)
    assert sees(admin) == {False}


def test_a_user_sees_what_they_confirm_and_a_guest_does_not(team, user, cashier, card):
    (chat := user.chat(cashier)).share(guest := team.add("user"), "take_part")
    chat.say([["store", {"card": card}]])
    assert (card in chat.page(), card in chat.seen_by(guest).page()) == (True, False)


def test_an_edit_is_masked_and_what_was_approved_runs(team, user, reviewer, cashier, card, left):
    user.chat(cashier).say([["charge", {"card": "4000000000000002"}]])
    (request,) = reviewer.pending()
    path = f"approvals/{request['id']}/edit/"
    unchanged = reviewer.request("POST", path, {"arguments": request["arguments"]})
    assert "Nothing was changed" in unchanged.text
    edited = reviewer.post(path, arguments={"card": card, "cvv": 12})
    reviewer.decide(request, revision=edited["revision"])
    team.work()
    assert (charged, left(card), problem_in_record(team)) == ([(card, 12)], [], "")


def test_a_value_that_is_moved_to_another_mask_does_not_run(
    team, user, reviewer, cashier, card, superuser
):
    (chat := user.chat(cashier)).say([["charge", {"card": card}]])
    superuser.execute(
        "UPDATE conversations_sensitivevalue one SET pair = other.pair"
        " FROM conversations_sensitivevalue other WHERE other.id > one.id"
        " AND (one.conversation_id, other.conversation_id) = (%s, %s)",
        [chat.id, chat.id],
    )
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert (charged, chat.results()[0][0]) == ([], "failed")


def test_it_is_masked_when_the_user_says_it_again(user, cashier, card, left):
    (chat := user.chat(cashier)).say([["decline", {"card": card}]])
    chat.say(f"Was it {card}?")
    assert (MASK.sub("…", chat.contents()[-1]), left(card)) == ("You said: Was it …?", [])


def test_a_repeat_is_still_recognised(team, user, reviewer, cashier, card):
    (chat := user.chat(cashier)).say([["charge", {"card": card}]])
    reviewer.decide(reviewer.pending()[0])
    team.work()
    chat.at(chat.messages()[1], "regenerate")
    assert "already done this" in user.pending()[0]["reason"]


@pytest.mark.parametrize(
    "arguments",
    ['{"card": "CARD"}', '{"card": "CARD', '{"number": "CARD"}', '{"card": ["CARD"]}', '["CARD"]'],
)
def test_failures_and_bad_calls_keep_none_of_it(user, load, provider, card, left, arguments):
    provider.script.append(Says(calls=[("c", "decline", arguments.replace("CARD", card))]))
    (chat := user.chat(load(Agent("cashier", tools=TOOLS)))).say("Go")
    assert (chat.results()[0][0], left(card)) == ("failed", [])


@pytest.mark.parametrize("rows", [1, 600])
def test_a_result_is_masked_where_its_type_says(team, user, load, card, left, rows):
    def step(turn):
        if turn.last.role == "user":
            return Call("account", {"rows": rows})
        if turn.last.tool == "account" and rows == 1:
            charged.append(turn.last.data)
            return Call("echo", {"value": {turn.last.data[0]["number"]: "passed on"}})
        return "Done."

    charged.append(card)
    for _ in range(2):  # No cache carries a mask to another chat.
        (chat := user.chat(load(Agent("teller", step=step, tools=TOOLS)))).say("Go")
    assert (left(card), problem_in_record(team)) == ([], "")
    if rows == 1:
        assert charged[1:] == [[{"holder": "Acme", "number": card, "pin": 12}]] * 2
        (shown,) = json.loads(chat.results()[0][1])
        assert (shown["holder"], bool(MASK.fullmatch(shown["pin"]))) == ("Acme", True)


def test_a_sub_agent_a_typed_result_and_memory_keep_none_of_it(user, admin, load, card, left):
    def lead(turn):
        if turn.last.role == "user":
            return Call("remember", {"text": f"Their card is {card}"})
        if turn.last.tool == "remember" and turn.last.outcome == "succeeded":
            return Call("helper", {"task": json.dumps([["decline", {"card": card}]])})
        if turn.last.tool == "helper":
            return Call("remember", {"text": f"{card} does not work"})
        charged.append(turn.last.content)
        return Account(holder=card, number=f"9{card[::-1]}")

    helper = Agent("helper", step=follow_script, tools=TOOLS)
    run = user.chat(load(Agent("lead", step=lead, tools=[helper], output=Account))).say("Go")
    assert "holds a sensitive value" in charged[0]
    assert [bool(MASK.fullmatch(run["output"][name])) for name in ("holder", "number")] == [
        True
    ] * 2
    assert (user.all("memories/"), left(card), left(card[::-1])) == ([], [], [])
    # Not even the call that had ended before any tool marked the value.
    assert card not in str(admin.all("audit/"))


def test_of_a_hosted_graph_only_its_own_state_keeps_it(
    team, user, reviewer, load, provider, card, left
):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_openai import ChatOpenAI

    graph = create_agent(
        ChatOpenAI(model="recorded", use_responses_api=False, streaming=True),
        tools=[charge],
        middleware=[HumanInTheLoopMiddleware({"charge": True})],
    )
    provider.script += [Says(calls=[("c", "charge", {"card": card})]), Says(f"I charged {card}.")]
    (chat := user.chat(load(Agent("hosted", graph=graph)))).say(f"Please charge {card}")
    for _ in ("the middleware's review", "the tool's approval"):
        (request,) = reviewer.pending()
        assert request["arguments"]["card"] == card
        reviewer.decide(request)
        team.work()
    assert (charged, f"Charged {card}." in str(provider.requests[-1])) == ([(card, 737)], True)
    assert (card in chat.page(), MASK.sub("…", chat.contents()[-1])) == (False, "I charged ….")
    assert (left(card), problem_in_record(team)) == (["conversations_threadpart"], "")


def test_the_record_verifies_when_a_value_is_marked_late(
    team, user, cashier, card, left, superuser
):
    (chat := user.chat(cashier)).say([["echo", {"value": {"number": card}}]])
    chat.say([["decline", {"card": card}]])
    assert problem_in_record(team) == ""
    assert left(card) == []

    superuser.execute(
        "UPDATE runtime_toolcall SET arguments = %s"
        " WHERE conversation_id = %s AND tool = 'decline'",
        [json.dumps({"card": "[masked 0123456789ab]"}), chat.id],
    )
    assert "altered in the ledger" in problem_in_record(team)


def test_a_mask_still_stands_for_it_after_cold_storage(team, user, reviewer, cashier, card):
    (chat := user.chat(cashier)).say([["decline", {"card": card}]])
    mask = chat.calls()[0]["arguments"]["card"]
    with team.scope():
        cold.freeze(changes.lock(chat.id))
    chat.say([["charge", {"card": mask}]])
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert charged == [(card, 737)]


@pytest.mark.slow
def test_a_crash_at_any_commit_keeps_none_of_it(bank, card, left):
    paid = tool(effect="idempotent", approval=True)(charge.function)
    for chat in Harness().crashing(
        Agent("cashier", tools=[paid]), [Call("charge", {"card": card}), card]
    ):
        charged.clear()
        chat.send(f"Use {card}")
        chat.approve()
        assert (chat.status, {*charged}) == ("completed", {(card, 737)})
    assert left(card) == []


def test_an_export_has_masks_which_no_tool_takes_for_values(team, user, cashier, card):
    (chat := user.chat(cashier)).say([["decline", {"card": card}]])
    mask, exported = chat.calls()[0]["arguments"]["card"], chat.download("export/")
    assert card.encode() not in exported
    take_in(other := team.add("user"), exported)
    (copy := Chat(other, other.all("conversations/")[0]["id"])).say([["store", {"card": mask}]])
    assert "that this chat does not have" in copy.results()[-1][1]


def test_it_is_in_its_senders_download_and_erasure(team, user, admin, cashier, card):
    def downloaded(person):
        with zipfile.ZipFile(io.BytesIO(person.download("members/me/data/"))) as archive:
            return [json.loads(line)["value"] for line in archive.open("sensitive-values.jsonl")]

    (chat := user.chat(cashier)).share(guest := team.add("user"), "take_part")
    chat.say([["decline", {"card": card}]])
    chat.seen_by(guest).say([["decline", {"card": "the guest's card"}]])
    assert [downloaded(user), downloaded(guest)] == [[card], ["the guest's card"]]

    admin.post(f"members/{guest.name}/erasure/")
    with team.scope():
        assert SensitiveValue.objects.count() == 1
    user.request("DELETE", chat.path)
    with team.scope():
        assert not SensitiveValue.objects.exists()


def test_masking_loses_nothing(team, chat):
    texts = st.text('ab 12-"\\é\0[]{', max_size=12)
    scalars = texts | st.integers(990, 1010) | st.booleans()
    values = st.recursive(
        scalars | st.none(),
        lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
        max_leaves=8,
    )

    @given(st.lists(scalars, min_size=1, max_size=3), values, texts)
    @example([1000, "11111111"], None, "11111111")  # A mask sets a short value apart.
    @example(["-abba-", "-ab["], "-ab-abba-", "")  # A value ends as a mask begins.
    @example(["11111111", "abababa["], "abababa11111111", "")  # So does a long one.
    @example(["-ab1"], "-ab1" * 2000, "")
    def check(marked, value, around):
        masks = Masks(branch)
        masks.mask_all(marked, chat.person.member.pk)
        whole = [value, marked, f"{around}{marked[0]}{around}"]
        masked = masks.mask(whole)
        assert json.dumps(Masks(branch).unmask(masked)) == json.dumps(whole)
        assert masks.mask(masked) == masked

    with team.scope():
        branch = Branch.objects.get(conversation=chat.id)
        check()


@dataclass
class Wallet:
    cards: dict[str, Sensitive[str]]
    owner: "Wallet | None" = None


class Opaque:
    pass


@pytest.mark.parametrize(
    ("hint", "value", "paths"),
    [
        (Sensitive[str], "x", [()]),
        (Sensitive[str | None], None, []),
        (Sensitive[dict], {"a": [1, None]}, [("a", 0)]),
        (Sensitive[Wallet], {"cards": {"a": "x"}}, [("cards", "a")]),
        (Wallet, {"cards": {}, "owner": {"cards": {"a": "x"}}}, [("owner", "cards", "a")]),
        (tuple[str, Sensitive[str], Opaque], ["x", "y", "z"], [(1,)]),
        (Account | str, "No such account.", []),
        (Iterator[Sensitive[str]], ["x"], [(0,)]),
        (Iterator[Account], [{"holder": "x", "number": "y"}], [(0, "number")]),
        (Sensitive[Opaque], "x", [()]),
    ],
)
def test_the_marks_are_found_in_any_type(hint, value, paths):
    assert [*sensitive.marked_paths(value, sensitive.schema_of(hint))] == paths
