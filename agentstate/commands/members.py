import secrets
from datetime import timedelta

import click

from agentstate.accounts import scope
from agentstate.commands import options
from agentstate.server import startup


@click.group()
def user() -> None:
    """Manage members."""


@user.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["user", "auditor", "reviewer", "admin"]),
    default="user",
    show_default=True,
)
@click.option("--email", default="", help="Where notifications go.")
@click.option("--manager", metavar="NAME", help="The member who is their manager.")
@options.org
def add(name: str, role: str, email: str, manager: str | None, org: str) -> None:
    """Add a member, and the organisation if it is new. Prints a generated password."""
    with startup.opened():
        from agentstate.accounts import members

        password = secrets.token_hex(10)
        with scope.everywhere():  # A refused member leaves no empty organisation behind.
            organisation = members.ensure_organisation(org)
            with scope.of_organisation(organisation.pk):
                found = members.named(manager) if manager else None
            members.add_member(
                organisation, name, role=role, password=password, email=email, manager=found
            )
        click.echo(f"Added {name} to {org} as {role}. Password: {password}")


@user.command()
@click.argument("name")
@options.members_org
@click.option("--undo", is_flag=True, help="Run the undos that are owed for them now.")
def remove(name: str, org: str | None, undo: bool) -> None:
    """End a member's sign-ins, keys and runs. What they wrote stays."""
    with startup.opened(), scope.everywhere():
        from agentstate.accounts import members
        from agentstate.runtime.control import undos

        member = options.member_named(name, org)
        if member.is_active or not undo:
            members.remove(member, by=None)
            click.echo(f"Removed {name}.")
        if undo:
            click.echo(
                f"Undos that the workers will now run: {undos.run_owed_now(member, by=None)}."
            )
        elif owed := undos.owed_for(member).count():
            click.echo(f"Undos still owed for them: {owed}. To run those now, repeat with --undo.")


@user.command()
@click.argument("name")
@options.members_org
def link(name: str, org: str | None) -> None:
    """Print a link with which a member chooses a new password."""
    with startup.opened(), scope.everywhere():
        from agentstate.accounts import passwords

        click.echo(passwords.link_for(options.member_named(name, org), by=None))


@user.command()
@click.argument("name")
@options.members_org
def reset_authenticator(name: str, org: str | None) -> None:
    """Let a member who has lost their authenticator app sign in without a code."""
    with startup.opened(), scope.everywhere():
        from agentstate.accounts import members

        members.reset_second_factor(options.member_named(name, org), by=None)
        click.echo(f"{name} now signs in without a code.")


@user.command()
@click.argument("name")
@options.members_org
@click.confirmation_option(prompt="This cannot be undone. Erase them?")
def erase(name: str, org: str | None) -> None:
    """Remove a member's content everywhere, and their name."""
    with startup.opened():
        from agentstate.conversations import storage
        from agentstate.runtime.privacy import erasure

        erasure.erase(options.member_named(name, org), by=None)
        storage.remove_discarded()  # No scheduler may be running.
        click.echo(f"Erased {name}.")


@click.command()
@click.argument("name")
@click.option("--scope", "scopes", multiple=True, help="What it may reach; by default, all.")
@click.option("--days", type=click.IntRange(1, 36_500), help="It expires after this long.")
@click.option("--service", is_flag=True, help="It may act for any end user. NAME must be an admin.")
@options.members_org
def key(
    name: str, scopes: tuple[str, ...], days: int | None, service: bool, org: str | None
) -> None:
    """Print a new API key for a member."""
    with startup.opened():
        from agentstate.accounts import keys
        from agentstate.accounts.models import KeyScope

        member = options.member_named(name, org)
        with scope.of_member(member):
            secret = keys.create_key(
                member,
                label="From the command line",
                by=None,
                scopes=scopes or KeyScope.values,
                lifetime=timedelta(days) if days else None,
                is_service=service,
            )
        click.echo(secret)


@click.command()
@click.argument("name")
@click.option("--revoke", is_flag=True, help="Take the access away again.")
@options.org
def analyst(name: str, revoke: bool, org: str) -> None:
    """Print a read-only database URL for one organisation's SQL views."""
    with startup.opened() as opened:
        from agentstate.operations import analysts

        organisation = options.organisation_named(org)
        if revoke:
            analysts.revoke(organisation, name, privileged_url=opened.privileged_url)
        else:
            click.echo(analysts.grant(organisation, name, privileged_url=opened.privileged_url))
