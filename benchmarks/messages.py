"""One message's way, with memory on: the time to its first token, its CPU and its round trips."""

import asyncio
import statistics
import tempfile
from collections import Counter
from contextlib import AsyncExitStack

import psutil

from benchmarks.harness import real_texts, report, users_texts
from tests.support.cluster import Cluster
from tests.support.database_proxy import behind_a_proxy
from tests.support.page_users import InstantModel, sign_in, turns

AGENTS = ["--agents", "tests.support.agents"]
ROLES = ["processes web", "processes worker", "processes scheduler", "postgres", "valkey"]


def cpu(cluster):
    used = Counter()
    for process in [psutil.Process(cluster.process.pid), *cluster.processes()]:
        command = " ".join(process.cmdline())
        role = next((one for one in ROLES if one in command), "the rest")
        used[role.removeprefix("processes ")] += 1000 * sum(process.cpu_times()[:4])
    return used


async def send(users, model, texts, **more):
    async with AsyncExitStack() as stack:
        return [one async for one in turns(users, model, iter(texts), stack, **more)]


async def time_and_cpu(cluster, model):
    users = sign_in(cluster, 16, 4)
    await send(users[:2], model, users_texts(), pause=0.1)
    for name, texts, senders in [
        ("what users sent", users_texts(), users[2:9]),
        ("any recorded text", real_texts(), users[9:]),
    ]:
        before, times = cpu(cluster), await send(senders, model, texts, pause=0.2)
        await asyncio.sleep(1.5)  # For the audit chain and the embeddings.
        used = cpu(cluster) - before
        first = statistics.median(1000 * (heard - sent) for sent, _, heard in times)
        report(f"{name}: send to first token, median of {len(times)}", first, "ms", at_most=50)
        report(
            "    CPU for one message, all processes", used.total() / len(times), "ms", at_most=70
        )
        for role, spent in used.most_common():
            report(f"        {role}", spent / len(times), "ms")


async def round_trips(cluster, proxy, model):
    times = await send(sign_in(cluster, 3, 4, "counted"), model, users_texts(), pause=0.2)
    (scheduler,) = cluster.processes("processes scheduler")
    counts = [len(proxy.between(sent, asked, but_for=scheduler)) for sent, asked, _ in times[12:]]
    report("round trips until the model is asked, median", statistics.median(counts), at_most=15)
    whole = proxy.between(times[12][0], times[-1][0], but_for=scheduler)
    report("    for a whole message", len(whole) / len(times[13:]))


def main():
    with tempfile.TemporaryDirectory() as folder, InstantModel() as model:
        settings = {"BANK": folder, **model.environment}
        with Cluster(folder, *AGENTS, **settings) as cluster:
            asyncio.run(time_and_cpu(cluster, model))
            assert "Traceback" not in cluster.output, cluster.output
        with behind_a_proxy(folder, *AGENTS, **settings) as (cluster, proxy):
            asyncio.run(round_trips(cluster, proxy, model))


if __name__ == "__main__":
    main()
