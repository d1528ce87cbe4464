"""Row-level security policies, declared in `Meta.constraints` so that migrations track them."""

from typing import Any

from django.db.models import BaseConstraint

# The functions are in accounts/scope.sql. As subqueries they run once per statement, not per row.
# Each subquery adds to every query's planning time, so there are as few as can be.


def in_organisation(column: str = "organisation_id") -> str:
    return f"coalesce({column} = (SELECT scope_organisation()), true)"


def owned(column: str = "owner_id", *, or_else: str = "false") -> str:
    """A member sees their own rows, and those that meet the other condition."""
    mine = f"coalesce({column} = (SELECT scope_member()), true)"
    return f"{in_organisation()} AND ({mine} OR {or_else})"


def follows(table: str, column: str) -> str:
    """A row is visible if the row that it points to is."""
    # Unlike EXISTS, a scalar subquery is never turned into a hash of the whole table.
    return f"(SELECT true FROM {table} parent WHERE parent.id = {column})"


OWNED = owned()
# Unlike with OWNED, a row that has no owner is hidden from members.
ONLY_ONES_OWN = (
    f"{in_organisation()} AND "
    "((SELECT scope_member()) IS NULL OR owner_id = (SELECT scope_member()))"
)
NOT_FOR_MEMBERS = f"{in_organisation()} AND (SELECT scope_member()) IS NULL"


class Policy(BaseConstraint):
    def __init__(self, condition: str, *, name: str, command: str = "ALL") -> None:
        super().__init__(name=name)
        self.rule, self.command = condition, command

    def constraint_sql(self, model: Any, schema_editor: Any) -> Any:
        schema_editor.deferred_sql.append(self.create_sql(model, schema_editor))

    def create_sql(self, model: Any, schema_editor: Any) -> Any:
        table, name = map(schema_editor.quote_name, [model._meta.db_table, self.name])
        clause = "WITH CHECK" if self.command == "INSERT" else "USING"
        return (
            f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; "
            f"CREATE POLICY {name} ON {table} FOR {self.command} {clause} ({self.rule})"
        )

    def remove_sql(self, model: Any, schema_editor: Any) -> Any:
        table, name = map(schema_editor.quote_name, [model._meta.db_table, self.name])
        return f"DROP POLICY {name} ON {table}"

    def validate(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing: only the database can check a policy."""

    def deconstruct(self) -> Any:
        path, _, options = super().deconstruct()
        return path, (self.rule,), options | {"command": self.command}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Policy) and self.deconstruct() == other.deconstruct()
