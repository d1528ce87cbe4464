"""What indexing costs a chat: a turn's time in a running product, with and without that job."""

import json
import statistics
import tempfile
import time

from benchmarks.documents import ARTICLES
from benchmarks.harness import p95, report, timed
from tests.support.cluster import Cluster, eventually

TURNS, ROUNDS = 60, 3


def turn_times(user, url):
    def turn():
        body = {"model": "scripted", "input": "Where is my parcel?"}
        user.post(f"{url}/v1/responses", json=body).raise_for_status()

    times = []
    for _ in range(TURNS):
        times.append(timed(turn))
        time.sleep(0.1)
    return times


def main():
    articles = json.loads(ARTICLES.read_text())["en"]["documents"]
    text = "\n\n".join(paragraph for article in articles for paragraph in article["paragraphs"])
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(folder, "--agents", "tests.support.agents") as cluster,
    ):
        admin, user = cluster.member("admin", "admin"), cluster.member("user")
        alone, beside = [], []
        turn_times(user, cluster.url), turn_times(user, cluster.url)
        for _ in range(ROUNDS):
            alone += turn_times(user, cluster.url)
            for number in range(10):
                file = {"file": (f"{number}.md", text)}
                admin.post("documents/", data={"collection": "all"}, files=file).raise_for_status()
            # While the files are read, and then while their passages are embedded.
            beside += turn_times(user, cluster.url)
            eventually(lambda: admin.read("collections/all/progress/")["embedded"], 600)
            beside += turn_times(user, cluster.url)
            assert admin.read("collections/all/progress/")["indexing"]
            admin.delete("collections/all/").raise_for_status()
            eventually(lambda: not cluster.processes("embedding_child"), 60)
        for name, figure in {"median": statistics.median, "p95": p95}.items():
            told = f"a turn, {name}: {figure(beside):.0f} ms, against {figure(alone):.0f}"
            report(told, figure(beside) / figure(alone), "x")


if __name__ == "__main__":
    main()
