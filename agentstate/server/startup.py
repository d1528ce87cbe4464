"""What every command does first: find its secrets, start its services and set Django up."""

import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Literal

import django
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from agentstate.core.refusals import StartupError
from agentstate.operations import installing
from agentstate.server.embedded.folder import DataFolder
from agentstate.server.embedded.postgres import Postgres
from agentstate.server.embedded.service import Service
from agentstate.server.embedded.valkey import Valkey


@dataclass
class Installation:
    folder: DataFolder
    embedded: list[Service] = field(default_factory=list)
    privileged_url: str = ""  # The most powerful way into the database that we were given.

    @property
    def has_own_database(self) -> bool:
        return any(isinstance(service, Postgres) for service in self.embedded)


def collect_garbage_less_often() -> None:
    """Raise the GC threshold. At the default, it repeatedly scans every module and open stream."""
    gc.set_threshold(20_000)


@contextmanager
def opened(
    folder: DataFolder | None = None,
    *,
    broker: Literal["checked", "unchecked"] | None = None,
    migrated: bool = True,
    is_serving: bool = False,
) -> Iterator[Installation]:
    """Settings come from the environment, so child processes inherit what is decided here."""
    installation = Installation(folder or DataFolder.default())
    os.environ["DJANGO_SETTINGS_MODULE"] = "agentstate.settings"
    os.environ["AGENTSTATE_DATA"] = str(installation.folder.path)
    if not os.environ.get("AGENTSTATE_SECRET_KEY"):
        os.environ["AGENTSTATE_SECRET_KEY"] = installation.folder.secret("secret_key")
    if not (is_serving or os.environ.get("AGENTSTATE_URL")):  # Links lead to where `up` serves.
        os.environ["AGENTSTATE_URL"] = installation.folder.remember("url", lambda url: url or "")

    with ExitStack() as stack:

        def embed(service: Service, variable: str) -> None:
            stack.enter_context(service.in_use())
            installation.embedded.append(service)
            os.environ[variable] = service.url

        if url := os.environ.get("DATABASE_URL"):
            installing.check_database(url)
            installation.privileged_url = url
        else:
            embed(postgres := Postgres(installation.folder), "DATABASE_URL")
            installation.privileged_url = postgres.superuser_url()

        if broker == "checked" and (url := os.environ.get("REDIS_URL")):
            installing.check_broker(url)
        elif not os.environ.get("REDIS_URL"):
            # Any command tells a running server that it is at work: see core.activity.
            has_one = (installation.folder.path / f"{Valkey.name}.pid").exists()
            if broker or (has_one and Valkey(installation.folder).is_alive()):
                embed(Valkey(installation.folder), "REDIS_URL")

        try:
            django.setup()
        except ImproperlyConfigured as error:
            raise StartupError(str(error)) from error
        stack.callback(connection.close_pool)  # type: ignore[attr-defined]
        if migrated:
            installing.migrate(is_serving=is_serving, is_embedded=installation.has_own_database)
        yield installation
