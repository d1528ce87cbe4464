"""Replays the recorded airline conversations through the REST API while workers are killed."""

import argparse
import json
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

from benchmarks.airline_agents import CHANGING, write_to_ledger
from benchmarks.harness import recordings
from tests.support.cluster import ENDED, Cluster, eventually
from tests.support.provider import Fails, Provider, Says


def essence(message):
    calls = [
        (c["id"], c["function"]["name"], c["function"]["arguments"])
        for c in message.get("tool_calls") or []
    ]
    return message["role"], message["content"], calls, message.get("tool_call_id")


class Replay:
    def __init__(self, chosen, kills, seed):
        self.recordings = {recording["id"]: recording["messages"] for recording in chosen}
        self.wanted_kills, self.kills, self.random = kills, 0, random.Random(seed)
        self.finished = threading.Event()
        self.approved, self.settled, self.conversations = {}, {}, {}

    def run(self, folder):
        with Provider(self.play) as provider:
            options = ["--agents", "benchmarks.airline_agents", "--workers", 2]
            with Cluster(folder, *options, LEDGER=folder, **provider.environment) as self.cluster:
                self.user, self.reviewer, self.admin = (
                    self.cluster.member(role, role) for role in ("user", "reviewer", "admin")
                )
                with ThreadPoolExecutor(2) as staff, ThreadPoolExecutor(12) as customers:
                    tasks = [staff.submit(self.kill), staff.submit(self.attend)]
                    try:
                        list(customers.map(self.converse, range(len(self.recordings))))
                    finally:
                        self.finished.set()
                    for task in tasks:
                        task.result()
                return self.check()

    def play(self, request):
        recorded, sent = self.recordings[request["recording"]], request["messages"]
        if [m["content"] or "" for m in sent] != [
            m["content"] or "" for m in recorded[: len(sent)]
        ]:
            return Fails(422)
        if len(sent) == len(recorded):  # Each recording ends before the model's next turn.
            return Fails(400)
        time.sleep(0.1)
        _, text, calls, _ = essence(recorded[len(sent)])
        return Says(text, calls)

    def converse(self, number):
        # Conversations are let in as kills happen, so that every kill meets work.
        eventually(lambda: self.kills >= number * self.wanted_kills // len(self.recordings), 600)
        name = list(self.recordings)[number]
        conversation = self.user.write("conversations/", agent=name)["id"]
        self.conversations[conversation] = name
        for message in self.recordings[name]:
            if message["role"] == "user":
                path = f"runs/{self.user.send(conversation, message['content'])['id']}/"
                eventually(lambda path=path: self.user.read(path)["status"] in ENDED, 600, 0.4)

    def kill(self):
        while not self.finished.wait(self.random.uniform(0.5, 3)):
            with suppress(psutil.NoSuchProcess):
                # One that is still starting holds nothing, so it would be a kill in name only.
                working = [w for w in self.cluster.workers() if w.num_threads() > 3]
                if working and self.kills < self.wanted_kills:
                    self.random.choice(working).kill()
                    self.kills += 1

    def attend(self):
        while not self.finished.wait(0.4):
            for request in self.reviewer.all("approvals/", status="pending"):
                self.approved[request["call"]] = (request["arguments"], time.time())
                self.reviewer.write(f"approvals/{request['id']}/decision/", decision="approve")
            for call in self.admin.all("calls/", status="unknown"):
                self.settle(call)

    def settle(self, call):
        """Like an operator: look in the other system, and if the action is not there, do it."""
        name = self.conversations[call["conversation"]]
        position = len(self.user.messages(call)) + 1
        happened = any(entry["key"] == call["id"] for entry in self.ledger())
        if not happened:
            entry = {"recording": name, "position": position, "tool": call["tool"]}
            write_to_ledger(
                self.cluster.folder, key=call["id"], arguments=call["arguments"], **entry
            )
        self.settled[call["id"]] = happened
        result = self.recordings[name][position]["content"]
        self.admin.write(f"calls/{call['id']}/settlement/", happened=True, result=result)

    def ledger(self):
        file = self.cluster.folder / "ledger"
        return list(map(json.loads, file.read_text().split("\n")[:-1])) if file.exists() else []

    def is_approved(self, entry):
        arguments, at = self.approved.get(entry["key"], (None, 0))
        return arguments == entry["arguments"] and at <= entry["at"]

    def check(self):
        stored = {
            name: list(map(essence, self.user.all(f"conversations/{conversation}/messages/")))
            for conversation, name in self.conversations.items()
        }
        effects = [entry for entry in self.ledger() if entry["tool"].startswith(CHANGING)]
        done = Counter((entry["recording"], entry["position"]) for entry in effects)
        expected = {
            (name, position)
            for name, messages in self.recordings.items()
            for position, message in enumerate(messages)
            if message["role"] == "tool" and message["name"].startswith(CHANGING)
        }
        surfaced = {e["call_id"] for e in self.admin.all("audit/", action="tool.outcome_unknown")}
        ((takeovers,),) = self.cluster.sql(
            "SELECT count(*) FROM runtime_run r WHERE epoch > 2"
            " AND NOT EXISTS (SELECT FROM runtime_toolcall WHERE run_id = r.id AND effect = 'once')"
        )
        figures = {
            "conversations": len(stored),
            "messages": sum(map(len, stored.values())),
            "kills": self.kills,
            "runs without an effect that were taken over": takeovers,
            "effects": len(effects),
            "unknown outcomes that had happened": sum(self.settled.values()),
            "unknown outcomes that had not": len(self.settled) - sum(self.settled.values()),
        }
        faults = {
            "transcripts that differ": sum(
                stored[name] != list(map(essence, messages[1:]))
                for name, messages in self.recordings.items()
            ),
            "effects done twice": sum(count > 1 for count in done.values()),
            "effects missing or unexpected": len(expected ^ done.keys()),
            "effects without approval": sum(not self.is_approved(entry) for entry in effects),
            "unknown outcomes not settled": len(surfaced ^ self.settled.keys()),
            "breaks in the audit chain": self.cluster.run(
                "audit", "verify", check=False
            ).returncode,
            "kills too few": max(0, self.wanted_kills - 1 - self.kills),
        }
        return figures, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=55)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures, faults = Replay(recordings(), options.kills, options.seed).run(folder)
    for name, count in (figures | faults).items():
        print(f"{name:<48}{count:>6}")
    raise SystemExit(any(faults.values()))


if __name__ == "__main__":
    main()
