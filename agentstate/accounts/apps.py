from typing import Any

from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured
from django.db.backends.signals import connection_created
from django.utils.module_loading import autodiscover_modules

from agentstate.core import activity


class AccountsConfig(AppConfig):
    name = "agentstate.accounts"

    def ready(self) -> None:
        # Django sends this signal whenever it takes a connection from the pool.
        connection_created.connect(replace_dead_connection)
        connection_created.connect(refuse_unconfined_role)
        autodiscover_modules("receivers")  # Every app keeps its signal receivers in one.


def replace_dead_connection(connection: Any, **kwargs: Any) -> None:
    activity.report()
    if not connection.connection.is_alive():
        connection.pool.drain()  # The database has restarted or slept, so all the others are dead.
        connection.close()
        connection.connect()


def refuse_unconfined_role(connection: Any, **kwargs: Any) -> None:
    """Refuse a database role that bypasses row-level security. Checked once for each process."""
    query = "SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = current_user"
    if connection.connection.execute(query).fetchone()[0]:
        connection.close()
        raise ImproperlyConfigured(
            "The database role bypasses row-level security; use an ordinary role."
        )
    connection_created.disconnect(refuse_unconfined_role)
