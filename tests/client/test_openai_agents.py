"""The OpenAI Agents SDK against a running server."""

import asyncio
import os
import subprocess
import sys
import uuid

import pytest
from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from openai import AsyncOpenAI

from agentstate_client.openai_agents import Session
from tests.support.provider import Says

pytestmark = pytest.mark.slow

ITEMS = [
    {
        "role": "user",
        "content": [
            {"type": "input_text", "text": "a\0b \ud83d"},
            {"type": "input_image", "image_url": "data:,"},
        ],
    },
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"},
    {"type": "function_call", "call_id": "c", "name": "weather", "arguments": '{"city": "Bern"}'},
    {
        "type": "function_call_output",
        "call_id": "c",
        "output": "Sunny, with a light breeze from the west",
    },
    {"type": "computer_call", "action": {"x": 1.0, "y": 2}, "zeta": None, "alpha": []},
    {
        "role": "assistant",
        "content": [{"type": "output_text", "text": "It is sunny.", "annotations": []}],
    },
    {
        "role": "assistant",
        "content": [{"type": "output_text", "text": "It is sunny.", "annotations": []}],
    },
]
PROGRAM = """
import asyncio, sys
import agents
from agentstate_client import Client, Pending
from agentstate_client.openai_agents import Session

agents.set_tracing_disabled(True)
agents.set_default_openai_api("chat_completions")

@agents.function_tool(needs_approval=True)
def cancel(order: str) -> str:
    print("cancelled", order)
    return "Cancelled."

async def main(name, *words):
    agent, session = agents.Agent("shop", tools=[cancel], model="recorded"), Session(name, Client())
    if words:
        return len(await session.submit(await agents.Runner.run(agent, words[0], session=session)))
    try:
        result = await session.resume(agent)
    except Pending:
        return "pending"
    return result and result.final_output

print(asyncio.run(main(*sys.argv[1:])))
"""


def test_a_session_keeps_every_item_exactly(client):
    async def use():
        name = uuid.uuid4().hex
        await Session(name, client).add_items(ITEMS)
        session = Session(name, client)
        assert repr(await session.get_items()) == repr(ITEMS)
        assert (await session.get_items(limit=2), await session.get_items(limit=0)) == (
            ITEMS[-2:],
            [],
        )
        assert (await session.pop_item(), await session.get_items()) == (ITEMS[-1], ITEMS[:-1])
        (chat,) = client.request("GET", "conversations/", q="breeze")["results"]
        assert (
            client.messages(chat["id"])["results"][1]["tool_calls"][0]["function"]["name"]
            == "weather"
        )
        await session.clear_session()
        assert (await session.get_items(), await session.pop_item()) == ([], None)

    asyncio.run(use())


def test_a_paused_run_goes_to_the_inbox_and_resumes_once_in_another_process(cluster, provider):
    name, reviewer = uuid.uuid4().hex, cluster.api("demo-reviewer")
    environment = os.environ | {
        "AGENTSTATE_URL": cluster.url,
        "AGENTSTATE_KEY": cluster.key("demo-user"),
    }

    def start(*words):
        command = [sys.executable, "-c", PROGRAM, name, *words]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    provider.script += [
        Says(calls=[(n, "cancel", {"order": n}) for n in "12"]),
        Says("One is cancelled."),
    ]
    assert start("Cancel both").communicate()[0] == "2\n"
    first, second = reviewer.all("approvals/", status="pending", tool="cancel")
    assert first["conversation"]
    reviewer.write(f"approvals/{first['id']}/decision/", decision="approve")
    with pytest.raises(Exception, match="cancel waits for a decision"):
        asyncio.run(Session(name, cluster.client("demo-user")).resume(None))
    reviewer.write(
        f"approvals/{second['id']}/decision/", decision="reject", comment="It has shipped"
    )
    said = "".join(process.communicate()[0] for process in [start(), start()])
    assert (
        said.count("cancelled 1"),
        said.count("cancelled 2"),
        said.count("One is cancelled."),
    ) == (1, 0, 1)
    assert "It has shipped" in str(provider.requests[-1]["messages"])
    assert reviewer.read(f"approvals/{first['id']}/")["status"] == "executed"


@pytest.mark.parametrize(
    ("error", "statuses"),
    [
        (None, ("succeeded", "executed")),
        (ValueError, ("failed", "failed")),
        (TimeoutError, ("unknown", "approved")),
    ],
)
def test_an_approved_call_is_in_the_ledger_with_what_came_of_it(
    cluster, client, provider, error, statuses
):
    order, reviewer = uuid.uuid4().hex, cluster.api("demo-reviewer")

    @function_tool(needs_approval=True)
    def ship(order: str) -> str:
        if error:
            raise error
        return "Shipped."

    async def live():
        agent = Agent(
            "shop", tools=[ship], model=OpenAIChatCompletionsModel("recorded", AsyncOpenAI())
        )
        session, config = Session(order, client), RunConfig(tracing_disabled=True)
        (request,) = await session.submit(
            await Runner.run(agent, "Go", session=session, run_config=config)
        )
        reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
        assert (await session.resume(agent, run_config=config)).final_output == "Done."
        return request

    provider.script.append(Says(calls=[("c", "ship", {"order": order})]))
    request = asyncio.run(live())
    (call,) = (
        call
        for call in cluster.api("demo-user").all("calls/", tool="ship")
        if call["approval"] == request["id"]
    )
    assert (call["status"], reviewer.read(f"approvals/{request['id']}/")["status"]) == statuses
    assert call["arguments"] == {"order": order}
    if error is TimeoutError:
        cluster.api("demo-admin").write(f"calls/{call['id']}/settlement/", happened=True)
