"""One unchanged `add_messages` graph of 1,000 steps: on PostgresSaver, hosted, and over HTTP."""

import statistics
import tempfile
from collections import defaultdict

from agentstate import Agent
from agentstate_client.langgraph import Checkpointer
from benchmarks import peers
from benchmarks.harness import mean_step, new_database, product, real_texts, report, spread, stored
from tests.support.cluster import Cluster

STEPS, REPEATS = 1000, 5


def hosted(texts):
    from agentstate.runtime.definitions import registry
    from tests.support.people import Team

    graph = peers.reciting(texts, stamps := []).compile()
    registry.agents()["graph"] = Agent("graph", graph=graph, max_steps=STEPS + 10)
    assert Team().add("user").chat("graph").say("Go")["status"] == "completed"
    return stamps


def main():
    texts, figures = real_texts()[:STEPS], defaultdict(lambda: defaultdict(list))
    with product() as opened, tempfile.TemporaryDirectory() as folder:
        ours, theirs = opened.privileged_url, new_database(opened.privileged_url)
        same_server = {"DATABASE_URL": opened.embedded[0].url, "AGENTSTATE_EMBEDDINGS": "none"}
        with Cluster(folder, "--workers", 0, **same_server) as cluster:
            cluster.member("someone")
            saver = Checkpointer(cluster.client("someone"))
            contenders = {
                "PostgresSaver": (theirs, lambda: peers.langgraph(theirs, texts)[0]),
                "hosted": (ours, lambda: hosted(texts)),
                "over HTTP": (ours, lambda: peers.through_saver(saver, texts)[0]),
            }
            for _ in range(REPEATS):
                for name, (url, run) in contenders.items():
                    before = sum(stored(url))
                    figures[name]["ms"].append(mean_step(run()))
                    figures[name]["MiB"].append((sum(stored(url)) - before) / 2**20)
    for name, units in figures.items():
        for unit, values in units.items():
            report(f"{name} {spread(values)}", statistics.median(values), unit)
    peer = figures["PostgresSaver"]
    for name, limit in [("hosted", 0.5), ("over HTTP", 1)]:
        times = [a / b for a, b in zip(figures[name]["ms"], peer["ms"], strict=True)]
        less = statistics.median(peer["MiB"]) / statistics.median(figures[name]["MiB"])
        report(f"{name}, time {spread(times)}", statistics.median(times), "x", at_most=limit)
        report(f"{name}, less storage, all indexes included", less, "x", at_least=25)


if __name__ == "__main__":
    main()
