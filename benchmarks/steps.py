"""agentstate beside its peers: same PostgreSQL, fsync on, same real messages, taken in turns."""

import argparse
import statistics
import time
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path

import psycopg

from agentstate import Agent, Call, Reply, tool
from benchmarks import chart, peers
from benchmarks.harness import (
    mean_step,
    new_database,
    product,
    real_texts,
    report,
    spread,
    stored,
    timed,
)

SIZES = {100: 7, 1000: 5, 10_000: 3}  # And how many times each is repeated.
OURS, CALL, FLOOR = "agentstate", "agentstate, once tool", "bare INSERT"
PEERS = {
    "DBOS": peers.dbos,
    "Agents SDK session": peers.agents_sdk,
    "LangGraph DeltaChannel": peers.langgraph_delta,
    "LangGraph": peers.langgraph,
}
# Not taken past 1,000 steps. Each of LangGraph's steps costs more than the last.
CAPPED = {"LangGraph", "LangGraph DeltaChannel", CALL}
SEARCH = ("conversations_passage", "memory_snippet")


def through_the_loop(texts, *, with_tool=False):
    """With the tool, a step is the reply that asks for it, the intent, the result and the event."""
    from agentstate.accounts import scope
    from agentstate.conversations import history
    from agentstate.conversations.models import Conversation
    from agentstate.runtime.definitions import registry
    from tests.support.people import Team

    stamps = []

    @tool
    def act(number: int) -> str:
        return texts[number]

    def step(turn):
        stamps.append(time.perf_counter())
        if with_tool and len(stamps) < len(texts):
            return Call("act", {"number": len(stamps)})
        return Reply(texts[len(stamps) - 1], final=len(stamps) == len(texts))

    registry.agents()["instant"] = Agent("instant", step=step, tools=[act], max_steps=len(texts))
    chat = (user := Team().add("user")).chat("instant")
    assert chat.say("Go")["steps"] == len(texts)
    with scope.of_member(user.member):
        branch = Conversation.objects.get(pk=chat.id).branch

    def load():
        with scope.of_member(user.member):
            return history.messages(branch, 2)

    return stamps, load


def measure(url, sizes):
    contenders = {
        OURS: lambda url, texts: through_the_loop(texts),
        CALL: lambda url, texts: through_the_loop(texts, with_tool=True),
        FLOOR: peers.bare_insert,
    } | PEERS
    urls = {name: url if name in {OURS, CALL} else new_database(url) for name in contenders}
    figures = defaultdict(lambda: defaultdict(list))
    for name, contender in contenders.items():
        contender(urls[name], real_texts()[:20])  # Makes its tables, and warms it up.
    for size in sizes:
        # They repeat at 980, so that steps 100 and 9,900 get the same texts.
        texts = list(islice(cycle(real_texts()[:980]), size))
        for _ in range(SIZES[size]):
            for name, contender in contenders.items():
                if size > 1000 and name in CAPPED:
                    continue
                before = stored(urls[name], SEARCH)
                stamps, load = contender(urls[name], texts)
                after, mine = stored(urls[name], SEARCH), figures[size, name]
                mine["step"].append(mean_step(stamps))
                mine["bytes"].append((after[0] - before[0]) / size)
                mine["search bytes"].append((after[1] - before[1]) / size)
                if size == 1000 and name != CALL:
                    assert len(load()) == size
                    mine["load"].append(statistics.median(timed(load) for _ in range(9)))
                if size == 10_000:
                    mine["growth"].append(mean_step(stamps[9850:9950]) / mean_step(stamps[50:150]))
    return figures


def show(figures, sizes):
    def against(size, what, name, others):
        best = min(others, key=lambda other: statistics.median(figures[size, other][what] or [9e9]))
        pairs = zip(figures[size, name][what], figures[size, best][what], strict=True)
        return f"against {best}", [mine / theirs for mine, theirs in pairs]

    for size in sizes:
        print(f"\n{size:,} steps")
        for name in [OURS, CALL, FLOOR, *PEERS]:
            if steps := figures[size, name]["step"]:
                report(f"  {name} {spread(steps)}", statistics.median(steps), "ms")
        checks = [("a message step", *against(size, "step", OURS, PEERS), 0.5)]
        if size <= 1000:
            both, reply, dbos = (figures[size, name]["step"] for name in (CALL, OURS, "DBOS"))
            alone = [(a - b) / c for a, b, c in zip(both, reply, dbos, strict=True)]
            checks += [
                ("a once tool call with its reply", *against(size, "step", CALL, ["DBOS"]), None),
                ("a once tool call less its reply", "against DBOS", alone, 1.3),
            ]
        if size == 1000:
            for name in [OURS, FLOOR, *PEERS]:
                for what, unit in [("bytes", "B"), ("load", "ms")]:
                    report(f"  {name}, {what}", statistics.median(figures[size, name][what]), unit)
            report(
                "  agentstate, search indexes",
                statistics.median(figures[size, OURS]["search bytes"]),
                "B",
            )
            checks.append(("bytes a message", *against(size, "bytes", OURS, [FLOOR]), 2))
            checks.append(("loading the history", *against(size, "load", OURS, PEERS), 1))
        if size == 10_000:
            checks.append(("step 10,000", "against step 100", figures[size, OURS]["growth"], 1.1))
        for name, versus, ratios, limit in checks:
            report(
                f"{name}, {versus} {spread(ratios)}", statistics.median(ratios), "x", at_most=limit
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--chart", type=Path, help="Draw the figures at 1,000 steps as SVG.")
    options = parser.parse_args()
    with product() as opened:
        with psycopg.connect(opened.privileged_url) as server:
            assert server.execute("SHOW fsync").fetchone() == ("on",)
        figures = measure(opened.privileged_url, options.sizes)
        peers.close()
    show(figures, options.sizes)
    if options.chart:
        steps = {
            name: statistics.median(figures[1000, name]["step"]) for name in [FLOOR, OURS, *PEERS]
        }
        options.chart.write_text(chart.bars("Milliseconds a step, over 1,000 steps", steps, OURS))


if __name__ == "__main__":
    main()
