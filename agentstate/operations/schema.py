"""Checks that this release can use the schema, which may be newer or changed by hand.

Each migration records the schema that it leaves, for later comparison.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.apps import apps
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from agentstate.accounts.models import Schema
from agentstate.core.refusals import StartupError
from agentstate.operations.analysts import VIEWS

SHOWN = 5

# Indexes and constraints count by their columns: a dump and restore may word a condition otherwise.
# Left out are the clock, which tests replace, and what extensions bring.
_DEFINITIONS = """
WITH ours AS (
    SELECT * FROM pg_class
    WHERE relnamespace = current_schema::regnamespace AND relkind IN ('r', 'v')
        AND relname = ANY (%s)
)
SELECT name, md5(definition) FROM (
    SELECT 'table ' || relname, concat(relrowsecurity, relforcerowsecurity) FROM ours
    WHERE relkind = 'r'
    UNION ALL
    SELECT 'view ' || relname, concat(reloptions) FROM ours WHERE relkind = 'v'
    UNION ALL
    SELECT format('column %%s.%%s', relname, attname),
        concat(format_type(atttypid, atttypmod), attnotnull, atthasdef)
    FROM ours JOIN pg_attribute ON attrelid = ours.oid WHERE attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT 'index ' || indexrelid::regclass, concat(indisunique, indnatts, indpred IS NULL)
    FROM ours JOIN pg_index ON indrelid = ours.oid WHERE indisvalid
    UNION ALL
    SELECT format('constraint %%s on %%s', conname, relname), concat(contype, cardinality(conkey))
    FROM ours JOIN pg_constraint ON conrelid = ours.oid WHERE contype <> 'n'
    UNION ALL
    SELECT format('policy %%s on %%s', polname, relname), concat(
        polcmd, polpermissive, polroles, pg_get_expr(polqual, polrelid),
        pg_get_expr(polwithcheck, polrelid)
    ) FROM ours JOIN pg_policy ON polrelid = ours.oid
    UNION ALL
    SELECT format('trigger %%s on %%s', tgname, relname), concat(tgenabled, tgtype, tgfoid::regproc)
    FROM ours JOIN pg_trigger ON tgrelid = ours.oid WHERE NOT tgisinternal
    UNION ALL
    SELECT 'function ' || oid::regprocedure, pg_get_functiondef(oid) FROM pg_proc
    WHERE pronamespace = current_schema::regnamespace AND prokind = 'f'
        AND proname <> 'agentstate_now'
        AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
) found (name, definition)
"""
_RELATIONS = ("table ", "view ")
_HARMLESS_TO_ADD = ("index ", "function ")
_REWORDED_BY_UPGRADES = ("policy ", "function ")

Definitions = dict[str, str]


class Unservable(StartupError):
    def __init__(self, finding: str, remedy: str) -> None:
        super().__init__(finding, remedy)  # Both, or it cannot be unpickled from a child process.
        self.finding, self.remedy = finding, remedy

    def __str__(self) -> str:
        return f"{self.finding} {self.remedy}"


def require_not_newer() -> None:
    known, applied = _migrations()
    if unknown := applied - known:
        raise Unservable(
            f"The database's schema is newer than this release can serve: it has {min(unknown)}.",
            "Upgrade agentstate, or restore a backup from before the upgrade into a new database.",
        )


def require_unchanged() -> None:
    recorded = _recorded()
    if recorded and (changed := _changed_since(recorded)):
        more = f", and {len(changed) - SHOWN} more" if changed[SHOWN:] else ""
        raise Unservable(
            f"The database's schema was changed by hand: {', '.join(changed[:SHOWN])}{more}.",
            "Undo that, or back up and restore into a new database. If the change is meant and "
            "harmless, run `agentstate doctor --accept-schema`.",
        )


def is_recorded() -> bool:
    """True if the recorded schema is for the applied migrations and this version of PostgreSQL."""
    recorded, (_, applied) = _recorded(), _migrations()
    return bool(
        recorded and ({*recorded.migrations}, recorded.server_version) == (applied, _version())
    )


def is_upgrade() -> bool:
    """Whether the database has a schema, and this release has migrations that it lacks."""
    known, applied = _migrations()
    return bool(applied and known - applied)


@contextmanager
def recording() -> Iterator[None]:
    """Record the schema after migrating. Earlier changes by hand are still reported afterwards."""
    recorded = _recorded()
    changed = _changed_since(recorded) if recorded else []
    yield
    known, applied = _migrations()
    if applied <= known and _has_table():
        expected = {
            name: definition for name, definition in _definitions().items() if name not in changed
        }
        before = recorded.definitions if recorded else {}
        _record(expected | {name: before[name] for name in changed if name in before})


def accept() -> None:
    """Take the schema as it is now for the right one."""
    known, applied = _migrations()
    if applied <= known and _has_table():
        _record(_definitions())


def _changed_since(recorded: Schema) -> list[str]:
    if {*recorded.migrations} != _migrations()[1]:
        return []  # A migration was cut off before its record, and that is what differs.
    expected: Definitions = recorded.definitions
    # As recorded: before an upgrade, the database has tables that this release has dropped.
    found = _definitions([name.split()[1] for name in expected if name.startswith(_RELATIONS)])
    is_upgraded = recorded.server_version != _version()

    def differs(name: str) -> bool:
        if name not in expected:
            return not name.startswith(_HARMLESS_TO_ADD)
        if name in found and is_upgraded and name.startswith(_REWORDED_BY_UPGRADES):
            return False
        return found.get(name) != expected[name]

    return sorted(filter(differs, expected.keys() | found.keys()))


def _definitions(relations: list[str] | None = None) -> Definitions:
    tables = [model._meta.db_table for model in apps.get_models(include_auto_created=True)]
    with connection.cursor() as cursor:
        return dict(cursor.execute(_DEFINITIONS, [relations or [*tables, *VIEWS]]).fetchall())


def _migrations() -> tuple[set[str], set[str]]:
    """The migrations that this release has, and those that are applied to its apps."""
    loader = MigrationLoader(connection)
    applied = {
        ".".join(name) for name in loader.applied_migrations if name[0] in loader.migrated_apps
    }
    return {".".join(name) for name in loader.disk_migrations}, applied


def _record(definitions: Definitions) -> None:
    about = {"migrations": sorted(_migrations()[1]), "definitions": definitions}
    Schema.objects.update_or_create(pk=1, defaults=about | {"server_version": _version()})


def _recorded() -> Schema | None:
    return Schema.objects.first() if _has_table() else None


def _has_table() -> bool:
    return Schema._meta.db_table in connection.introspection.table_names()


def _version() -> int:
    return int(connection.get_database_version()[0])
