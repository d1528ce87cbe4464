"""A message step through the loop, beside a DBOS step: same PostgreSQL, same real messages."""

import statistics
import time

import psycopg
from dbos import DBOS

from agentstate import Agent, Reply
from benchmarks.harness import product, real_texts, report

STEPS, REPEATS = 5100, 3
TEXTS = real_texts()


def next_text(stamps):
    """Steps 100 and 5,000 get the same texts, so that they compare."""
    stamps.append(time.perf_counter())
    return TEXTS[len(stamps) % 980]


def ours(team):
    from runtime import registry

    stamps = []
    registry.agents()["instant"] = Agent(
        "instant",
        step=lambda turn: Reply(next_text(stamps), final=len(stamps) == STEPS),
        max_steps=STEPS,
    )
    assert team.add("user").chat("instant").say("Go")["steps"] == STEPS
    return stamps


@DBOS.step()
def dbos_step(stamps):
    return {"content": next_text(stamps)}


@DBOS.workflow()
def dbos_workflow():
    stamps = []
    for _ in range(STEPS):
        dbos_step(stamps)
    return stamps


def mean_step(stamps, first=1, last=STEPS):
    return 1000 * (stamps[last - 1] - stamps[first - 1]) / (last - first)


def main():
    with product() as opened:
        from tests.support.people import Team

        with psycopg.connect(opened.privileged_url, autocommit=True) as server:
            assert server.execute("SHOW fsync").fetchone() == ("on",)
            server.execute("CREATE DATABASE peer")
        url = opened.privileged_url.rpartition("/")[0] + "/peer"
        DBOS(config={"name": "peer", "system_database_url": url, "log_level": "ERROR"})
        DBOS.launch()
        team = Team()
        pairs = [(ours(team), dbos_workflow()) for _ in range(REPEATS)]
        DBOS.destroy()

    ratios = [mean_step(mine) / mean_step(theirs) for mine, theirs in pairs]
    growth = [mean_step(mine, 4950, 5050) / mean_step(mine, 50, 150) for mine, _ in pairs]
    report("agentstate step", statistics.median(mean_step(mine) for mine, _ in pairs), "ms")
    report("DBOS step", statistics.median(mean_step(theirs) for _, theirs in pairs), "ms")
    for name, values, limit in [
        ("against DBOS", ratios, 1),
        ("step 5,000 against 100", growth, 1.2),
    ]:
        spread = f"{min(values):.2f} to {max(values):.2f}"
        report(f"{name} ({spread})", statistics.median(values), "x", at_most=limit)


if __name__ == "__main__":
    main()
