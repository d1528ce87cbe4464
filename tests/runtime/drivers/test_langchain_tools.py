"""A hosted graph's own LangChain tools are in the ledger."""

import itertools
import threading
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool as langchain_tool
from langchain_openai import ChatOpenAI
from langgraph.types import Command, interrupt

from agentstate import Agent, tool
from agentstate.runtime.control import verification
from tests.support.agents import refund
from tests.support.graphs import chain
from tests.support.provider import Says


class Crash(BaseException):
    pass


@pytest.fixture
def sent():
    return []


@pytest.fixture
def mail(sent):
    @langchain_tool
    def mail(to: str, runtime: ToolRuntime) -> str:
        """Send a mail."""
        sent.append(to)
        if trouble := {"crash": Crash, "error": ValueError, "timeout": TimeoutError}.get(to):
            raise trouble
        return f"Sent to {to} as {runtime.tool_call_id}."

    return mail


@pytest.fixture
def assistant(user, load, provider):
    def chat_with(*tools, calls, **options):
        provider.script += [Says(calls=[(f"c{n}", *call) for n, call in enumerate(calls)])]
        model = ChatOpenAI(model="recorded", use_responses_api=False, max_retries=0)
        return user.chat(load(Agent("hosted", graph=create_agent(model, tools=tools, **options))))

    return chat_with


def approve(reviewer):
    assert reviewer.decide(reviewer.pending()[0]).status_code == 200
    reviewer.team.work()


def test_a_finished_call_is_not_repeated_when_its_node_runs_again(
    user, load, reviewer, admin, sent
):
    @langchain_tool
    def mail(to: str) -> dict:
        """Send a mail."""
        return sent.append(to) or {"receipt": {7}}

    def node(state):
        receipt = mail.invoke({"to": "ida"})["receipt"]
        return {"messages": [("assistant", f"{receipt} {refund('1')}")]}

    (chat := user.chat(load(Agent("hosted", graph=chain(node), tools=[refund])))).say("Go")
    approve(reviewer)
    assert (chat.contents()[-1], sent) == ("{7} Paid 59 for 1.", ["ida"])
    (event,) = admin.all("audit/?action=tool.called&tool=mail")
    assert (event["content"]["arguments"], event["outcome"]) == ({"to": "ida"}, "succeeded")
    assert not verification.verify(user.team.organisation.pk, by=None).problem


@pytest.mark.parametrize("is_async", [False, True])
def test_a_models_calls_are_each_shown_once_and_answered_rightly(
    assistant, reviewer, provider, sent, is_async
):
    def mail(to: str, runtime: ToolRuntime) -> Command:
        """Send a mail."""
        sent.append(to)
        return Command(
            update={"messages": [ToolMessage("Sent.", tool_call_id=runtime.tool_call_id)]}
        )

    async def mail_later(to: str, runtime: ToolRuntime) -> Command:
        """Send a mail."""
        return mail(to, runtime)

    own = langchain_tool("mail")(mail_later if is_async else mail)
    chat = assistant(
        own, refund, calls=[*[("mail", {"to": "ida"})] * 2, ("refund", {"order": "1"})]
    )
    chat.say("Go")
    approve(reviewer)
    assert (sent, len(chat.results()), chat.contents()[-1]) == (["ida", "ida"], 3, "Done.")
    told = {
        message["tool_call_id"]: message["content"]
        for message in provider.requests[-1]["messages"][2:]
    }
    assert told == {"c0": "Sent.", "c1": "Sent.", "c2": "Paid 59 for 1."}


@pytest.mark.parametrize("trouble", ["crash", "timeout"])
def test_a_call_that_was_cut_off_waits_for_an_admin(
    assistant, mail, sent, team, admin, provider, travel, trouble
):
    run = (chat := assistant(mail, calls=[("mail", {"to": trouble})])).send("Go")
    with suppress(Crash):
        team.work()
    travel(seconds=10)
    team.work()
    assert chat.run(run)["status"] == "needs_attention"
    admin.post(f"calls/{chat.calls()[0]['id']}/settlement/", happened=True, result="It went.")
    team.work()
    assert (chat.run(run)["status"], sent) == ("completed", [trouble])
    assert provider.requests[-1]["messages"][-1]["content"] == "It went."


def test_a_retry_after_an_error_asks_first(assistant, mail, sent, user):
    run = assistant(mail, calls=[("mail", {"to": "error"})]).say("Go")
    user.post(f"runs/{run['id']}/retry/")
    user.team.work()
    assert (run["status"], sent) == ("failed", ["error"])
    assert "may have taken effect" in user.pending()[0]["reason"]
    approve(user)
    assert sent == ["error"] * 2


@pytest.mark.parametrize("asker", ["middleware", "rule", "both"])
def test_a_standing_approval_covers_a_call_once(assistant, mail, sent, admin, reviewer, asker):
    reviewed = [] if asker == "rule" else [HumanInTheLoopMiddleware({"mail": True})]
    chat = assistant(mail, calls=[("mail", {"to": "ana"})], middleware=reviewed)
    if asker != "middleware":
        admin.submit("/settings/rules/", tool="mail", level=1, reviewers=1, is_new="on")
    reviewer.post("standing-approvals/", tool="mail", when={"to": {"one_of": ["ana"]}}, per_day=5)
    assert (chat.say("Go")["status"], sent) == ("completed", ["ana"])
    assert [request["status"] for request in admin.all("approvals/")] == ["executed"]
    assert reviewer.all("standing-approvals/")[0]["used"] == 1


def test_an_approved_call_that_raises_is_not_recorded_as_executed(assistant, mail, reviewer, user):
    reviewed = [HumanInTheLoopMiddleware({"mail": True})]
    (chat := assistant(mail, calls=[("mail", {"to": "error"})], middleware=reviewed)).say("Go")
    approve(reviewer)
    (request,), (call,) = user.all("approvals/"), chat.calls()
    assert (request["status"], call["status"], call["approval"]) == (
        "failed",
        "failed",
        request["id"],
    )


@pytest.mark.parametrize(
    ("decision", "outcome"), [("approve", "succeeded"), ("reject", "rejected")]
)
def test_an_admins_rule_applies(assistant, mail, sent, admin, reviewer, decision, outcome):
    admin.submit("/settings/rules/", tool="mail", level=1, reviewers=1, is_new="on")
    run = (chat := assistant(mail, calls=[("mail", {"to": "ida"})])).say("Go")
    assert (run["status"], sent) == ("waiting", [])
    reviewer.decide(reviewer.pending()[0], decision)
    admin.team.work()
    assert (chat.results()[0][0], len(sent), chat.run(run)["status"]) == (
        outcome,
        decision == "approve",
        "completed",
    )


def test_a_branch_asks_before_it_repeats_one(assistant, mail, sent, provider, user):
    (chat := assistant(mail, calls=[("mail", {"to": "ida"})])).say("Go")
    provider.script.append(Says(calls=[("again", "mail", {"to": "ida"})]))
    chat.at(chat.messages()[0], "resend", content="Go on")
    assert ("has already done this" in user.pending()[0]["reason"], sent) == (True, ["ida"])


def test_a_tool_may_interrupt_and_may_call_other_tools(assistant, reviewer, sent, bank):
    @langchain_tool
    def notify(to: str) -> str:
        """Tell someone."""
        return sent.append(to) or "Told."

    @langchain_tool
    def settle(order: str) -> str:
        """Refund an order."""
        interrupt("Sure?")
        return f"{notify.invoke({'to': 'ida'})} {refund(order)}"

    chat = assistant(settle, refund, calls=[("settle", {"order": "1"})])
    chat.say("Go")
    approve(reviewer), approve(reviewer)
    assert (chat.results()[-1], chat.contents()[-1]) == (
        ("succeeded", "Told. Paid 59 for 1."),
        "Done.",
    )
    assert (sent, len(bank.payments)) == (["ida"], 1)


def test_tools_that_say_they_only_read_run_together(assistant):
    together = threading.Barrier(2)

    @langchain_tool
    def search(words: str) -> str:
        """Search."""
        together.wait(10)
        return words

    search.metadata = {"effect": "read"}
    (chat := assistant(search, calls=[("search", {"words": letter}) for letter in "ab"])).say("Go")
    assert sorted(chat.results()) == [("succeeded", "a"), ("succeeded", "b")]
    assert {call["effect"] for call in chat.calls()} == {"read"}


def test_arguments_that_it_refuses_go_back_to_the_model(assistant, mail, provider):
    (chat := assistant(mail, calls=[("mail", {})])).say("Go")
    assert (chat.calls(), chat.contents()[-1]) == ([], "Done.")
    assert "Field required" in provider.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_node_that_runs_again_with_other_arguments_asks_first(
    user, load, reviewer, sent, is_ours
):
    def mail(number: int) -> None:
        """Send a mail."""
        sent.append(number)

    ours, numbers = tool(mail), itertools.count()

    def node(state):
        ours(next(numbers)) if is_ours else langchain_tool(mail).invoke({"number": next(numbers)})
        return {"messages": [("assistant", refund("1"))]}

    user.chat(load(Agent("hosted", graph=chain(node), tools=[refund, *[ours] * is_ours]))).say("Go")
    approve(reviewer)
    assert ("A step that ran again" in user.pending()[0]["reason"], sent) == (True, [0])
