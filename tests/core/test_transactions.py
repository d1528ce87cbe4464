"""Scopes nest like `transaction.atomic`, on Django's own backend and pool."""

import uuid
from contextlib import suppress

import pytest
from django.db import DataError, OperationalError, connection, transaction
from hypothesis import given
from hypothesis import strategies as st
from psycopg import Cursor
from psycopg.pq import TransactionStatus

from agentstate import Agent, Call, tool
from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations.models import Branch, Conversation
from agentstate.core import database
from agentstate.core.connections import prepared_statements
from agentstate.runtime.models import Run
from tests.support.people import Team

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


blocks = st.recursive(
    st.sampled_from(["write", "read"]),
    lambda inner: st.tuples(st.integers(1, 3), st.lists(inner, max_size=5), st.booleans()),
    max_leaves=14,
)


def test_any_nesting_of_scopes_restores_the_outer_one_and_undoes_only_its_own_writes(table):
    def play(block, rows, organisation):
        match block:
            case "write":
                database.execute(f"INSERT INTO {table} VALUES (({SCOPE})::int)")
                return [*rows, organisation]
            case "read":
                found = database.fetch_one(f"SELECT count(*), ({SCOPE}) FROM {table}")
                assert found == (len(rows), str(organisation))
                return rows
            case (inner, parts, is_undone):
                kept = rows
                with suppress(Undo), scope.of_organisation(inner):
                    for part in parts:
                        kept = play(part, kept, inner)
                    if is_undone:
                        raise Undo
                return rows if is_undone else kept

    @given(st.lists(blocks, max_size=6), st.booleans())
    def check(parts, is_undone):
        database.execute(f"DELETE FROM {table}")
        rows = play((9, parts, is_undone), [], None)
        assert sorted(n for (n,) in database.fetch_all(f"SELECT n FROM {table}")) == sorted(rows)
        assert database.fetch_value(SCOPE) == ""

    check()


def test_a_scope_does_not_outlast_its_block_in_a_transaction_that_has_none():
    with transaction.atomic():
        with scope.everywhere():
            assert database.fetch_value(SCOPE) == "*"
        assert database.fetch_value(SCOPE) == ""
    database.release_connection()


def test_a_write_raises_its_own_error(table):
    with scope.everywhere():
        with pytest.raises(DataError), transaction.atomic():
            database.execute(f"INSERT INTO {table} VALUES (1 / %s)", [0])
        database.execute(f"INSERT INTO {table} VALUES (2)")
    assert database.fetch_all(f"SELECT n FROM {table}") == [(2,)]


def test_the_rest_of_a_transaction_is_not_stored_after_its_connection_is_lost(table, superuser):
    def store():
        with scope.everywhere():
            insert = f"INSERT INTO {table} VALUES (1) RETURNING pg_backend_pid()"
            backend = database.fetch_value(insert)
            superuser.execute("SELECT pg_terminate_backend(%s, 5000)", [backend])
            database.execute(f"INSERT INTO {table} VALUES (2)")

    with pytest.raises(OperationalError):
        store()
    assert not database.fetch_all(f"SELECT FROM {table}")


def test_no_connection_is_held_outside_a_transaction():
    with scope.everywhere():
        assert connection.connection
    assert connection.connection is None
    database.execute("SELECT")
    assert connection.connection is None


def test_the_orms_statements_are_prepared_only_where_that_is_asked_for():
    with scope.everywhere():
        for _ in range(3):
            Member.objects.filter(password_links=7).exists()
            with prepared_statements():
                Member.objects.filter(external_id="7").exists()
        prepared = str(database.fetch_all("SELECT statement FROM pg_prepared_statements"))
    assert '"external_id" = $' in prepared
    assert '"password_links" = ' not in prepared


def test_a_tools_own_sql_binds_as_in_any_django_project(user, load):
    @tool(effect="transactional")
    def own_sql() -> str:
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL application_name = %s", ["mine"])  # Not on the server.
            return cursor.execute("SHOW application_name").fetchone()[0]

    def step(turn):
        return Call("own_sql", {}) if turn.last.role == "user" else turn.last.content

    chat = user.chat(load(Agent("sql", step=step, tools=[own_sql])))
    chat.say("Go")
    assert chat.contents()[-1] == "mine"


def test_a_scope_with_no_transaction_confines_each_statement_and_outlasts_none(team, user):
    stranger = Team().add("user").member
    with scope.of_organisation(user.member.organisation_id, atomic=False):
        assert list(Member.objects.all()) == [user.member]
        assert connection.connection.info.transaction_status == TransactionStatus.IDLE
        with transaction.atomic():  # As the ORM begins one, in `bulk_create` and `delete`.
            assert list(Member.objects.all()) == [user.member]
        with scope.of_organisation(stranger.organisation_id):
            assert list(Member.objects.all()) == [stranger]
        assert list(Member.objects.all()) == [user.member]
        same_session = Cursor(connection.connection)
        assert same_session.execute(SCOPE).fetchone() == ("",)
    assert connection.connection is None
    assert database.fetch_value(SCOPE) == ""


def test_a_scope_with_no_transaction_commits_each_write_unless_it_joins_one(table):
    def write_and_fail(number):
        with scope.everywhere(atomic=False):
            database.execute(f"INSERT INTO {table} VALUES (%s)", [number])
            raise Undo

    with suppress(Undo):
        write_and_fail(1)
    with suppress(Undo), scope.everywhere():
        write_and_fail(2)
    with pytest.raises(DataError), scope.everywhere(atomic=False):
        database.execute(f"INSERT INTO {table} VALUES (1 / %s)", [0])
    assert database.fetch_all(f"SELECT n FROM {table}") == [(1,)]


def test_a_pipeline_raises_a_writes_error_by_its_end_and_stores_none_of_them(table):
    def store(divisor):
        with scope.everywhere(), database.pipeline():
            database.execute(f"INSERT INTO {table} VALUES (1)")
            database.execute(f"INSERT INTO {table} VALUES (2 / %s)", [divisor])

    with pytest.raises(DataError):
        store(0)
    store(1)
    assert database.fetch_all(f"SELECT n FROM {table} ORDER BY n") == [(1,), (2,)]


def test_a_join_gives_the_same_instances_as_the_orm(user):
    chat = user.chat()
    run_id = chat.say("Keep \x00 and {braces}")["id"]
    joins = """
        FROM runtime_run JOIN accounts_member ON accounts_member.id = sender_id
        JOIN conversations_conversation ON conversations_conversation.id = conversation_id
        JOIN conversations_branch ON conversations_branch.id = branch_id WHERE runtime_run.id = %s
    """
    with scope.everywhere():
        Conversation.objects.filter(runs=run_id).update(metadata={"note": "\x00"})
        models = (Run, Member, Conversation, Branch)
        assert database.fetch_joined(models, joins, [uuid.uuid4()]) is None
        for found in database.fetch_joined(models, joins, [run_id]):
            expected = type(found).objects.get(pk=found.pk)
            for field in found._meta.concrete_fields:
                assert getattr(found, field.attname) == getattr(expected, field.attname)
