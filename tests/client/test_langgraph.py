"""LangGraph running elsewhere, against a running server."""

import asyncio
import operator
import subprocess
import sys
import time
import uuid
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import add_messages
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from agentstate_client import ApiError, Client
from agentstate_client.langgraph import Checkpointer, Store
from tests.support.cluster import eventually

pytestmark = pytest.mark.slow

CHANNELS = {
    "plain": add_messages,
    "delta": DeltaChannel(
        lambda old, writes: add_messages(old, [m for w in writes for m in w]), snapshot_frequency=5
    ),
    "transcript": TranscriptChannel,
}


@pytest.fixture
def config():
    return {"configurable": {"thread_id": uuid.uuid4().hex}}


def build(channel="plain"):
    """With parallel nodes, a subgraph and an interrupt inside it."""

    class State(TypedDict):
        messages: Annotated[list, CHANNELS[channel]]
        log: Annotated[list, operator.add]

    def says(name):
        return lambda s: {
            "messages": [AIMessage(f"{name} after {len(s['messages'])}")],
            "log": [name],
        }

    inner = StateGraph(TypedDict("Inner", {"log": list}))
    inner.add_node("ask", lambda s: {"log": [interrupt("Go on?")]}).add_edge(START, "ask")
    graph = StateGraph(State).add_node("inner", inner.compile())
    for name in ("left", "right", "last"):
        graph.add_node(name, says(name))
    graph.add_edge(START, "left").add_edge(START, "right").add_edge(["left", "right"], "inner")
    return graph.add_edge("inner", "last")


def live_through(graph, config):
    """All that can be seen of it. `graph` compiles anew each time, as another process would."""
    for turn in range(3):
        graph().invoke({"messages": [HumanMessage(f"Turn {turn}")]}, config)
        graph().invoke(Command(resume=f"yes {turn}"), config)
    said = graph().get_state(config).values["messages"]
    graph().update_state(
        config,
        {"messages": [AIMessage("Edited", id=said[1].id), RemoveMessage(said[2].id)]},
        "last",
    )
    earlier = next(
        state for state in graph().get_state_history(config) if state.metadata["step"] == 3
    )
    graph().invoke({"messages": [HumanMessage("Another way")]}, earlier.config)
    return [
        (
            [m.content for m in state.values.get("messages", [])],
            state.values.get("log"),
            state.next,
            state.metadata["step"],
        )
        for state in graph().get_state_history(config)
    ]


def test_all_81_conformance_tests_pass(client):
    @checkpointer_test(name="agentstate")
    async def saver():
        yield Checkpointer(client)

    results = asyncio.run(validate(saver)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_graph_lives_the_same_life_as_with_langgraphs_own_saver(client, config, channel):
    builder, memory = build(channel), InMemorySaver()
    ours = live_through(lambda: builder.compile(checkpointer=Checkpointer(client)), config)
    assert ours == live_through(lambda: builder.compile(checkpointer=memory), config)

    (thread,) = [t for t in all_threads(client) if t["name"] == config["configurable"]["thread_id"]]
    shown = client.messages(thread["conversation"], branch=1)["results"]
    assert [m["content"] for m in shown[:4]] == [
        "Turn 0",
        "left after 1",
        "right after 1",
        "last after 3",
    ]
    assert "Another way" in [
        m["content"] for m in client.messages(thread["conversation"])["results"]
    ]

    graph = builder.compile(checkpointer=Checkpointer(client))
    before = graph.get_state(config).values
    graph.checkpointer.prune([thread["name"]])
    assert builder.compile(checkpointer=Checkpointer(client)).get_state(config).values == before


def all_threads(client):
    return client.request("GET", "threads/", limit=1000)["results"]


def test_each_message_is_stored_once_and_a_change_in_place_is_seen(cluster, client, config):
    marker = f"A message that is long enough to be worth storing once {uuid.uuid4().hex}"
    call = {"id": "c", "name": "weather", "args": {"city": "Bern"}}

    def first(state):
        return {"messages": [AIMessage(marker), AIMessage("", tool_calls=[call])]}

    def second(state):
        state["messages"][-1].tool_calls[0]["args"]["city"] = "Basel"
        return {"messages": [ToolMessage("Sunny", tool_call_id="c")]}

    graph = StateGraph(MessagesState).add_sequence([first, second]).add_edge(START, "first")
    asyncio.run(
        graph.compile(checkpointer=Checkpointer(client)).ainvoke(
            {"messages": [("user", "Hi")]}, config, durability="sync"
        )
    )
    said = graph.compile(checkpointer=Checkpointer(client)).get_state(config).values["messages"]
    assert (said[1].content, said[2].tool_calls[0]["args"]) == (marker, {"city": "Basel"})
    rows = cluster.sql(
        "SELECT convert_to(payload::text, 'UTF8') FROM conversations_checkpoint"
        " UNION ALL SELECT content FROM conversations_threadpart"
    )
    assert sum(marker.encode() in row for (row,) in rows) == 1
    (hit,) = client.request("GET", "conversations/", q=marker.split()[-1])["results"]
    assert client.messages(hit["id"])["results"][-1]["content"] == "Sunny"


def test_two_tenants_use_one_thread_id_and_a_wrong_key_is_refused(cluster, client, config):
    cluster.run("user", "add", "rival", "--org", "rivals")
    rival = Client(cluster.url, cluster.key("rival"))
    builder = (
        StateGraph(MessagesState).add_node("nothing", lambda state: {}).add_edge(START, "nothing")
    )
    for who, words in ((client, "ours"), (rival, "theirs")):
        said = builder.compile(checkpointer=Checkpointer(who)).invoke({"messages": [words]}, config)
        assert [message.content for message in said["messages"]] == [words]
    with pytest.raises(ApiError, match="401"):
        Checkpointer(Client(cluster.url, "wrong")).get_tuple(config)
    with pytest.raises(ApiError, match="413"):
        builder.compile(checkpointer=Checkpointer(client)).invoke(
            {"messages": ["x" * 2**24]}, config
        )


@pytest.mark.parametrize(
    "entry",
    [
        5,
        {},
        {"key": "k"},
        {"key": "k\0", "body": 0},
        {"key": "k", "body": 0, "parts": [{"content": "!"}]},
        {"key": "k", "body": 0, "uses": [1]},
        {
            "key": "k",
            "body": 0,
            "parts": [{"content": "", "message": {"role": "state", "content": "x"}}],
        },
    ],
)
def test_a_malformed_entry_is_refused(client, entry):
    with pytest.raises(ApiError, match="400: An entry is malformed"):
        client.extend_thread("malformed", "test", [entry])


def test_the_store_answers_as_langgraphs_own_does(client):
    def use(store):
        for number, colour in enumerate(["red", "green", "red"]):
            store.put(
                (root, "things", colour),
                f"k{number}",
                {"n": number, "is": {"colour": colour}, "odd": "a\0b"},
            )
        store.put((root, "things", "red"), "k0", {"n": 9, "is": {"colour": "red"}})
        store.put((root, "other"), "gone", {"n": 1})
        store.delete((root, "other"), "gone")
        filters = [None, {"is": {"colour": "red"}}, {"n": {"$gt": 0, "$lte": 2}}, {"n": {"$ne": 9}}]
        return [
            store.get((root, "things", "green"), "k1").value,
            store.get((root, "other"), "gone"),
            *(
                sorted(item.key for item in store.search((root, "things"), filter=f))
                for f in filters
            ),
            len(store.search((root,), limit=2, offset=2)),
            store.list_namespaces(prefix=(root, "things")),
            store.list_namespaces(prefix=(root, "*"), suffix=("red",), max_depth=2),
        ]

    root = uuid.uuid4().hex
    assert use(Store(client)) == use(InMemoryStore())


def test_the_store_searches_by_meaning_and_hides_what_has_expired(client):
    store, place = Store(client), (uuid.uuid4().hex,)
    store.put(place, "food", {"text": "I love pizza and pasta"})
    store.put(place, "job", {"text": "I work as a plumber"})
    store.put(place, "brief", {"text": "Soon gone"}, ttl=0.005)
    time.sleep(0.4)
    assert store.get(place, "brief") is None
    assert eventually(lambda: store.search(place, query="Italian cuisine")[0].key == "food", 120)


def test_one_command_copies_threads_out_of_a_postgres_saver(cluster, client, config):
    cluster.sql("CREATE DATABASE langgraph")
    url, builder = cluster.postgres.superuser_url("langgraph"), build()
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        theirs = builder.compile(checkpointer=saver)
        theirs.invoke({"messages": [HumanMessage("Before the move")]}, config)
        steps = len(list(theirs.get_state_history(config)))
    command = [sys.executable, "-m", "agentstate_client.langgraph.copying", url]
    environment = {"AGENTSTATE_URL": cluster.url, "AGENTSTATE_KEY": cluster.key("demo-user")}
    for _ in range(2):
        assert (
            b"of 1 threads"
            in subprocess.run(command, env=environment, capture_output=True, check=True).stdout
        )
    ours = builder.compile(checkpointer=Checkpointer(client))
    assert len(list(ours.get_state_history(config))) == steps
    assert ours.invoke(Command(resume="moved"), config)["log"] == ["left", "right", "moved", "last"]
