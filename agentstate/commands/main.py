"""The `agentstate` command. Each subcommand sets Django up once its services are running."""

import sys

import click
from django.core.management import execute_from_command_line

from agentstate.commands import audit, data, members, operations, serving, up
from agentstate.core.refusals import Refused, StartupError
from agentstate.server import startup

COMMANDS = [
    *[up.up, serving.web, serving.worker, serving.scheduler],
    *[members.user, members.key, members.analyst, audit.audit, data.import_, data.export],
    *[operations.backup, operations.restore, operations.doctor, operations.limit],
]
DJANGO_COMMANDS = ["check", "dbshell", "makemigrations", "migrate", "shell", "showmigrations"]


@click.group(commands=COMMANDS, epilog=f"Django's {', '.join(DJANGO_COMMANDS)} work here too.")
@click.version_option(package_name="django-agentstate")
def agentstate() -> None:
    """A self-hosted server that makes AI agents durable."""


def main() -> None:
    try:
        if sys.argv[1:] and sys.argv[1] in DJANGO_COMMANDS:
            with startup.opened(migrated=sys.argv[1] == "shell"):
                execute_from_command_line(["agentstate", *sys.argv[1:]])
        else:
            agentstate(prog_name="agentstate")
    except (StartupError, Refused) as error:
        sys.exit(f"agentstate: {error}")
