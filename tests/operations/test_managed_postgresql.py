"""Databases as Supabase and Neon give them: an owner that bypasses row-level security."""

from contextlib import nullcontext

import psycopg
import pytest

from agentstate.server.embedded.folder import DataFolder
from agentstate.server.embedded.postgres import Postgres
from tests.support.cluster import Cluster
from tests.support.production import managed_pooler

WHO = """
from django.db import connection
print(connection.cursor().execute("SELECT current_user, '[1]'::vector::text").fetchone())
"""


@pytest.mark.slow
@pytest.mark.parametrize("way", ["direct", "pooler refuses options", "pooler drops options"])
def test_the_owner_is_confined_and_pgvector_is_found_in_its_own_schema(tmp_path, way):
    postgres = Postgres(DataFolder(tmp_path / "database"))
    with postgres.in_use(), psycopg.connect(postgres.superuser_url(), autocommit=True) as root:
        root.execute("CREATE ROLE owner LOGIN BYPASSRLS CREATEROLE PASSWORD 'secret'")
        root.execute("CREATE DATABASE managed OWNER owner")
        with psycopg.connect(
            postgres.superuser_url(), dbname="managed", autocommit=True
        ) as managed:
            managed.execute("CREATE SCHEMA extensions AUTHORIZATION owner")
            managed.execute("CREATE EXTENSION vector SCHEMA extensions")
        root.execute("ALTER DATABASE managed SET log_statement = 'ddl'")
        drops = "ignore_startup_parameters = options\n" if "drops" in way else ""
        pooler = (
            nullcontext(postgres.port)
            if way == "direct"
            else managed_pooler(postgres, tmp_path, drops)
        )
        with pooler as port:
            product = Cluster(
                tmp_path, DATABASE_URL=f"postgresql://owner:secret@127.0.0.1:{port}/managed"
            )
            product.run("user", "add", "ida", "--role", "admin")
            assert "('agentstate_app', '[1]')" in product.run("shell", "-c", WHO).stdout
    log = "".join(file.read_text() for file in (tmp_path / "database").rglob("*.log"))
    assert ('GRANT "agentstate_app" TO "owner"' in log, "TO current_user" in log) == (True, False)
