"""The .sql files beside the code say what the migrations arrive at."""

from tests.support.cluster import ROOT

# Every function, view and type of ours. Triggers are declared in the models.
DEFINITIONS = """
SELECT 'FUNCTION ' || oid::regprocedure, pg_get_functiondef(oid) FROM pg_proc
WHERE pronamespace = 'public'::regnamespace AND proname !~ '^_?pgtrigger'
    AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype = 'e')
UNION ALL
SELECT 'VIEW ' || relname, concat(reloptions, pg_get_viewdef(oid)) FROM pg_class
WHERE relnamespace = 'public'::regnamespace AND relkind = 'v'
UNION ALL
SELECT 'TYPE ' || relname, string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum)
FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
WHERE relnamespace = 'public'::regnamespace AND relkind = 'c' GROUP BY relname
"""
FIRST = {"clock.sql", "scope.sql", "new_checkpoints.sql"}  # The others use what these define.


def test_a_migrated_database_equals_the_files(superuser):
    folders = ["agentstate", "approvals", "conversations", "memory"]
    files = {path.resolve() for folder in folders for path in (ROOT / folder).rglob("*.sql")}
    migrated = dict(superuser.execute(DEFINITIONS).fetchall())
    assert "VIEW execution_log" in migrated

    with superuser.transaction(force_rollback=True):
        while left := superuser.execute(DEFINITIONS).fetchone():
            superuser.execute(f"DROP {left[0]} CASCADE")
        superuser.execute("SET LOCAL check_function_bodies = off")
        for path in sorted(files, key=lambda path: (path.name not in FIRST, path)):
            superuser.execute(path.read_text())
        assert dict(superuser.execute(DEFINITIONS).fetchall()) == migrated
