"""The demo's helpdesk on AGENTSTATE_MODEL at OPENAI_BASE_URL: a search, a source, an approval."""

import json
import os
import tempfile
import time

from tests.support.cluster import Cluster, eventually

SAID = ["Search the policies for annual leave.", "Give me access to the crm for 3 days."]


def converse(user, manager, text):
    def ended():
        for request in manager.all("approvals/", status="pending"):
            print("The manager approves", request["tool"], request["arguments"], flush=True)
            manager.write(f"approvals/{request['id']}/decision/", decision="approve")
        now = user.read(f"runs/{run['id']}/")
        return now if now["finished_at"] else None

    began, run = time.monotonic(), user.ask("helpdesk", text)
    run = eventually(ended, 1800, 1)
    print(f"The run is {run['status']} after {time.monotonic() - began:.0f} s. {run['detail']}")
    for message in user.messages(run):
        message["sources"] = [source["document"] for source in message.get("sources", [])]
        print(json.dumps(message), flush=True)


def main():
    model = {name: os.environ[name] for name in ("AGENTSTATE_MODEL", "OPENAI_BASE_URL")}
    model["OPENAI_API_KEY"] = os.environ.get("OPENAI_API_KEY", "none")
    with (
        tempfile.TemporaryDirectory() as folder,
        Cluster(folder, "--demo", "--workers", 1, **model) as cluster,
    ):
        user, manager = cluster.api("demo-user"), cluster.api("demo-manager")
        eventually(lambda: all(d["status"] == "ready" for d in user.all("documents/")), 600)
        user.put("memories/pause/", json={"paused": True})  # A small model needs few tools.
        for text in SAID:
            converse(user, manager, text)


if __name__ == "__main__":
    main()
