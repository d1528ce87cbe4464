from typing import Any

from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured
from django.db.backends.signals import connection_created


class AccountsConfig(AppConfig):
    name = "agentstate.accounts"

    def ready(self) -> None:
        connection_created.connect(refuse_unconfined_role)


def refuse_unconfined_role(connection: Any, **kwargs: Any) -> None:
    """Runs until one connection passes: a process has one role."""
    query = "SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user"
    if connection.connection.execute(query).fetchone()[0]:
        connection.close()
        raise ImproperlyConfigured(
            "The database role bypasses row-level security; use an ordinary role."
        )
    connection_created.disconnect(refuse_unconfined_role)
