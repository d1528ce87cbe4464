"""Who a transaction works for. Row-level security shows it that party's rows, and no others.

Every query runs inside one of the context managers here. They nest: an inner scope lasts for its
block. Leaving the outermost one commits and gives the connection back to the pool.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from django.db import connections, transaction

if TYPE_CHECKING:
    from agentstate.accounts.models import Member


def of_member(member: "Member") -> AbstractContextManager[None]:
    """Show only what the member owns, has been granted, or shares with their organisation."""
    return _entered(f"{member.organisation_id:d}", f"{member.pk:d}")


def of_organisation(organisation_id: int) -> AbstractContextManager[None]:
    """Show all of one organisation. For workers, and for code that has checked the right."""
    return _entered(f"{organisation_id:d}", "")


def everywhere() -> AbstractContextManager[None]:
    """Show every organisation. Only for signing in, and for the scheduler's sweeps."""
    return _entered("*", "")


def release_connection() -> None:
    database = connections["default"]
    if database.connection and not database.in_atomic_block:
        database.close()


@contextmanager
def _entered(organisation: str, member: str) -> Iterator[None]:
    database: Any = connections["default"]
    scope = {"agentstate.organisation": organisation, "agentstate.member": member}
    try:
        with database.set_local(scope), transaction.atomic():
            yield
    finally:
        release_connection()
