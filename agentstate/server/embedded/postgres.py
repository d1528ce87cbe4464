import os
import pwd
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from agentstate.server.embedded.programs import program
from agentstate.server.embedded.service import HOST, Service

SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "max_connections": "200",
    "jit": "off",
    "random_page_cost": "1.1",
    "timezone": "UTC",
    "log_min_error_statement": "panic",  # Statements hold people's messages.
}


class Postgres(Service):
    name = "postgresql"
    locale = ["--locale=C", "--locale-provider=builtin", "--builtin-locale=C.UTF-8"]

    @property
    def url(self) -> str:
        return f"postgresql://agentstate:{self.password}@{HOST}:{self.port}/agentstate"

    def superuser_url(self, database: str = "agentstate") -> str:
        password = self.folder.secret("postgresql_superuser_password")
        return f"postgresql://postgres:{password}@{HOST}:{self.port}/{database}"

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with super().in_use():
            with self.folder.locked(f"{self.name}-control"):
                self._create_database()
            yield

    def program(self, name: str) -> Path:
        return program(name)

    def launch(self, lock: int) -> subprocess.Popen:
        cluster = self.folder.path / "postgresql"
        if not cluster.exists():
            self._create_cluster(cluster, lock)
        # We hold the lock, so its writer is dead even if the id is another process's by now.
        (cluster / "postmaster.pid").unlink(missing_ok=True)
        options = [f"--{name}={value}" for name, value in SETTINGS.items()]
        return self._run("postgres", cluster, [f"--port={self.port}", *options], lock)

    def answers(self) -> bool:
        try:
            psycopg.connect(self.superuser_url("postgres"), connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True

    def _create_cluster(self, cluster: Path, lock: int) -> None:
        draft = cluster.with_suffix(".new")  # A kill in mid-initdb leaves no half cluster.
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        reader, writer = os.pipe()
        os.write(writer, self.folder.secret("postgresql_superuser_password").encode())
        os.close(writer)
        if owner := _unprivileged_user():
            os.fchown(reader, owner.pw_uid, owner.pw_gid)
        options = [
            "--username=postgres",
            f"--pwfile=/dev/fd/{reader}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            *self.locale,
        ]
        with os.fdopen(reader):
            if self._run("initdb", draft, options, lock, reader).wait():
                raise self.failure()
        draft.rename(cluster)

    def _run(self, name: str, cluster: Path, options: list[str], *keep: int) -> subprocess.Popen:
        owner = _unprivileged_user()
        if owner is None:
            return self.spawn([self.program(name), "-D", cluster, *options], pass_fds=keep)
        if cluster.stat().st_uid != owner.pw_uid:
            for path in [*cluster.rglob("*"), cluster]:
                os.chown(path, owner.pw_uid, owner.pw_gid, follow_symlinks=False)
        # That user may not cross a private home folder, but can use a folder that we opened.
        opened = os.open(cluster, os.O_RDONLY)
        identity: dict[str, Any] = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
        try:
            command = [self.program(name), "-D", f"/proc/self/fd/{opened}", *options]
            return self.spawn(command, pass_fds=[opened, *keep], cwd="/", env={}, **identity)
        finally:
            os.close(opened)

    def _create_database(self) -> None:
        with psycopg.connect(self.superuser_url("postgres"), autocommit=True) as server:
            if not server.execute("SELECT FROM pg_roles WHERE rolname = 'agentstate'").rowcount:
                create = sql.SQL("CREATE ROLE agentstate LOGIN PASSWORD {}")
                server.execute(create.format(self.password))
            if not server.execute("SELECT FROM pg_database WHERE datname = 'agentstate'").rowcount:
                server.execute("CREATE DATABASE agentstate OWNER agentstate")
        with psycopg.connect(self.superuser_url(), autocommit=True) as database:
            database.execute("CREATE EXTENSION IF NOT EXISTS vector")


def _unprivileged_user() -> pwd.struct_passwd | None:
    """The user that runs PostgreSQL when we are root, since it refuses to run as root."""
    return pwd.getpwnam("nobody") if os.geteuid() == 0 else None
