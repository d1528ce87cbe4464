"""How much of each request a provider's cache could serve, on the airline conversations.

One member has them all, with memory on, so each message recalls their earlier conversations.
"""

import json
import tempfile
from collections import defaultdict
from itertools import pairwise

from benchmarks.harness import recordings
from benchmarks.replay import essence
from tests.support.cluster import ENDED, Cluster, eventually
from tests.support.provider import Fails, Provider, Says, extends

MEMORIES = [
    "The user prefers aisle seats.",
    "The user usually pays with a gift card.",
    "The user travels with two checked bags.",
    "The user always declines travel insurance.",
    "The user flies economy, and never basic economy.",
]


def size(request):
    return len(json.dumps([request.get("tools"), request["messages"]]))


def converse(cluster, chosen):
    user, reviewer = cluster.member("user"), cluster.member("reviewer", "reviewer")
    for text in MEMORIES:
        user.write("memories/", text=text)

    def has_ended(run):
        for request in reviewer.all("approvals/", status="pending"):
            reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
        return user.read(f"runs/{run['id']}/")["status"] in ENDED

    for recording in chosen:
        conversation = user.write("conversations/", agent=recording["id"])["id"]
        for message in recording["messages"]:
            if message["role"] == "user":
                run = user.send(conversation, message["content"])
                eventually(lambda run=run: has_ended(run), 120)


def measure(chosen, folder):
    replies = {
        conversation["id"]: [
            message for message in conversation["messages"] if message["role"] == "assistant"
        ]
        for conversation in chosen
    }
    requests = defaultdict(list)

    def play(request):
        requests[name := request["recording"]].append(request)
        number = sum(message["role"] == "assistant" for message in request["messages"])
        if number == len(replies[name]):  # Each recording ends before the model's next turn.
            return Fails(400)
        return Says(*essence(replies[name][number])[1:3])

    with Provider(play) as provider:
        settings = {"LEDGER": folder, "WITH_MEMORY": 1, **provider.environment}
        with Cluster(folder, "--agents", "benchmarks.airline_agents", **settings) as cluster:
            converse(cluster, chosen)
    pairs = [pair for sent in requests.values() for pair in pairwise(sent)]
    every = [request for sent in requests.values() for request in sent]
    served = [earlier for earlier, later in pairs if extends(later, earlier)]
    return {
        "requests": len(every),
        "with memories": sum(
            "Recalled from memory and" in json.dumps(request) for request in every
        ),
        "with a predecessor": len(pairs),
        "that extend it": len(served),
        "per cent of all characters that a cache could serve": round(
            100 * sum(map(size, served)) / sum(map(size, every)), 1
        ),
    }


def main():
    with tempfile.TemporaryDirectory() as folder:
        figures = measure(recordings(), folder)
    for name, figure in figures.items():
        print(f"{name:<56}{figure:>8}")
    raise SystemExit(figures["that extend it"] < 0.95 * figures["with a predecessor"])


if __name__ == "__main__":
    main()
