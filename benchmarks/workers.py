"""Turns a second with one, two and four workers, on a model that takes a second."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import cpu_by_role, report, users_texts
from benchmarks.servers import Responses
from tests.support.cluster import Cluster
from tests.support.provider import Provider, Says

CLIENTS, TURNS, MEMBERS = 100, 4, 4


def slowly(request):
    time.sleep(1)
    return Says("That is noted, and here is the rest of the reply.")


def chat(server, texts):
    conversation = server.start()
    for text in texts:
        asked = {"model": "modelled", "input": text, "conversation": conversation}
        assert json.load(server.post("/responses", asked))["status"] == "completed"


def measure(workers, provider):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--agents", "tests.support.agents", "--workers", workers]
        with Cluster(folder, *options, BANK=folder, **provider.environment) as cluster:
            names, texts = [f"u{number}" for number in range(MEMBERS)], users_texts()
            for name in names:
                cluster.member(name)
            servers = [Responses(cluster.port, "/v1", cluster.key(name)) for name in names]

            def load(clients, turns):
                with ThreadPoolExecutor(clients) as pool:
                    said = [texts[n * turns : (n + 1) * turns] for n in range(clients)]
                    list(pool.map(chat, servers * clients, said))

            load(8 * workers, 2)  # So that every worker has loaded the embedding model.
            before, began = cpu_by_role(cluster), time.perf_counter()
            load(CLIENTS, TURNS)
            seconds, used = time.perf_counter() - began, cpu_by_role(cluster) - before
            assert "Traceback" not in cluster.output, cluster.output
    report(f"{workers} workers, {CLIENTS} clients: turns a second", CLIENTS * TURNS / seconds)
    report("    cores in use", used.total() / 1000 / seconds)
    for role, spent in used.most_common(4):
        report(f"    CPU for a turn: {role}", spent / (CLIENTS * TURNS), "ms")


def main():
    with Provider(slowly) as provider:
        for workers in (1, 2, 4):
            measure(workers, provider)


if __name__ == "__main__":
    main()
