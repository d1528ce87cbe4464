"""Statements are held back and sent together. Nothing but the number of round trips may show it."""

import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from django.db import DataError, OperationalError, connection, transaction
from hypothesis import given
from hypothesis import strategies as st

from agentstate.accounts import scope
from agentstate.core import prepared
from agentstate.core.database.connections import Connection

SCOPE = "SELECT coalesce(current_setting('agentstate.organisation', true), '')"


class Undo(Exception):
    pass


@pytest.fixture
def table(superuser):
    name = f"scratch_{uuid.uuid4().hex}"
    superuser.execute(f"CREATE SCHEMA {name}; CREATE TABLE {name}.t (n int)")
    superuser.execute(f"GRANT ALL ON SCHEMA {name} TO PUBLIC; GRANT ALL ON {name}.t TO PUBLIC")
    yield f"{name}.t"
    superuser.execute(f"DROP SCHEMA {name} CASCADE")


@pytest.fixture
def trips(monkeypatch):
    """What each round trip held, but for the scope."""
    made, send = [], Connection.send

    def noting(self, statements):
        if statements:
            made.append([one.query for one in statements if "set_config" not in one.query])
        send(self, statements)

    monkeypatch.setattr(Connection, "send", noting)
    return made


def through_django(query):
    with connection.cursor() as cursor:
        return cursor.execute(query).fetchall()


blocks = st.recursive(
    st.sampled_from(["write", "read now", "read later", "orm write", "orm read"]),
    lambda inner: st.tuples(st.integers(1, 3), st.lists(inner, max_size=5), st.booleans()),
    max_leaves=14,
)


def test_any_nesting_of_scopes_reads_and_stores_what_it_would_statement_by_statement(table):
    read = f"SELECT count(*), ({SCOPE}) FROM {table}"

    def play(block, rows, organisation, reads):
        match block:
            case "write":
                prepared.write(f"INSERT INTO {table} VALUES (({SCOPE})::int)")
            case "orm write":
                through_django(f"INSERT INTO {table} VALUES (({SCOPE})::int) RETURNING n")
            case "read now" | "orm read":
                found = prepared.read(read) if block == "read now" else through_django(read)
                assert [*found] == [(len(rows), str(organisation))]
            case "read later":
                reads.append((prepared.read(read), (len(rows), str(organisation))))
            case (inner, parts, is_undone):
                kept, later = [*rows], []
                with suppress(Undo), scope.of_organisation(inner):
                    for part in parts:
                        kept = play(part, kept, inner, later)
                    if is_undone:
                        raise Undo
                reads += [] if is_undone else later
                return rows if is_undone else kept
        return [*rows, organisation] if block.endswith("write") else rows

    @given(st.lists(blocks, max_size=6), st.booleans())
    def check(parts, is_undone):
        prepared.write(f"DELETE FROM {table}")
        rows = play((9, parts, is_undone), [], None, reads := [])
        assert [found[0] for found, _ in reads] == [expected for _, expected in reads]
        assert sorted(n for (n,) in prepared.read(f"SELECT n FROM {table}")) == sorted(rows)
        assert prepared.read(SCOPE)[0] == ("",)

    check()


def test_writes_go_out_with_the_commit_and_reads_need_none(table, trips):
    insert = f"INSERT INTO {table} VALUES ($1)"
    with scope.everywhere():
        first, second = prepared.read("SELECT 1"), prepared.read("SELECT 2")
        assert (first[0], prepared.read("SELECT 2")[0], second[0]) == ((1,), (2,), (2,))
    with scope.everywhere():
        prepared.write(insert, 1)
        prepared.write(insert, 2)
    assert trips == [["SELECT 1", "SELECT 2"], [insert, insert]]  # One batch is a transaction.


def test_a_write_that_fails_unseen_fails_the_commit_and_what_waits_for_it(table):
    told = []

    def store():
        with scope.everywhere():
            prepared.write(f"INSERT INTO {table} VALUES (1)")
            prepared.write(f"INSERT INTO {table} VALUES (1 / $1)", 0)
            transaction.on_commit(lambda: told.append("committed"))

    with pytest.raises(DataError):
        store()
    assert (told, [*prepared.read(f"SELECT FROM {table}")]) == ([], [])


def test_the_rest_of_a_transaction_is_not_stored_after_its_connection_is_lost(table, superuser):
    def store():
        with scope.everywhere():
            ((backend,),) = prepared.write(
                f"INSERT INTO {table} VALUES (1) RETURNING pg_backend_pid()"
            )
            superuser.execute("SELECT pg_terminate_backend(%s, 5000)", [backend])
            prepared.write(f"INSERT INTO {table} VALUES (2)")

    with pytest.raises(OperationalError):
        store()
    assert not prepared.read(f"SELECT FROM {table}")


def test_rows_can_be_read_once_their_connection_has_closed():
    rows = prepared.read("SELECT interval '1 day', timestamptz 'epoch', ARRAY['é']")
    connection.close()
    connection.close_pool()
    assert [*rows] == [(timedelta(days=1), datetime(1970, 1, 1, tzinfo=UTC), ["é"])]
