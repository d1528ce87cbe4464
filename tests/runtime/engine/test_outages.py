"""A worker that outlives its connection to the database has not crashed."""

import asyncio
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import pytest
from django.db import OperationalError, connection
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph

from agentstate import Agent, tool
from agentstate.core import database
from agentstate.runtime.engine import handover, leases, readiness
from tests.support.agents import pay_reconciled


@contextmanager
def cut_at(moment):
    """Ends the connection just before or after a commit. Yields a list that says whether it did."""
    moments, cuts = count(), []

    def cut(**kwargs):
        if next(moments) == moment:
            cuts.append(moment)
            try:
                connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
            finally:
                database.release_connection()  # After a commit, no scope gives it back to the pool.

    leases.committing.connect(cut)
    try:
        yield cuts
    finally:
        leases.committing.disconnect(cut)


def graph_of(*nodes):
    builder = StateGraph(MessagesState)
    for node in nodes:
        builder.add_node(node).add_edge(START, node.__name__)
    return builder.compile()


def test_a_run_goes_on_at_once_wherever_its_connection_is_cut(user, bank):
    for moment in count():
        with cut_at(moment) as cuts:
            run = user.chat().say([["pay_by_key", {"order": str(moment)}]])
        assert run["status"] == "completed"
        if not cuts:
            break
    assert moment >= 6
    assert [order for order, _ in bank.payments] == [str(number) for number in range(moment + 1)]


def test_an_error_that_keeps_coming_ends_with_the_run_set_aside(team, user, load, travel):
    tries = []

    def step(turn):
        tries.append(turn)
        raise OperationalError("Its own database is gone.")

    run = (chat := user.chat(load(Agent("stuck", step=step)))).say("Go")
    assert (run["status"], len(tries)) == ("running", handover.MAX_AFTER_OUTAGES + 1)
    for _ in range(2 * readiness.MAX_CRASHES):
        travel(seconds=31)
        team.work()
    assert chat.run(run)["status"] == "needs_attention"


def test_a_node_that_catches_every_error_is_not_told_that_its_tool_failed(user, load, bank):
    def pay(state):
        said = "It failed."
        with suppress(Exception):
            said = pay_reconciled(order=state["messages"][-1].content)
        return {"messages": [AIMessage(said)]}

    agent = load(Agent("forgiving", graph=graph_of(pay), tools=[pay_reconciled]))
    outcomes = set()
    for moment in count():
        with cut_at(moment) as cuts:
            run = (chat := user.chat(agent)).say(str(moment))
        ((outcome, _),) = chat.results()
        assert run["status"] == "completed"
        assert (chat.contents()[-1] == "It failed.") == (outcome == "failed")
        assert bank.payments.count((str(moment), "59")) == (outcome == "succeeded")
        outcomes.add(outcome)
        if not cuts:
            break
    assert "succeeded" in outcomes


@pytest.mark.parametrize("error", [OperationalError, ValueError])
def test_a_call_ends_before_its_graph_lets_go_of_the_run(user, load, error):
    has_begun, errors = threading.Event(), [error]

    @tool
    def slow() -> str:
        has_begun.set()
        time.sleep(0.3)
        return "Done."

    async def call(state):
        await asyncio.to_thread(slow)

    async def fail(state):
        await asyncio.to_thread(has_begun.wait, 5)
        if errors:
            raise errors.pop()

    chat = user.chat(load(Agent("hasty", graph=graph_of(call, fail), tools=[slow])))
    chat.say("Go")
    assert chat.results() == [("succeeded", "Done.")]
