"""A durable step in each peer. Each takes a URL and texts, and gives the time at which each step
began and a function that loads the history."""

import asyncio
import json
import time
import uuid
from functools import cache
from typing import Annotated, TypedDict

import psycopg
from agents.extensions.memory import SQLAlchemySession
from dbos import DBOS
from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.message import add_messages


def bare_insert(url, texts):
    database, stamps = psycopg.connect(url, autocommit=True), []
    database.execute("CREATE TABLE IF NOT EXISTS m (t int, n int, body json, PRIMARY KEY (t, n))")
    (thread,) = database.execute("SELECT coalesce(max(t), 0) + 1 FROM m").fetchone()
    for number, text in enumerate(texts):
        stamps.append(time.perf_counter())
        row = [thread, number, json.dumps({"content": text})]
        database.execute("INSERT INTO m VALUES (%s, %s, %s)", row)
    query = "SELECT body FROM m WHERE t = %s ORDER BY n"
    return stamps, lambda: database.execute(query, [thread]).fetchall()


def reciting(texts, stamps, channel=add_messages):
    """A graph of one node that says the next text until there is none."""

    class State(TypedDict):
        messages: Annotated[list, channel]

    def step(state):
        stamps.append(time.perf_counter())
        return {"messages": [AIMessage(texts[len(stamps) - 1])]}

    graph = StateGraph(State).add_node("step", step).add_edge(START, "step")
    return graph.add_conditional_edges(
        "step", lambda _: END if len(stamps) == len(texts) else "step"
    )


def through_saver(saver, texts, channel=add_messages):
    graph = reciting(texts, stamps := [], channel).compile(checkpointer=saver)
    config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": len(texts) + 10}
    graph.invoke({"messages": []}, config, durability="sync")
    return stamps, lambda: graph.get_state(config).values["messages"]


@cache
def postgres_saver(url):
    rows = psycopg.rows.dict_row
    saver = PostgresSaver(
        psycopg.connect(url, autocommit=True, prepare_threshold=0, row_factory=rows)
    )
    saver.setup()
    return saver


def langgraph(url, texts):
    return through_saver(postgres_saver(url), texts)


def langgraph_delta(url, texts):
    channel = DeltaChannel(lambda old, writes: old + [row for write in writes for row in write])
    return through_saver(postgres_saver(url), texts, channel)


_current = {}


@DBOS.step()
def _dbos_step(number):
    _current["stamps"].append(time.perf_counter())
    return {"content": _current["texts"][number]}


@DBOS.workflow()
def _dbos_workflow():
    for number in range(len(_current["texts"])):
        _dbos_step(number)


@cache
def _launch_dbos(url):
    DBOS(config={"name": "peer", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()


def dbos(url, texts):
    _launch_dbos(url)
    _current.update(texts=texts, stamps=(stamps := []))
    (handle := DBOS.start_workflow(_dbos_workflow)).get_result()
    return stamps, lambda: DBOS.list_workflow_steps(handle.workflow_id)


_run = asyncio.new_event_loop().run_until_complete


def agents_sdk(url, texts):
    address, stamps = url.replace("postgresql:", "postgresql+psycopg:"), []
    session = SQLAlchemySession.from_url(uuid.uuid4().hex, url=address, create_tables=True)
    _run(session.get_items())
    for text in texts:
        stamps.append(time.perf_counter())
        _run(session.add_items([{"role": "assistant", "content": text}]))
    return stamps, lambda: _run(session.get_items())


def close():
    DBOS.destroy()
