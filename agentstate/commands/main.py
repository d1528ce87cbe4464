"""The `agentstate` command. Each subcommand sets Django up once its services are running."""

import sys
from contextlib import nullcontext

import click
import dotenv
import psycopg
from django.core.management import execute_from_command_line

from agentstate.commands import (
    audit,
    data,
    documents,
    init,
    make_test,
    members,
    operations,
    rehearse,
    secrets,
    serving,
    up,
)
from agentstate.core.database import OUTAGES
from agentstate.core.refusals import Refused, StartupError
from agentstate.operations import installing
from agentstate.server import startup

COMMANDS = [
    *[init.init, up.up, serving.web, serving.worker, serving.scheduler],
    *[members.user, members.key, members.analyst, audit.audit, data.import_, data.export],
    *[operations.backup, operations.restore, operations.doctor, operations.limit, secrets.secret],
    *[rehearse.rehearse, make_test.make_test, documents.documents],
]
DJANGO_COMMANDS = ["check", "dbshell", "makemigrations", "migrate", "shell", "showmigrations"]


@click.group(commands=COMMANDS, epilog=f"Django's {', '.join(DJANGO_COMMANDS)} work here too.")
@click.version_option(package_name="django-agentstate")
def agentstate() -> None:
    """A self-hosted server that makes AI agents durable."""


def main() -> None:
    startup.collect_garbage_less_often()
    try:
        _read_env_file()
        if sys.argv[1:] and sys.argv[1] in DJANGO_COMMANDS:
            _run_djangos(sys.argv[1])
        else:
            agentstate(prog_name="agentstate")
    except (StartupError, Refused) as error:
        sys.exit(f"agentstate: {error}")
    except (*OUTAGES, psycopg.OperationalError) as error:
        sys.exit(f"agentstate: The database failed: {error}")


def _run_djangos(command: str) -> None:
    with startup.opened(migrated=command == "shell") as installation:
        migrating = installing.migrating_by_hand(is_embedded=installation.has_own_database)
        with migrating if command == "migrate" else nullcontext():
            execute_from_command_line(["agentstate", *sys.argv[1:]])


def _read_env_file() -> None:
    """Load .env, so that every command uses the same settings. `$` is not interpolated."""
    try:
        dotenv.load_dotenv(".env", interpolate=False, encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "save it as UTF-8"
        raise StartupError(f"Cannot read .env: {cause}.") from error
