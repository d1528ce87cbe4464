import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from agentstate.accounts import scope
from agentstate.commands import options
from agentstate.core.refusals import Invalid
from agentstate.server import startup

if TYPE_CHECKING:
    from agentstate.accounts.models import Member


def _whose(command: Callable[..., None]) -> Any:
    user = click.option("--user", help="This member's own, and not the organisation's.")
    return user(click.option("--org", help="The organisation.  [default: default]")(command))


@click.group()
def secret() -> None:
    """Manage the secrets that tools read with ctx.secret."""


@secret.command("set")
@click.argument("name")
@_whose
def set_(name: str, user: str | None, org: str | None) -> None:
    """Set a secret. Its value comes from standard input."""
    value = click.prompt("Value", hide_input=True) if sys.stdin.isatty() else _piped()
    with startup.opened():
        from agentstate.accounts import secrets

        organisation_id, owner = _holder(user, org)
        secrets.store(organisation_id, name, value, owner=owner, by=None)
    click.echo(f"Set {name}.")


@secret.command()
@click.argument("name")
@_whose
def remove(name: str, user: str | None, org: str | None) -> None:
    """Remove a secret."""
    with startup.opened():
        from agentstate.accounts import secrets

        organisation_id, owner = _holder(user, org)
        secrets.remove(organisation_id, name, owner=owner, by=None)
    click.echo(f"Removed {name}.")


@secret.command("list")
@_whose
def list_(user: str | None, org: str | None) -> None:
    """Print the secrets' names."""
    with startup.opened(), scope.everywhere():
        from agentstate.accounts import secrets

        for stored in secrets.listed(*_holder(user, org)):
            click.echo(stored.name)


@secret.command()
def rotate() -> None:
    """Encrypt everything anew with the first of AGENTSTATE_ENCRYPTION_KEYS."""
    with startup.opened():
        from agentstate.operations import encrypted

        done, unreadable = encrypted.rotate()
    click.echo(f"Encrypted anew: {done:,}.")
    if unreadable:
        raise Invalid(f"No key opens {unreadable:,} more. List the earlier keys after the new one.")


def _piped() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Invalid("A secret is text in UTF-8. Encode anything else, as with base64.") from error


def _holder(user: str | None, org: str | None) -> tuple[int, "Member | None"]:
    if user:
        return (member := options.member_named(user, org)).organisation_id, member
    return options.organisation_named(org or "default").pk, None
