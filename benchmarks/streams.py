"""From send to first token; and 1,000 open chat streams while 100 users send."""

import asyncio
import random
import re
import resource
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack

import httpx

from benchmarks.harness import p95, real_texts, report
from tests.support.cluster import Cluster
from tests.support.provider import Provider, Says

USERS, STREAMS_EACH, SECONDS, EVERY = 100, 10, 60, 20
SIGN_IN = f"""
from django.conf import settings
from django.test import Client
from agentstate.accounts import members, scope
from agentstate.conversations import library
for number in range({USERS}):
    with scope.everywhere():
        organisation = members.ensure_organisation()
        member = members.add_member(organisation, f"u{{number}}", role="user", password=None)
        (client := Client()).force_login(member)
        chats = [library.start(member, agent="modelled").pk for _ in range({STREAMS_EACH})]
    print("user", client.cookies[settings.SESSION_COOKIE_NAME].value, *chats)
"""


class User:
    def __init__(self, url, session, *chats):
        self.url, self.session, self.chats = httpx.URL(url), session, chats
        self.http = httpx.AsyncClient(
            base_url=url,
            cookies={"agentstate_session": session},
            timeout=60,
            trust_env=False,
            verify=False,
        )

    async def open(self, chat):
        page = (await self.http.get(f"/chats/{chat}/")).raise_for_status()
        self.http.headers["X-CSRFToken"] = re.search('data-csrf="(.*?)"', page.text)[1]

    async def send(self, chat, text):
        sent = await self.http.post(
            f"/chats/{chat}/send/", data={"content": text}, headers={"HX-Request": "true"}
        )
        sent.raise_for_status()

    async def listen(self, chat, stack):
        """On a bare socket, so that this process takes little of the machine."""
        reader, writer = await asyncio.open_connection(self.url.host, self.url.port, limit=2**22)
        stack.callback(writer.close)
        writer.write(
            f"GET /chats/{chat}/events/ HTTP/1.1\r\nHost: {self.url.host}\r\n"
            f"Cookie: agentstate_session={self.session}\r\n\r\n".encode()
        )
        assert b" 200 " in await reader.readline()
        await reader.readuntil(b"id: ")
        return reader


async def first_tokens(users, stack, asked):
    """Three turns in each chat, so that there is a history to read and memory to recall."""
    waits, texts = [], iter(real_texts())
    for user in users[:8]:
        for chat in user.chats[:4]:
            await user.open(chat)
            reader = await user.listen(chat, stack)
            for _ in range(3):
                await asyncio.sleep(0.3)
                mark, began = f"Reply{len(asked) + 1}x".encode(), time.perf_counter()
                sending = asyncio.create_task(user.send(chat, next(texts)))
                await reader.readuntil(mark)
                waits.append(1000 * (time.perf_counter() - began))
                await sending
    return waits[12:]


async def crowd(cluster, users, stack):
    pages, heard, texts, rng = [], [], real_texts(), random.Random(1)

    async def hear(reader):
        while await reader.read(2**16):
            pass
        heard.append("A stream ended.")

    async def use(user):
        await asyncio.sleep(rng.uniform(0, EVERY))
        for _ in range(SECONDS // EVERY):
            chat, began = rng.choice(user.chats), time.perf_counter()
            await user.open(chat)
            pages.append(1000 * (time.perf_counter() - began))
            await user.send(chat, rng.choice(texts))
            await asyncio.sleep(EVERY - (time.perf_counter() - began))

    readers = [await user.listen(chat, stack) for user in users for chat in user.chats]
    listening = [asyncio.create_task(hear(reader)) for reader in readers]
    outcomes = await asyncio.gather(*map(use, users), return_exceptions=True)
    (web,) = cluster.processes("agentstate.server.processes", " web")
    unfinished = cluster.sql("SELECT FROM runtime_run WHERE status <> 'completed'")
    errors = [*filter(None, outcomes), *heard, *unfinished]
    report(f"{len(readers):,} streams, {len(pages)} messages: errors", len(errors), at_most=0)
    report("    a chat's page, p95", p95(pages), "ms", at_most=200)
    report(
        "    the web process's resident memory", web.memory_info().rss / 2**20, "MiB", at_most=500
    )
    for task in listening:
        task.cancel()


async def measure(cluster, asked, parts):
    lines = cluster.run("shell", "--no-imports", "-c", SIGN_IN).stdout.splitlines()
    users = [User(cluster.url, *line.split()[1:]) for line in lines if line.startswith("user ")]
    async with AsyncExitStack() as stack:
        waits = await first_tokens(users, stack, asked)
    report(
        f"send to first token, median of {len(waits)}", statistics.median(waits), "ms", at_most=50
    )
    async with AsyncExitStack() as stack:
        if "first-token" not in parts:
            await crowd(cluster, users, stack)


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    asked = []

    def at_once(request):
        asked.append(None)
        return Says(f"Reply{len(asked)}x is here, and this is the rest of it.")

    with tempfile.TemporaryDirectory() as folder, Provider(at_once) as provider:
        settings = {"BANK": folder, **provider.environment}
        with Cluster(folder, "--agents", "tests.support.agents", **settings) as cluster:
            asyncio.run(measure(cluster, asked, sys.argv[1:]))
            assert "Traceback" not in cluster.output, cluster.output


if __name__ == "__main__":
    main()
