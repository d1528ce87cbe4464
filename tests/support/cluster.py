"""A real `agentstate up`, with its own data folder, to use over HTTP and to kill."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest

from agentstate.server.embedded.folder import DataFolder
from agentstate.server.embedded.postgres import Postgres
from agentstate.server.embedded.service import free_port
from agentstate.server.embedded.valkey import Valkey
from agentstate_client import Client

ROOT = Path(__file__).parent.parent.parent
AIRLINE = Path(
    os.environ.get("SHARED_DATA", ROOT.parent / "shared/data"), "airline-conversations.json"
)
CASES = AIRLINE.parent.parent / "cases"
ENDED = {"completed", "failed", "cancelled"}
TLS = httpx.create_ssl_context()  # Unused over HTTP, but each client would take 50 ms to make one.


def eventually(check, seconds=30, pause=0.05):
    began = time.monotonic()
    while not (found := check()):
        if (waited := time.monotonic() - began) > seconds:
            raise TimeoutError(f"Still {found!r} after {seconds} seconds.")
        time.sleep(max(pause, min(waited / 10, 0.4)))  # Asking takes time from what it waits for.
    return found


def missing(what):
    """Skip a test that lacks something, except in CI, where every test must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def examples_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def example_in(page, number=0):
    return examples_in(page, "python")[number]


def clean_environment():
    ours = ("AGENTSTATE_", "DATABASE_URL", "REDIS_URL", "EMAIL_", "DJANGO_", "OPENAI_", "OTEL_")
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "AGENTSTATE_CACHE" or not name.startswith(ours)
    }
    # Left to itself, distillation would take replies that a test has scripted for a run.
    return kept | {"AGENTSTATE_DISTIL_AFTER": "3600"}


class Api:
    def __init__(self, url, key):
        headers = {"Authorization": f"Bearer {key}"}
        client = httpx.Client(
            base_url=f"{url}/api/v1/", headers=headers, timeout=60, trust_env=False, verify=TLS
        )
        self.get, self.post, self.put, self.delete = (
            client.get,
            client.post,
            client.put,
            client.delete,
        )

    def read(self, path, **params):
        return self.get(path, params=params or None).raise_for_status().json()

    def write(self, path, **body):
        return self.post(path, json=body).raise_for_status().json()

    def all(self, path, **params):
        page = self.read(path, **params)
        return page["results"] + (self.all(page["next"]) if page["next"] else [])

    def ask(self, agent, content):
        return self.send(self.write("conversations/", agent=agent)["id"], content)

    def send(self, conversation, content):
        return self.write(f"conversations/{conversation}/messages/", content=content)["run"]

    def wait_for(self, run, status, seconds=30):
        def reached():
            found = self.read(f"runs/{run['id']}/")
            assert found["status"] == status or found["status"] not in ENDED, found
            return found["status"] == status and found

        return eventually(reached, seconds)

    def messages(self, run):
        return self.all(f"conversations/{run['conversation']}/messages/")


class Cluster:
    python, cwd = sys.executable, ROOT

    def __init__(self, folder, *options, copy_of=None, **environment):
        """With `copy_of`, from the fixture `demo_data`, it starts in half the time."""
        self.folder, self.options, self.port = Path(folder), options, free_port()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = self.folder / "up.log"
        self.environment = clean_environment() | {
            "AGENTSTATE_DATA": str(self.folder / "data"),
            **{name: str(value) for name, value in environment.items()},
        }
        self.process, self.keys, self.cookies = None, {}, {}
        if copy_of:
            shutil.copytree(copy_of, self.folder / "data")
            self.keys = json.loads((copy_of / "keys.json").read_text())

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        command = [self.python, "-m", "agentstate", "up", "--port", str(self.port)]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, self.options)],
                env=self.environment,
                cwd=self.cwd,
                stdout=log,
                stderr=log,
            )
        decided = re.compile("Ctrl-C|process ended")
        eventually(lambda: decided.search(self.output) or self.process.poll() is not None, 300)
        assert (self.process.poll(), "Ctrl-C" in self.output) == (None, True), self.output

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            self.process.wait(60)

    @property
    def output(self):
        return self.log.read_text()

    def processes(self, *words):
        """The supervisor's descendants whose command line has each of the words."""
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if process.cmdline() and all(word in " ".join(process.cmdline()) for word in words):
                    found.append(process)
        return found

    def workers(self):
        return self.processes("agentstate.server.processes", " worker")

    def kill_everything(self):
        self.process.send_signal(signal.SIGSTOP)  # Or it would start them again.
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.kill()
        self.process.wait()

    def run(self, *arguments, check=True, input=None):
        done = subprocess.run(
            [self.python, "-m", "agentstate", *map(str, arguments)],
            env=self.environment,
            cwd=self.cwd,
            input=input,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not (check and done.returncode), done.stderr
        return done

    def member(self, name, role="user"):
        self.run("user", "add", name, "--role", role)
        return self.api(name)

    def key(self, name):
        if name not in self.keys:
            self.keys[name] = self.run("key", name).stdout.strip()
        return self.keys[name]

    def api(self, name):
        return Api(self.url, self.key(name))

    def client(self, name):
        return Client(self.url, self.key(name))

    def password(self, name):
        return re.search(rf"{name} +(\S+)", self.output)[1]

    def service(self, kind):
        service = kind(DataFolder(self.folder / "data"))
        service.port = int(service.folder.remember(f"{service.name}_port", lambda known: known))
        return service

    @property
    def postgres(self):
        return self.service(Postgres)

    @property
    def valkey(self):
        return self.service(Valkey)

    @property
    def joining(self):
        """The environment of a separate process that works with this cluster."""
        return self.environment | {
            "DATABASE_URL": self.postgres.url,
            "REDIS_URL": self.valkey.url,
            "AGENTSTATE_SECRET_KEY": DataFolder(self.folder / "data").secret("secret_key"),
            "AGENTSTATE_STORAGE": str(self.folder / "data/files"),
        }

    def sql(self, query, values=None):
        with psycopg.connect(self.postgres.superuser_url(), autocommit=True) as database:
            cursor = database.execute(query, values)
            return cursor.fetchall() if cursor.description is not None else None
