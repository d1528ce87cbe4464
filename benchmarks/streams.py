"""1,000 open chat streams while 100 users send; and 300 messages at once."""

import asyncio
import random
import resource
import statistics
import tempfile
import time
from contextlib import AsyncExitStack

from benchmarks.harness import p95, real_texts, report
from tests.support.cluster import Cluster, eventually
from tests.support.page_users import InstantModel, sign_in

USERS, STREAMS_EACH, SECONDS, EVERY = 100, 10, 60, 20
UNFINISHED = "SELECT FROM runtime_run WHERE status <> 'completed'"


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
    unfinished = cluster.sql(UNFINISHED)
    errors = [*filter(None, outcomes), *heard, *unfinished]
    report(f"{len(readers):,} streams, {len(pages)} messages: errors", len(errors), at_most=0)
    report("    a chat's page, p95", p95(pages), "ms", at_most=200)
    report(
        "    the web process's resident memory", web.memory_info().rss / 2**20, "MiB", at_most=500
    )
    for task in listening:
        task.cancel()


async def burst(cluster, users):
    began, texts = time.perf_counter(), iter(real_texts())

    async def accepted(user, chat):
        await user.send(chat, next(texts))
        return time.perf_counter() - began

    waits = await asyncio.gather(
        *(accepted(user, chat) for user in users for chat in user.chats[:3])
    )
    median = statistics.median(waits)
    report(f"{len(waits)} messages at once: median time to accept", median, "s", at_most=2)
    eventually(lambda: not cluster.sql(UNFINISHED), 300)
    report("    until all are answered", time.perf_counter() - began, "s")


async def measure(cluster):
    users = sign_in(cluster, USERS, STREAMS_EACH)
    for user in users[:8]:  # So that every process has met a message.
        await user.open(user.chats[-1])
        await user.send(user.chats[-1], "Hello")
    async with AsyncExitStack() as stack:
        await crowd(cluster, users, stack)
    await asyncio.sleep(2)
    await burst(cluster, users)


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with tempfile.TemporaryDirectory() as folder, InstantModel() as model:
        settings = {"BANK": folder, **model.environment}
        with Cluster(folder, "--agents", "tests.support.agents", **settings) as cluster:
            asyncio.run(measure(cluster))
            assert "Traceback" not in cluster.output, cluster.output


if __name__ == "__main__":
    main()
