"""One message's way, with memory on: the time to its first token and its CPU, beside a commit's."""

import argparse
import asyncio
import statistics
import tempfile
from collections import Counter
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from agentstate.server.embedded.folder import DataFolder
from agentstate.server.embedded.postgres import Postgres
from benchmarks import latency_proxy
from benchmarks.harness import cpu_by_role, report, spread, users_texts
from tests.support import releases
from tests.support.cluster import Cluster
from tests.support.page_users import InstantModel, sign_in, turns

CHATS = 4  # For each user, with three messages in each.
WARM_UP = 3  # Users. Each pooled connection has to prepare its statements.


@dataclass
class Side:
    """One of the two versions, with a figure for each round."""

    cluster: Cluster
    postgres: Postgres
    users: list
    first_tokens: list = field(default_factory=list)
    cpu: list = field(default_factory=list)

    def cpu_so_far(self):
        server = psutil.Process(int((self.postgres.folder.path / "postgresql.pid").read_text()))
        return cpu_by_role(self.cluster, server, *server.children())

    async def chat(self, model, texts, pause):
        async with AsyncExitStack() as stack:
            messages = turns([self.users.pop()], model, iter(texts), stack, pause=pause)
            return [times async for times in messages]

    async def measure(self, model, texts):
        before, times = self.cpu_so_far(), await self.chat(model, texts, pause=0.2)
        await asyncio.sleep(1.2)  # For the audit chain and the embeddings.
        used = self.cpu_so_far() - before
        self.cpu.append(Counter({role: spent / len(times) for role, spent in used.items()}))
        self.first_tokens.append(statistics.median(1000 * (end - sent) for sent, _, end in times))


def start(stack, model, users, *, commit=None, is_distant):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    stack.enter_context((postgres := Postgres(DataFolder(Path(folder, "data")))).in_use())
    port = postgres.port
    if is_distant:
        port = stack.enter_context(latency_proxy.in_front_of(port))
    url = postgres.url.replace(f":{postgres.port}/", f":{port}/")
    settings = {"BANK": folder, "DATABASE_URL": url, **model.environment}
    cluster = Cluster(folder, "--agents", "tests.support.agents", **settings)
    stack.enter_context(releases.run_code_of(commit, cluster) if commit else cluster)
    return Side(cluster, postgres, sign_in(cluster, users, CHATS))


async def take_turns(sides, model, rounds):
    texts = users_texts()
    for side in sides * WARM_UP:
        await side.chat(model, texts, pause=0.05)
    for number in range(rounds):
        for side in sides if number % 2 else reversed(sides):
            await side.measure(model, texts[3 * CHATS * number :])


def compare(name, ours, theirs, at_most=None):
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    both = f"{statistics.median(ours):.0f} ms against {statistics.median(theirs):.0f}"
    report(f"{name}: {both} {spread(ratios)}", statistics.median(ratios), at_most=at_most)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="whose code to measure in the same run")
    parser.add_argument("--rounds", type=int, default=7, help="of 12 messages on each side")
    options = parser.parse_args()
    for is_distant in (False, True):
        with ExitStack() as stack, InstantModel() as model:
            sides = ours, theirs = [
                start(stack, model, WARM_UP + options.rounds, commit=commit, is_distant=is_distant)
                for commit in (None, options.commit)
            ]
            asyncio.run(take_turns(sides, model, options.rounds))
            assert "Traceback" not in ours.cluster.output, ours.cluster.output
        if is_distant:
            compare("first token, database 1 ms away", ours.first_tokens, theirs.first_tokens, 1.3)
            continue
        compare("first token", ours.first_tokens, theirs.first_tokens, 1.15)
        compare("CPU", *([used.total() for used in side.cpu] for side in sides), 1.15)
        for role in ("web", "worker", "postgres", "scheduler"):
            compare(f"    {role}", *([used[role] for used in side.cpu] for side in sides))


if __name__ == "__main__":
    main()
