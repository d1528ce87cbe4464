"""What every command does with an error."""

from unittest.mock import Mock

import django.db
import psycopg
import pytest

from agentstate.commands import main


@pytest.mark.parametrize("error", [psycopg.OperationalError, django.db.OperationalError])
def test_a_database_that_fails_in_mid_command_gets_one_sentence(monkeypatch, tmp_path, error):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["agentstate", "key", "ana"])
    monkeypatch.setattr(main.startup, "opened", Mock(side_effect=error("It was cut.")))
    with pytest.raises(SystemExit, match=r"^agentstate: The database failed: It was cut\.$"):
        main.main()
