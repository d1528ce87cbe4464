"""The database and the files in one ZIP, which any supported PostgreSQL can take back.

It holds each table in COPY's text format, and the migrations that had been applied. pg_dump would
need a role that bypasses row-level security, and could not go from a newer server to an older one.
"""

import io
import json
import shutil
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from django.apps import apps
from django.core.files import File
from django.core.files.storage import default_storage
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder

from agentstate.accounts import scope
from agentstate.accounts.models import Member, Organisation
from agentstate.audit.events import record
from agentstate.conversations import storage
from agentstate.conversations.importing.files import opened_zip
from agentstate.conversations.models import Artifact, Conversation, Import
from agentstate.core import clock, terms
from agentstate.core.refusals import Conflict, Invalid
from agentstate.documents.models import Version
from agentstate.operations import schema
from agentstate.runtime.control import oversight, undos
from agentstate.runtime.triggers import schedules

FORMAT, VERSION = "agentstate-backup", 1
MANIFEST = "manifest.json"
_PASSING = {"accounts_schema", "django_cache", "django_migrations", "django_session"}
_CHUNK = 2**20
# Not the tables' highest ids: checkpoints in cold storage come back with theirs.
_SEQUENCES = """
SELECT sequencename, last_value FROM pg_sequences
WHERE schemaname = current_schema AND last_value IS NOT NULL AND sequencename NOT LIKE 'django_mig%'
"""


def back_up(file: IO[bytes]) -> list[str]:
    """Write a consistent snapshot while the server runs. Returns the files that were missing."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            with scope.everywhere():
                storage.keep_files()
                terms.search_for(terms.EVERYTHING)
                tables = {table: _columns(cursor, table) for table in _tables()}
                for table, columns in tables.items():
                    _copy_out(cursor, table, columns, archive)
                missing = [path for path in _stored_files() if not _add_file(path, archive)]
                applied = sorted(MigrationRecorder(connection).applied_migrations())
                about = {
                    "taken_at": clock.now().isoformat(),
                    "migrations": applied,
                    "tables": tables,
                }
                about["sequences"] = dict(cursor.execute(_SEQUENCES).fetchall())
        archive.writestr(MANIFEST, json.dumps({"format": FORMAT, "version": VERSION} | about))
    return missing


def restore(file: IO[bytes]) -> tuple[int, int]:
    """Restore into an empty database, all or nothing. Counts the runs and schedules it paused."""
    with opened_zip(file, "This is not a whole backup") as archive:
        manifest = _manifest(archive)
        _migrate_to([tuple(name) for name in manifest["migrations"]])
        for name in archive.namelist():
            if name.startswith("files/"):
                default_storage.delete(path := name.removeprefix("files/"))
                with archive.open(name) as content:
                    default_storage.save(path, File(content))
        with scope.everywhere(), connection.cursor() as cursor:
            _copy_in(cursor, manifest["tables"], archive)
            for name, value in manifest["sequences"].items():
                cursor.execute("SELECT setval(to_regclass(%s), %s)", [name, value])
            _migrate_to(None)
            for organisation in Organisation.objects.all():
                record("backup.restored", organisation.pk, facts={"of": manifest["taken_at"]})
            schema.accept()
            undos.hold_restored()
            return oversight.hold_restored(), schedules.hold_restored()


def _tables() -> list[str]:
    models = apps.get_models(include_auto_created=True)
    return sorted({model._meta.db_table for model in models} - _PASSING)


def _columns(cursor: Any, table: str) -> list[str]:
    cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)} LIMIT 0")
    return [column.name for column in cursor.description]


def _quoted(names: list[str]) -> str:
    if any('"' in name for name in names):
        raise Invalid("This backup names a table or column that cannot be ours.")
    return ", ".join(map(connection.ops.quote_name, names))


def _copy_out(cursor: Any, table: str, columns: list[str], archive: zipfile.ZipFile) -> None:
    query = f"COPY (SELECT {_quoted(columns)} FROM {_quoted([table])}) TO STDOUT"
    entry: Any = archive.open(f"tables/{table}", "w", force_zip64=True)
    with io.BufferedWriter(entry, _CHUNK) as out, cursor.copy(query) as rows:
        out.writelines(rows)


def _stored_files() -> Iterator[str]:
    artifacts = Artifact.objects.values_list("organisation", "conversation", "key")
    for organisation_id, conversation_id, key in artifacts:
        yield f"{Conversation(pk=conversation_id, organisation_id=organisation_id).folder}/{key}"
    yield from Conversation.objects.exclude(cold_file="").values_list("cold_file", flat=True)
    yield from (upload.path for upload in Import.objects.exclude(job=None))
    yield from Version.objects.exclude(path="").values_list("path", flat=True)


def _add_file(path: str, archive: zipfile.ZipFile) -> bool:
    if not default_storage.exists(path):
        return False
    with (
        default_storage.open(path) as file,
        archive.open(f"files/{path}", "w", force_zip64=True) as out,
    ):
        shutil.copyfileobj(file, out, _CHUNK)
    return True


def _manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    try:
        manifest = dict(json.loads(archive.read(MANIFEST)))
    except (KeyError, ValueError, TypeError):
        manifest = {}
    if (manifest.get("format"), manifest.get("version")) != (FORMAT, VERSION):
        raise Invalid("This file was not made by `agentstate backup`, or by a later version of it.")
    return manifest


def _migrate_to(wanted: list[Any] | None) -> None:
    """Apply the `wanted` migrations, or with None, all of them."""
    executor = MigrationExecutor(connection)
    graph, applied = executor.loader.graph, set(executor.loader.applied_migrations)
    if wanted is not None:
        if unknown := [name for name in wanted if name not in graph.nodes]:
            raise Invalid(f"This backup is from a later version: it has {'.'.join(unknown[0])}.")
        with scope.everywhere() if applied else transaction.atomic():
            if applied - {*wanted} or (applied and Member.objects.exists()):
                raise Conflict("This database is in use. Restore into a new, empty one.")
    for target in graph.leaf_nodes() if wanted is None else sorted({*wanted} - applied):
        if target not in executor.loader.applied_migrations:
            executor.migrate([target])
            executor = MigrationExecutor(connection)


def _copy_in(cursor: Any, tables: dict[str, list[str]], archive: zipfile.ZipFile) -> None:
    """COPY FROM refuses row-level security, so the tables' owner lifts it for this transaction."""
    forced = [
        name for (name,) in cursor.execute("SELECT relname FROM pg_class WHERE relforcerowsecurity")
    ]
    for table in tables:
        cursor.execute(
            f"ALTER TABLE {_quoted([table])} NO FORCE ROW LEVEL SECURITY, DISABLE TRIGGER USER"
        )
    cursor.execute(f"TRUNCATE {_quoted([*tables])}")
    for table, columns in tables.items():
        query = f"COPY {_quoted([table])} ({_quoted(columns)}) FROM STDIN"
        with archive.open(f"tables/{table}") as rows, cursor.copy(query) as copy:
            while chunk := rows.read(_CHUNK):
                copy.write(chunk)
    cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
    for table in tables:
        force = ", FORCE ROW LEVEL SECURITY" if table in forced else ""
        cursor.execute(f"ALTER TABLE {_quoted([table])} ENABLE TRIGGER USER{force}")
