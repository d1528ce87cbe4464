from typing import TYPE_CHECKING

import click

from accounts import scope
from accounts.errors import Invalid

if TYPE_CHECKING:
    from accounts.models import Member, Organisation

org = click.option("--org", default="default", show_default=True, help="The organisation.")
members_org = click.option("--org", help="Refuse unless the member is in this organisation.")


def organisation_named(name: str) -> "Organisation":
    from accounts import members
    from accounts.models import Organisation

    if name == members.DEFAULT_ORGANISATION:
        return members.ensure_organisation()
    with scope.everywhere():
        if organisation := Organisation.objects.filter(name=name).first():
            return organisation
    raise Invalid(f"There is no organisation called {name}.")


def member_named(name: str, organisation: str | None = None) -> "Member":
    from accounts.models import Member

    with scope.everywhere():
        found = Member.objects.filter(username__iexact=name).select_related("organisation").first()
    if found is None or organisation not in {None, found.organisation.name}:
        raise Invalid(f"There is no member called {name}; add one with `agentstate user add`.")
    return found
