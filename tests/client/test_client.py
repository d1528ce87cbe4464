"""The client package against a running server."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pydantic_ai
import pytest
from pydantic_ai.models.test import TestModel as ScriptedModel

from agentstate_client import (
    AlreadyDone,
    Approval,
    AsyncClient,
    CallFailed,
    Client,
    OutcomeUnknown,
    Pending,
    idempotency_key,
)
from tests.support import gateways
from tests.support.bank import Bank
from tests.support.cluster import eventually


@pytest.fixture
def order():
    return uuid.uuid4().hex


@pytest.fixture
def flaky_url(cluster):
    """A relay that cuts each of its first connections once the server has begun to answer."""

    def relay(source, target, limit):
        with suppress(OSError), source, target:
            while (data := source.recv(65536)) and limit > 0:
                target.sendall(data[:limit])
                limit -= len(data)
                if limit <= 0:
                    target.shutdown(socket.SHUT_RDWR)

    def serve():
        with suppress(OSError):
            for limit in [1, *[1200] * 100]:
                near, _ = listener.accept()
                far = socket.create_connection(("127.0.0.1", cluster.port))
                threading.Thread(
                    target=relay, args=[near.dup(), far.dup(), 10**9], daemon=True
                ).start()
                threading.Thread(target=relay, args=[far, near, limit], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_a_lost_answer_sends_once_and_a_dropped_stream_resumes(cluster, client, flaky_url):
    flaky, conversation = Client(flaky_url, cluster.key("demo-user")), client.start("counter")["id"]
    run = flaky.send(conversation, "12")["run"]
    events = list(flaky.events(run["id"]))
    assert [e["content"] for e in events if e["type"] == "message"] == [
        "12",
        *map(str, range(1, 13)),
    ]
    assert (events[-1]["status"], len(client.messages(conversation)["results"])) == (
        "completed",
        13,
    )


def test_the_async_client_chats_and_sees_drafts(cluster):
    async def chat():
        async with AsyncClient(cluster.url, cluster.key("demo-user")) as client:
            run = (await client.send((await client.start("support"))["id"], "Hello"))["run"]
            return [event async for event in client.events(run["id"])]

    events = asyncio.run(chat())
    drafts = [event["text"] for event in events if event["type"] == "draft"]
    assert drafts
    assert all(events[-2]["content"].startswith(draft) for draft in drafts)


def test_a_stream_ends_when_its_run_needs_attention(cluster, client, order):
    Bank(cluster.folder).arm(order, "timeout")
    paying = json.dumps([["pay", {"order": order}]])
    run = client.send(client.start("scripted")["id"], paying)["run"]
    assert list(client.events(run["id"]))[-1]["status"] == "needs_attention"
    client.request("POST", f"runs/{run['id']}/stop/")


def test_a_function_waits_for_approval_and_runs_once_however_often_it_is_called(
    cluster, client, order
):
    paid, reviewer = [], cluster.api("demo-reviewer")

    @client.tool(
        approval=lambda amount: Approval() if amount > 100 else None,
        key=lambda order, amount: f"{order} {amount}",
        wait=timedelta(seconds=20),
    )
    def refund(order: str, amount: int) -> dict:
        paid.append((amount, idempotency_key()))
        return {"paid": amount}

    assert [refund(order, 5), refund(order, amount=5)] == [{"paid": 5}] * 2
    with ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(refund, order, 500) for _ in range(3)]
        (request,) = eventually(
            lambda: reviewer.all("approvals/", status="pending", tool="refund", agent="program")
        )
        reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
    assert ([call.result() for call in calls], [amount for amount, _ in paid]) == (
        [{"paid": 500}] * 3,
        [5, 500],
    )
    assert reviewer.read(f"approvals/{request['id']}/")["status"] == "executed"
    (event, _) = cluster.api("demo-admin").all("audit/", action="tool.called", text=order)
    assert (event["call_id"], event["content"]["decisions"][0]["by"]) == (
        paid[1][1],
        "demo-reviewer",
    )


def test_a_rejected_function_never_runs(cluster, client, order):
    @client.tool(approval=True, key=lambda order: order)
    async def close(order: str, why: str = "") -> None:
        pytest.fail("It ran.")

    with pytest.raises(Pending) as waiting:
        asyncio.run(close(order))
    path = f"approvals/{waiting.value.call['approval']}/decision/"
    cluster.api("demo-reviewer").write(path, decision="reject", comment="Keep it")
    with pytest.raises(CallFailed, match="Reason: Keep it"):
        asyncio.run(close(order))
    with pytest.raises(Pending) as again:  # It has been told, so it may ask anew.
        asyncio.run(close(order))
    assert again.value.call["approval"] != waiting.value.call["approval"]
    with pytest.raises(Exception, match="409"):
        asyncio.run(close(order, "other arguments under the same key"))


def test_a_failure_may_be_tried_again_and_a_timeout_may_not(client, order):
    errors = [ValueError("Declined"), TimeoutError()]

    @client.tool()
    def pay(order: str) -> None:
        raise errors.pop(0)

    for expected in (ValueError, TimeoutError, OutcomeUnknown):
        with pytest.raises(expected):
            pay(order)


@pytest.mark.parametrize("library", [gateways.with_requests, gateways.with_grpc])
def test_a_gateways_error_is_not_tried_again(client, order, library):
    paid = []

    @client.tool()
    def pay(order: str) -> None:
        paid.append(order)
        library("UNAVAILABLE" if library is gateways.with_grpc else f"{url}/504")

    with gateways.gateway() as url:
        with pytest.raises(Exception, match=r"504|UNAVAILABLE"):
            pay(order)
        with pytest.raises(OutcomeUnknown):
            pay(order)
    assert paid == [order]


def test_a_generator_is_recorded_only_once_it_has_run(client, order):
    shipped = []

    @client.tool()
    def ship(order: str):
        yield "packing"
        shipped.append(order)

    assert (ship(order), shipped) == (["packing"], [order])

    @client.tool()
    def forgetful(order: str):
        return asyncio.sleep(0)

    with pytest.raises(TypeError, match="has to await"):
        forgetful(order)

    async def stream():
        yield 1

    with pytest.raises(TypeError, match="async generator"):
        client.tool()(stream)


PROGRAM = """
import os, sys
from agentstate_client import Client
assert "django" not in sys.modules

@Client().tool()
def pay(order):
    print("paid", flush=True)
    os.kill(os.getpid(), 9)

print(pay(sys.argv[1]))
"""


def test_a_program_that_is_killed_after_its_effect_does_not_repeat_it(cluster, order):
    def program():
        environment = os.environ | {
            "AGENTSTATE_URL": cluster.url,
            "AGENTSTATE_KEY": cluster.key("demo-user"),
        }
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM, order], env=environment, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    admin = cluster.api("demo-admin")
    assert program() == "paid\n"
    assert "Pending: pay is running" in program()
    cluster.sql(
        "UPDATE runtime_run SET due_at = now() WHERE declaration IS NOT NULL AND status = 'running'"
    )
    (call,) = eventually(
        lambda: [c for c in admin.all("calls/", status="unknown") if order in str(c)]
    )
    assert "OutcomeUnknown" in program()
    admin.write(f"calls/{call['id']}/settlement/", happened=True, result="Receipt 7")
    assert "AlreadyDone: pay was done" in program()


def test_a_repeat_with_no_key_says_that_it_was_done_and_when(client, order):
    paid = []

    class Landlord:
        @client.tool(wait=0)
        def pay_rent(self, flat: str) -> dict:
            return paid.append(flat) or {"receipt": 7}

    (first := Landlord()).pay_rent(order)
    with pytest.raises(AlreadyDone) as repeat:
        Landlord().pay_rent(order)
    assert (first and repeat.value.result, paid) == ({"receipt": 7}, [order])
    assert abs(datetime.now(UTC) - repeat.value.at) < timedelta(minutes=1)


def test_a_tool_takes_pydantic_ais_context(client, order):
    @dataclass
    class Deps:
        user: str
        lock: object

    agent = pydantic_ai.Agent(ScriptedModel(), deps_type=Deps)

    @agent.tool
    @client.tool()
    def greet(ctx: pydantic_ai.RunContext[Deps], word: str) -> str:
        return f"Hello, {ctx.deps.user}."

    for user in (f"a{order}", f"b{order}"):
        assert user in agent.run_sync("Go", deps=Deps(user, threading.Lock())).output
    with pytest.raises(AlreadyDone) as repeat:
        agent.run_sync("Go", deps=Deps(user, threading.Lock()))
    assert [*repeat.value.call["arguments"]] == ["word"]
