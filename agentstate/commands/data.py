import sys
from pathlib import Path
from typing import IO

import click

from agentstate.accounts import scope
from agentstate.commands import options
from agentstate.core.refusals import Invalid
from agentstate.server import startup

user = click.option("--user", "name", required=True, help="Whose conversations they are.")


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@user
@options.members_org
def import_(file: Path, name: str, org: str | None) -> None:
    """Import chats from ChatGPT, Claude, Claude Code, Codex, Open WebUI, LibreChat or here.

    Lists of messages work too.
    Exits with 1 if anything in it could not be imported.
    """
    with startup.opened(), file.open("rb") as opened:
        from agentstate.conversations.importing import imports

        job = imports.run_now(
            opened, file.name, file.stat().st_size, by=options.member_named(name, org)
        )
    if job.handled or not job.detail:
        click.echo(job.summary)
    for problem in [*job.problems, *job.notes]:
        click.echo(problem, err=True)
    if job.detail:
        raise Invalid(job.detail)
    sys.exit(1 if job.problems else 0)


@click.command()
@click.argument("file", type=click.File("wb", atomic=True), default="-")
@user
@click.option(
    "--format", "form", type=click.Choice(["json", "md"]), default="json", show_default=True
)
@options.members_org
def export(file: IO[bytes], name: str, form: str, org: str | None) -> None:
    """Write a member's conversations to FILE, or to standard output."""
    with startup.opened():
        from agentstate.conversations import access, exporting

        member = options.member_named(name, org)
        with scope.of_member(member):
            conversations = list(member.conversations.order_by("created_at", "pk"))
        if form == "json":
            file.writelines(chunk.encode() for chunk in exporting.as_json(conversations, by=member))
            return
        for conversation in conversations:
            with scope.of_member(member):
                access.open_for(member, conversation, is_use=False)
                file.write(f"{exporting.as_markdown(conversation.branch)}\n".encode())
