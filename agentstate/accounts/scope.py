"""Scopes: whom a transaction works for. Row-level security shows it only that party's rows.

Every query runs inside one of the context managers here. Each is a `transaction.atomic`, and they
nest: an inner scope lasts for its block. Leaving the outermost one commits, and returns the
connection to the pool.

A block whose statements need not commit together may pass `atomic=False`. It joins a transaction
that is open, and otherwise begins none: see `connections.each_statement_with`.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from django.db import connection, transaction

from agentstate.core import activity, database
from agentstate.core.connections import each_statement_with

if TYPE_CHECKING:
    from agentstate.accounts.models import Member

_SETTINGS = ("agentstate.organisation", "agentstate.member")
_SET_SCOPE = "SELECT set_config('{}', %s, true), set_config('{}', %s, true)".format(*_SETTINGS)


class _Scope(NamedTuple):
    """The two settings that the functions in scope.sql read."""

    organisation: str = ""
    member: str = ""


class _ThisThread(threading.local):
    scope = _Scope()  # Django gives each thread its own connection.


_this_thread = _ThisThread()


def of_member(member: "Member", *, atomic: bool = True) -> AbstractContextManager[None]:
    """Show only what the member owns, has been granted, or shares with their organisation."""
    return _entered(_Scope(f"{member.organisation_id:d}", f"{member.pk:d}"), atomic)


def of_organisation(organisation_id: int, *, atomic: bool = True) -> AbstractContextManager[None]:
    """Show all of one organisation. For workers, and for code that has checked the right."""
    return _entered(_Scope(f"{organisation_id:d}"), atomic)


def set_by_function(organisation_id: int) -> AbstractContextManager[None]:
    """`of_organisation`, for a block whose first statement is a function that calls `set_scope`."""
    return _entered(_Scope(f"{organisation_id:d}"), atomic=True, must_set=False)


def everywhere(*, atomic: bool = True) -> AbstractContextManager[None]:
    """Show every organisation. Only for signing in, and for the scheduler's sweeps."""
    return _entered(_Scope("*"), atomic)


@contextmanager
def _entered(scope: _Scope, atomic: bool, must_set: bool = True) -> Iterator[None]:
    try:
        if atomic or connection.in_atomic_block:
            with each_statement_with(None), _in_transaction(scope, atomic, must_set):
                yield
        else:
            with each_statement_with(dict(zip(_SETTINGS, scope, strict=True))):
                yield
    finally:
        database.release_connection()


@contextmanager
def _in_transaction(scope: _Scope, savepoint: bool, must_set: bool) -> Iterator[None]:
    outer, is_nested = _this_thread.scope, connection.in_atomic_block
    try:
        with transaction.atomic(savepoint=savepoint):
            if must_set and scope != outer:
                database.execute(_SET_SCOPE, scope)
            _this_thread.scope = scope
            yield
            if not is_nested:
                activity.report()  # Again before the commit, in case the transaction was long.
            elif scope != outer and not transaction.get_rollback():  # A rollback restores it.
                database.execute(_SET_SCOPE, outer)
    finally:
        _this_thread.scope = outer
