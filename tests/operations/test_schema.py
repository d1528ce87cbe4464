"""A server refuses a schema that is too new, or that was changed by hand."""

import json
import pickle

import pytest

from agentstate.core.refusals import StartupError
from agentstate.operations import doctor, installing, schema
from tests.support.cluster import Cluster

LATER = "INSERT INTO django_migrations (app, name, applied) VALUES ('runtime', '9999_later', now())"


@pytest.fixture
def change(superuser):
    (recorded,) = superuser.execute("SELECT to_jsonb(s) FROM accounts_schema s").fetchone()
    undoing = []

    def by_hand(statement, undo=None):
        superuser.execute(statement)
        undoing.extend(filter(None, [undo]))

    yield by_hand
    for statement in [*undoing, "DELETE FROM django_migrations WHERE name LIKE '9999%'"]:
        superuser.execute(statement)
    superuser.execute("DELETE FROM accounts_schema")
    restore = (
        "INSERT INTO accounts_schema SELECT * FROM jsonb_populate_record(NULL::accounts_schema, %s)"
    )
    superuser.execute(restore, [json.dumps(recorded)])
    installing.migrate(is_serving=True)


def refusal():
    with pytest.raises(schema.Unservable) as refused:
        installing.migrate(is_serving=True)
    with pytest.raises(doctor.CheckFailed):
        doctor.schema()
    return str(pickle.loads(pickle.dumps(refused.value)))  # As it comes from a child of `up`.


def test_a_newer_schema_is_refused(change):
    change(LATER)
    assert "newer than this release can serve: it has runtime.9999_later" in refusal()


def test_an_upgrade_is_refused_if_older_processes_cannot_be_looked_for(monkeypatch, settings):
    monkeypatch.setattr(schema, "is_upgrade", lambda: True)
    settings(REDIS_URL="")
    with pytest.raises(StartupError, match="Set REDIS_URL"), installing.migrating_by_hand():
        pytest.fail("It migrated.")


@pytest.mark.parametrize(
    ("statement", "undo", "named"),
    [
        (
            "ALTER TABLE runtime_run ADD extra int",
            "ALTER TABLE runtime_run DROP extra",
            "column runtime_run.extra",
        ),
        (
            "ALTER TABLE runtime_run ALTER detail DROP NOT NULL",
            "ALTER TABLE runtime_run ALTER detail SET NOT NULL",
            "column runtime_run.detail",
        ),
        (
            "ALTER TABLE runtime_run NO FORCE ROW LEVEL SECURITY",
            "ALTER TABLE runtime_run FORCE ROW LEVEL SECURITY",
            "table runtime_run",
        ),
        (
            "CREATE POLICY anyone ON runtime_run USING (true)",
            "DROP POLICY anyone ON runtime_run",
            "policy anyone on runtime_run",
        ),
        (
            "ALTER TABLE audit_event DISABLE TRIGGER USER",
            "ALTER TABLE audit_event ENABLE TRIGGER USER",
            "on audit_event",
        ),
        (
            "ALTER INDEX message_sent_once RENAME TO gone",
            "ALTER INDEX gone RENAME TO message_sent_once",
            "index message_sent_once",
        ),
        (
            "ALTER FUNCTION scope_member SECURITY DEFINER",
            "ALTER FUNCTION scope_member SECURITY INVOKER",
            "function scope_member()",
        ),
    ],
    ids=range(7),
)
def test_a_change_by_hand_is_named(change, statement, undo, named):
    change(statement, undo)
    assert named in refusal()
    installing.migrate()  # A backup, for one, can still be made.


def test_an_index_or_a_table_of_ones_own_is_no_change(change):
    change("CREATE INDEX mine ON runtime_run (agent)", "DROP INDEX mine")
    change("CREATE TABLE reports (id int PRIMARY KEY)", "DROP TABLE reports")
    installing.migrate(is_serving=True)
    assert doctor.schema()


def test_a_change_outlasts_a_migration_until_it_is_accepted(change):
    change("ALTER TABLE runtime_run ADD extra int", "ALTER TABLE runtime_run DROP extra")
    with installing.migrating_by_hand():
        change("ALTER TABLE runtime_run ADD migrated int", "ALTER TABLE runtime_run DROP migrated")
    assert "by hand: column runtime_run.extra. " in refusal()
    schema.accept()
    assert doctor.schema()


@pytest.mark.slow
def test_the_commands_refuse_with_a_sentence(tmp_path, demo_data):
    with Cluster(tmp_path, "--workers", 0, copy_of=demo_data) as cluster:
        cluster.sql("ALTER TABLE runtime_run ADD extra int")
    refused = cluster.run("up", "--port", cluster.port, check=False)
    assert (refused.returncode, "changed by hand" in refused.stderr) == (1, True)
    assert "FAIL  schema" in cluster.run("doctor", check=False).stdout
    assert "ok    schema" in cluster.run("doctor", "--accept-schema", check=False).stdout
    with cluster:
        cluster.sql(LATER)
    for command in (["up", "--port", cluster.port], ["backup", tmp_path / "b.zip"]):
        assert "newer than this release" in cluster.run(*command, check=False).stderr
