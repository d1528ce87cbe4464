"""What an operator would bring: PostgreSQL 15 with an ordinary role, behind a real PgBouncer."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psycopg
from psycopg.conninfo import conninfo_to_dict

from agentstate.server.embedded import programs
from agentstate.server.embedded.postgres import Postgres
from agentstate.server.embedded.service import HOST, free_port, is_free
from tests.support.cluster import ROOT, Cluster, eventually, missing


class Postgres15(Postgres):
    locale = ["--locale=C"]

    def program(self, name):
        return programs.installed("postgresql15", ["postgresql 15.*", "pgvector"]) / "bin" / name


@contextmanager
def pgbouncer(postgres, folder):
    """In transaction mode, with so few server connections that all clients share them."""
    with _pooler(postgres, folder, {"agentstate": postgres.password}, "") as port:
        yield f"postgresql://agentstate@{HOST}:{port}/agentstate"


def managed_pooler(postgres, folder, settings):
    """One that takes any role of the database, as a managed service's does. It gives its port."""
    root = conninfo_to_dict(postgres.superuser_url())
    lookup = f"auth_user = {root['user']}\n{settings}"
    return _pooler(postgres, folder, {root["user"]: root["password"]}, lookup)


@contextmanager
def _pooler(postgres, folder, passwords, settings):
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        missing("No pgbouncer: apt-get install it.")
    port = free_port()
    (folder / "users").write_text(
        "".join(f'"{name}" "{word}"\n' for name, word in passwords.items())
    )
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={HOST} port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = scram-sha-256\nauth_file = {folder}/users\npool_mode = transaction\n"
        f"default_pool_size = 3\nserver_login_retry = 0.2\nquery_wait_timeout = 3\n{settings}"
        + ("user = nobody\n" if os.geteuid() == 0 else "")
    )
    with subprocess.Popen([program, "--quiet", folder / "pgbouncer.ini"]) as process:
        try:
            eventually(lambda: not is_free(port))
            yield port
        finally:
            process.kill()


class Collector(ThreadingHTTPServer):
    """Takes OpenTelemetry's spans."""

    def __init__(self):
        class Handler(BaseHTTPRequestHandler):
            def do_POST(handler):
                self.received += handler.rfile.read(int(handler.headers["Content-Length"]))
                handler.send_response(200)
                handler.end_headers()

            def log_message(handler, *args):
                pass

        super().__init__((HOST, 0), Handler)
        self.received, self.url = b"", f"http://{HOST}:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Machines(Cluster):
    """The separate commands, each with a data folder of its own."""

    def start(self):
        self.running = {}
        for name in ("web", "worker", "scheduler"):
            self.launch(name)
        eventually(lambda: self.status("readyz") == 200, 120)

    def launch(self, name):
        options = ["--port", str(self.port)] if name == "web" else []
        own = {"AGENTSTATE_DATA": str(self.folder / name)}
        with self.log.open("a") as log:
            self.running[name] = subprocess.Popen(
                [sys.executable, "-m", "agentstate", name.split("-")[0], *options],
                env=self.environment | own,
                cwd=ROOT,
                stdout=log,
                stderr=log,
            )

    def status(self, path):
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/{path}", trust_env=False, timeout=30).status_code
        return None

    def stop(self):
        for process in self.running.values():
            process.send_signal(signal.SIGKILL)
            process.wait()

    def sql(self, query, values=None):
        with psycopg.connect(self.database.superuser_url(), autocommit=True) as database:
            cursor = database.execute(query, values)
            return cursor.fetchall() if cursor.description is not None else None
