"""One unchanged graph behind agentstate and behind Aegra: first token, and turns a second."""

import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agentstate.server.embedded.folder import DataFolder
from agentstate.server.embedded.postgres import Postgres
from agentstate.server.embedded.programs import installed
from agentstate.server.embedded.service import free_port
from agentstate.server.embedded.valkey import Valkey
from benchmarks.harness import report, spread
from tests.support.cluster import Cluster, clean_environment, eventually

AEGRA = ["aegra-api==0.11.0", "uvloop", "setuptools<80"]
GRAPH = Path(__file__).with_name("servers_graph.py")
QUESTION = "Could you move my flight to Friday and keep the aisle seat?"
ROUNDS, CLIENTS, TURNS = 3, 16, 5


class Server:
    def __init__(self, port, prefix="", key=None):
        self.port, self.prefix = port, prefix
        self.headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}

    def post(self, path, body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request("POST", self.prefix + path, json.dumps(body), self.headers)
        answer = connection.getresponse()
        assert answer.status < 300, answer.read()
        return answer

    def chat(self, pause):
        """The wait for each turn's first token, in milliseconds."""
        chat, waits = self.start(), []
        for _ in range(TURNS):
            time.sleep(pause)
            began = time.perf_counter()
            heard = [time.perf_counter() for line in self.say(chat) if b"Firstword" in line]
            waits.append(1000 * (heard[0] - began))
        return waits

    def measure(self):
        alone = statistics.median(wait for _ in range(6) for wait in self.chat(0.2))
        began = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as clients:
            turns = sum(map(len, clients.map(self.chat, [0] * 2 * CLIENTS)))
        took = time.perf_counter() - began
        time.sleep(5)  # What it does afterwards is not to slow the next one.
        return alone, turns / took


class Responses(Server):
    def start(self):
        return json.load(self.post("/conversations", {}))["id"]

    def say(self, chat):
        asked = {"model": "chat", "input": QUESTION, "conversation": chat, "stream": True}
        return self.post("/responses", asked)


class LangGraph(Server):
    def start(self):
        return json.load(self.post("/threads", {}))["thread_id"]

    def say(self, chat):
        said = {"messages": [{"type": "human", "content": QUESTION}]}
        asked = {"assistant_id": "chat", "input": said, "stream_mode": ["messages-tuple"]}
        return self.post(f"/threads/{chat}/runs/stream", asked)


@contextmanager
def aegra(folder):
    """With its Redis broker and no authentication, on services of its own. It needs Python 3.12."""
    python = installed("aegra", ["python 3.12.*", "pip"]) / "bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", *AEGRA], check=True)
    postgres, valkey, port = Postgres(DataFolder(folder)), Valkey(DataFolder(folder)), free_port()
    (folder / "aegra.json").write_text(json.dumps({"graphs": {"chat": f"{GRAPH}:chat"}}))
    with postgres.in_use(), valkey.in_use(), (folder / "log").open("w") as log:
        settings = {"DATABASE_URL": postgres.url, "REDIS_URL": valkey.url, "LOG_LEVEL": "WARNING"}
        settings |= {"REDIS_BROKER_ENABLED": "true", "ENV_MODE": "PRODUCTION"}
        command = [python, "-m", "uvicorn", "aegra_api.main:app", "--port", str(port)]
        options = {"cwd": folder, "env": clean_environment() | settings}
        with subprocess.Popen(command, stdout=log, stderr=log, **options) as process:
            try:
                eventually(lambda: answers(LangGraph(port)), 120)
                yield LangGraph(port)
            finally:
                process.terminate()


def answers(server):
    with suppress(OSError):
        return server.start()
    return False


def main():
    with ExitStack() as stack:
        ours, theirs = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2))
        cluster = stack.enter_context(Cluster(ours, "--agents", GRAPH))
        cluster.member("user")
        servers = {
            "/v1": Responses(cluster.port, "/v1", cluster.key("user")),
            "/langgraph": LangGraph(cluster.port, "/langgraph", cluster.key("user")),
            "Aegra": stack.enter_context(aegra(theirs)),
        }
        count = int(sys.argv[1]) if sys.argv[1:] else ROUNDS
        _, *rounds = [
            {name: server.measure() for name, server in servers.items()} for _ in range(count + 1)
        ]
        assert "Traceback" not in cluster.output, cluster.output
    for name in servers:
        for column, (what, unit, target) in enumerate(
            [("first token", "ms", {"at_most": 0.8}), ("turns a second", "", {"at_least": 2})]
        ):
            report(
                f"{name}: {what}",
                statistics.median(measured[name][column] for measured in rounds),
                unit,
            )
            if name != "Aegra":
                ratios = [measured[name][column] / measured["Aegra"][column] for measured in rounds]
                report(f"    against Aegra {spread(ratios)}", statistics.median(ratios), **target)


if __name__ == "__main__":
    main()
