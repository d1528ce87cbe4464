import sys

import click

from agentstate.accounts import scope
from agentstate.commands import options
from agentstate.server import startup


@click.group()
def audit() -> None:
    """Check and export the audit record."""


@audit.command()
@click.option("--head", "known", help="A head printed earlier by `audit head`.")
@options.org
def verify(known: str | None, org: str) -> None:
    """Name the first altered, removed or reordered event. Exits with 1 if there is one."""
    with startup.opened():
        from agentstate.audit.chain import Head
        from agentstate.runtime.control import verification

        organisation = options.organisation_named(org)
        head = None if known is None else Head.parse(known)
        verdict = verification.verify(organisation.pk, by=None, known=head)
    click.echo(verdict)
    sys.exit(1 if verdict.problem else 0)


@audit.command()
@options.org
def head(org: str) -> None:
    """Print the chain's head. Keep it where the database's admins cannot reach."""
    with startup.opened():
        from agentstate.audit import chain

        organisation = options.organisation_named(org)
        chain.seal(organisation.pk)
        with scope.of_organisation(organisation.pk):
            click.echo(chain.head(organisation.pk))


@audit.command()
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True
)
@options.org
def export(form: str, org: str) -> None:
    """Write every event to standard output, newest first."""
    with startup.opened():
        from agentstate.audit import export as exporting
        from agentstate.audit.explorer import Query

        for chunk in exporting.export(Query(options.organisation_named(org).pk), form, by=None):
            sys.stdout.buffer.write(chunk.encode())
