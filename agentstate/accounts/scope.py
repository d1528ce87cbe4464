"""Who a transaction works for. Row-level security shows it that party's rows, and no others.

Every query runs inside one of the context managers here. They nest: an inner scope lasts for its
block. Leaving the outermost one commits and gives the connection back to the pool.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from django.db import connections, transaction

from agentstate.core import prepared

if TYPE_CHECKING:
    from agentstate.accounts.models import Member

_BEGIN = "SET LOCAL agentstate.organisation = '{}'; SET LOCAL agentstate.member = '{}'"
_SET = """
SELECT set_config('agentstate.organisation', $1, true), set_config('agentstate.member', $2, true)
"""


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
    """Both go into SQL as they are, so each is a number, a star or empty."""
    connection = connections["default"]
    outer = getattr(connection, "agentstate_scope", None)
    is_change, is_outermost = outer != (organisation, member), not connection.in_atomic_block
    try:
        with transaction.atomic():
            if is_outermost:
                with connection.wrap_database_errors:
                    connection.connection.begin(_BEGIN.format(organisation, member))
            elif is_change:
                _apply(organisation, member)
            connection.agentstate_scope = (organisation, member)  # type: ignore[attr-defined]
            try:
                yield
            finally:
                connection.agentstate_scope = outer  # type: ignore[attr-defined]
            # After an error, rolling back to the savepoint restores the outer scope instead.
            if is_change and connection.savepoint_ids and not connection.needs_rollback:
                _apply(*(outer or ("", "")))
    finally:
        release_connection()


def _apply(organisation: str, member: str) -> None:
    prepared.rows(_SET, organisation, member)
