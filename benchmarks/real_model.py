"""One conversation with the README's agent, on AGENTSTATE_MODEL at OPENAI_BASE_URL."""

import json
import os
import tempfile
from pathlib import Path

from tests.support.cluster import Cluster, eventually, example_in

COMMENTS = {"approve": "", "reject": "It has been refunded already. Tell the user."}
SAID = ["Please refund order 1042. The amount is 250.", "Thanks. Which order was that?"]


def main():
    model = {name: os.environ[name] for name in ("AGENTSTATE_MODEL", "OPENAI_BASE_URL")}
    model["OPENAI_API_KEY"] = os.environ.get("OPENAI_API_KEY", "none")
    with tempfile.TemporaryDirectory() as folder:
        (agents := Path(folder, "shop.py")).write_text(example_in("README.md"))
        with Cluster(folder, "--agents", agents, "--workers", 1, **model) as cluster:
            user, reviewer = cluster.member("user"), cluster.member("reviewer", "reviewer")
            conversation = user.write("conversations/", agent="shop")["id"]
            verdicts = iter(COMMENTS)

            def ended(run):
                for request in reviewer.all("approvals/", status="pending"):
                    verdict = next(verdicts, "stop")
                    print(verdict, request["tool"], request["arguments"], flush=True)
                    if verdict == "stop":  # A small model may go on asking.
                        user.write(f"runs/{run['id']}/stop/")
                    else:
                        path = f"approvals/{request['id']}/decision/"
                        reviewer.write(path, decision=verdict, comment=COMMENTS[verdict])
                run = user.read(f"runs/{run['id']}/")
                return run if run["finished_at"] else None

            for text in SAID:
                run = user.send(conversation, text)
                run = eventually(lambda run=run: ended(run), 900, 1)
                print("The run", run["status"], run["detail"])
            for message in user.messages(run):
                print(json.dumps(message))


if __name__ == "__main__":
    main()
