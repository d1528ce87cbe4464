"""Read-only database roles, each confined to the SQL views of one organisation.

The role's name is the grant: `scope_organisation()` reads the organisation from it, and ignores
whatever scope such a role sets for itself.
"""

import re
import secrets

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from agentstate.accounts import scope
from agentstate.accounts.models import Organisation
from agentstate.audit.events import record
from agentstate.core.connections import Connection
from agentstate.core.refusals import Conflict, Invalid, NotAllowed

VIEWS = ["agent_checkpoints", "user_profiles", "execution_log", "workflow_state"]


def grant(organisation: Organisation, name: str, *, privileged_url: str) -> str:
    """Create the role, and return the URL to connect with."""
    role, password = _role(organisation, name), secrets.token_urlsafe(24)
    statements = "CREATE ROLE {role} LOGIN PASSWORD {password}; GRANT SELECT ON {views} TO {role}"
    _apply("analyst.granted", organisation, role, statements, privileged_url, password=password)
    at = conninfo_to_dict(privileged_url)
    return (
        f"postgresql://{role}:{password}@{at.get('host', '')}:{at.get('port', 5432)}/{at['dbname']}"
    )


def revoke(organisation: Organisation, name: str, *, privileged_url: str) -> None:
    statements = "REVOKE ALL ON {views} FROM {role}; DROP ROLE {role}"
    _apply("analyst.revoked", organisation, _role(organisation, name), statements, privileged_url)


def _role(organisation: Organisation, name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]{1,24}", name):
        raise Invalid("An analyst's name is up to 24 lower-case letters and digits.")
    return f"agentstate_analyst_{organisation.pk}_{name}"


def _apply(
    action: str, organisation: Organisation, role: str, statements: str, url: str, **values: str
) -> None:
    views = sql.SQL(", ").join(map(sql.Identifier, VIEWS))
    query = sql.SQL(statements).format(role=sql.Identifier(role), views=views, **values)
    try:
        with scope.of_organisation(organisation.pk), Connection.connect(url) as database:
            record(action, organisation.pk, content={"role": role})
            database.execute(query)
    except psycopg.errors.DuplicateObject as error:
        raise Conflict(f"The role {role} exists. Revoke it first for a new password.") from error
    except psycopg.errors.UndefinedObject as error:
        raise Invalid(f"There is no role {role}.") from error
    except psycopg.errors.InsufficientPrivilege as error:
        raise NotAllowed(
            "The role in DATABASE_URL cannot manage roles. "
            "docs/reference/sql.md has the SQL to run instead."
        ) from error
