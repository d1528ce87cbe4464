import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
from django.core.exceptions import ImproperlyConfigured

from agentstate.accounts import scope
from agentstate.core.refusals import Invalid, StartupError

if TYPE_CHECKING:
    from agentstate.accounts.models import Member, Organisation

org = click.option("--org", default="default", show_default=True, help="The organisation.")
agents = click.option(
    "--agents", "sources", multiple=True, metavar="FILE_OR_MODULE", help="Your agents."
)
members_org = click.option("--org", help="Refuse unless the member is in this organisation.")


def use_agents(sources: Sequence[str]) -> None:
    if sources:
        os.environ["AGENTSTATE_AGENTS"] = os.pathsep.join(sources)


def check_agents() -> None:
    """Load the agents and the span exporter now, so that a mistake stops the start."""
    from agentstate.runtime.definitions import registry
    from agentstate.server import monitoring

    try:
        registry.agents()
        monitoring.span_exporter()
    except (registry.AgentsError, ImproperlyConfigured) as error:
        raise StartupError(str(error)) from error


def organisation_named(name: str) -> "Organisation":
    from agentstate.accounts import members
    from agentstate.accounts.models import Organisation

    if name == members.DEFAULT_ORGANISATION:
        return members.ensure_organisation()
    with scope.everywhere():
        if organisation := Organisation.objects.filter(name=name).first():
            return organisation
    raise Invalid(f"There is no organisation called {name}.")


def member_named(name: str, organisation: str | None = None) -> "Member":
    from agentstate.accounts.models import Member

    with scope.everywhere():
        found = Member.objects.filter(username__iexact=name).select_related("organisation").first()
    if found is None or organisation not in {None, found.organisation.name}:
        raise Invalid(f"There is no member called {name}; add one with `agentstate user add`.")
    return found
