"""Checks the database and the broker that an operator gave, and brings the schema up to date."""

import hmac
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg
import redis
from django.conf import settings
from django.core.management import call_command
from django.db import ProgrammingError, connection
from django.db.migrations.executor import MigrationExecutor
from psycopg import sql

from agentstate.core import valkey
from agentstate.core.connections import PASSWORD_FROM, Connection
from agentstate.core.refusals import StartupError

CONFINED_ROLE = "agentstate_app"
CONFINED = "AGENTSTATE_DATABASE_CONFINED"  # Tells the settings how to connect as that role.
MIGRATION_LOCK = 0xA6E7_57A7E
_LOCK, _TRY_TO_LOCK = "SELECT pg_advisory_xact_lock(%s)", "SELECT pg_try_advisory_xact_lock(%s)"
_SEARCH_PATH = "current_setting('search_path')"


def check_database(url: str) -> None:
    os.environ.pop(CONFINED, None)
    try:
        with _connect(url) as database:
            if database.info.server_version < 15_00_00:
                raise StartupError("The database in DATABASE_URL must be PostgreSQL 15 or newer.")
            schema = _require_pgvector(database)
            _put_on_search_path(database, schema)
            powers = database.execute(
                "SELECT rolsuper, rolbypassrls FROM pg_roles WHERE rolname = current_user"
            ).fetchone()
            if powers and any(powers):
                _add_confined_role(database, schema)
                os.environ[CONFINED] = json.dumps(_confined_login(database, url))
    except psycopg.ProgrammingError as error:  # Its message may quote the password.
        raise StartupError(
            "DATABASE_URL should look like postgresql://USER:PASSWORD@HOST:PORT/NAME."
        ) from error
    except psycopg.OperationalError as error:
        cause = str(error).splitlines()[0].removeprefix("connection failed: ")
        raise StartupError(f"Cannot reach the database in DATABASE_URL: {cause}.") from error


def _connect(url: str, **options: str) -> Connection:
    return Connection.connect(url, autocommit=True, connect_timeout=30, **options)


def _value(database: psycopg.Connection, expression: str) -> str:
    return str(database.execute(f"SELECT {expression}").fetchall()[0][0] or "")


def _require_pgvector(database: psycopg.Connection) -> str:
    """Create the pgvector extension if it is missing. Returns the quoted name of its schema."""
    schema = "(SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector')"
    if not _value(database, schema):
        try:
            database.execute("CREATE EXTENSION vector")
        except psycopg.errors.UniqueViolation:  # Another process has just done it.
            pass
        except psycopg.DatabaseError as error:
            raise StartupError(
                "The database in DATABASE_URL needs pgvector: install it, and have a "
                "superuser run CREATE EXTENSION vector there."
            ) from error

    return _value(database, schema)


def _put_on_search_path(database: psycopg.Connection, schema: str) -> None:
    """Supabase keeps pgvector in the schema `extensions`."""
    if _value(database, "to_regtype('vector')::text"):
        return
    path = f"{_value(database, _SEARCH_PATH)}, {schema}"
    _set_search_path(database, _value(database, "current_user"), path)
    database.execute(f"SET search_path = {path}")
    if not _value(database, "to_regtype('vector')::text"):
        raise StartupError(f"The role in DATABASE_URL needs USAGE on pgvector's schema, {schema}.")


def _set_search_path(database: psycopg.Connection, role: str, path: str) -> None:
    names = sql.Identifier(role), sql.Identifier(_value(database, "current_database()"))
    alter = sql.SQL("ALTER ROLE {} IN DATABASE {} SET search_path = {}")
    with database.transaction():
        database.execute(_LOCK, [MIGRATION_LOCK])
        database.execute(alter.format(*names, sql.SQL(path)))


def _add_confined_role(database: psycopg.Connection, pgvector_schema: str) -> None:
    """Make a role that row-level security applies to, since this one bypasses it."""
    # By name: granting to the keyword `current_user` crashes some versions of Supabase.
    role, owner = sql.Identifier(CONFINED_ROLE), sql.Identifier(_value(database, "current_user"))
    try:
        with database.transaction():
            database.execute(_LOCK, [MIGRATION_LOCK])
            exists = "SELECT FROM pg_roles WHERE rolname = %s"
            if not database.execute(exists, [CONFINED_ROLE]).rowcount:
                database.execute(sql.SQL("CREATE ROLE {}").format(role))
                database.execute(sql.SQL("GRANT {} TO {}").format(role, owner))
            usage = sql.SQL("GRANT USAGE ON SCHEMA {} TO {}")
            database.execute(usage.format(sql.SQL(pgvector_schema), role))
            database.execute(sql.SQL("GRANT ALL ON SCHEMA public TO {}").format(role))
    except psycopg.errors.InsufficientPrivilege as error:
        raise StartupError(
            "The role in DATABASE_URL bypasses row-level security; use one without BYPASSRLS."
        ) from error


def _confined_login(database: psycopg.Connection, url: str) -> dict[str, str]:
    """Connection options that log in as the confined role, checked by connecting with them."""
    switch = {"options": f"{database.info.options} -c role={CONFINED_ROLE}".strip()}
    if _is_confined(url, switch):
        return switch
    # A pooler refuses that option, or drops it without a word. So the role signs in itself.
    _, dot, project = database.info.user.partition(".")  # Supabase's pooler routes by this.
    password = hmac.digest(database.info.password.encode(), b"agentstate", "sha256").hex()
    login = {"user": f"{CONFINED_ROLE}{dot}{project}", "password": password}
    if _is_confined(url, login):
        return login
    if database.info.password and not os.environ.get(PASSWORD_FROM):
        with suppress(psycopg.errors.InsufficientPrivilege), database.transaction():
            _set_search_path(database, CONFINED_ROLE, _value(database, _SEARCH_PATH))
            alter = sql.SQL("ALTER ROLE {} LOGIN PASSWORD {}")
            database.execute(alter.format(sql.Identifier(CONFINED_ROLE), password))
        if _is_confined(url, login):
            return login
    raise StartupError(
        "The role in DATABASE_URL bypasses row-level security, and its pooler lets "
        f"{CONFINED_ROLE} not connect. Use a direct address, or a role without BYPASSRLS."
    )


def _is_confined(url: str, options: dict[str, str]) -> bool:
    with suppress(psycopg.OperationalError), _connect(url, **options) as database:
        return _value(database, "current_user") == CONFINED_ROLE
    return False


def check_broker(url: str) -> None:
    try:
        with redis.Redis.from_url(url, socket_timeout=5, socket_connect_timeout=5) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        raise StartupError(f"Cannot reach Valkey or Redis in REDIS_URL: {error}") from error


def migrate(*, is_serving: bool = False, is_embedded: bool = False) -> None:
    """Apply migrations. Refuse a schema that is too new or, when serving, was changed by hand."""
    from agentstate.operations import schema

    try:
        executor = MigrationExecutor(connection)
    except ProgrammingError as error:
        if not isinstance(error.__cause__, psycopg.errors.InsufficientPrivilege):
            raise
        raise StartupError(
            "The database's tables belong to another role than the one in DATABASE_URL."
        ) from error
    with _migration_lock():
        schema.require_not_newer()
        if executor.migration_plan(executor.loader.graph.leaf_nodes()) or not schema.is_recorded():
            _require_no_older_process(is_embedded)
            with schema.recording():
                call_command("migrate", verbosity=0, skip_checks=True)
        if is_serving:
            schema.require_unchanged()
    connection.close()


@contextmanager
def migrating_by_hand(*, is_embedded: bool = False) -> Iterator[None]:
    from agentstate.operations import schema

    with _migration_lock():
        _require_no_older_process(is_embedded)
        with schema.recording():
            yield


def _require_no_older_process(is_embedded: bool) -> None:
    """Refuse to upgrade while any process is alive.

    A process announces itself only after it has migrated, so any that is listed runs older code.
    """
    from agentstate.operations import schema
    from agentstate.runtime.reporting import presence

    if not schema.is_upgrade() or (is_embedded and not settings.REDIS_URL):  # Then nothing runs.
        return
    if not settings.REDIS_URL:
        raise StartupError(
            "The database needs an upgrade. Set REDIS_URL, or use `agentstate up`, so that it can "
            "be checked that no older process is still running."
        )
    try:
        names = presence.still_alive()
    except valkey.OUTAGES as error:
        raise StartupError(
            f"The upgrade needs Valkey, to look for older processes: {error}"
        ) from error
    if names:
        raise StartupError(
            "The database needs an upgrade, but processes of an older version are still running: "
            f"{', '.join(names)}. Stop them all, back up, and start again. Nothing was changed."
        )


@contextmanager
def _migration_lock() -> Iterator[None]:
    """Hold a lock, so that a command never checks a schema while another is migrating it."""
    with Connection.connect(os.environ["DATABASE_URL"], prepare_threshold=None) as guard:
        while not guard.execute(_TRY_TO_LOCK, [MIGRATION_LOCK]).fetchall()[0][0]:
            guard.rollback()  # Those who wait must leave a pooler's connections to the one at work.
            time.sleep(0.1)
        yield
