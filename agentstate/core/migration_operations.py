"""Operations that change many fields at once.

Django renders all related models again after each `AlterField`, which for a hundred fields would
add several seconds to every first start.
"""

from typing import Any

from django.db import models
from django.db.migrations.operations.base import Operation

from agentstate.core import terms

SHOW_EVERY_ROW = """
SELECT set_config('agentstate.organisation', '*', true), set_config('agentstate.member', '', true)
"""


class _ChangeFields(Operation):
    """Each keyword is a model's name, and its value is a space-separated list of field names."""

    reversible = False

    def __init__(self, **fields: str) -> None:
        self.fields = [
            (model.lower(), name) for model, names in fields.items() for name in names.split()
        ]

    def state_forwards(self, app_label: str, state: Any) -> None:
        for model, name in self.fields:
            field = state.models[app_label, model].fields[name].clone()
            self.change(field)
            state.models[app_label, model].fields[name] = field
        vars(state).pop("apps", None)  # They are rendered once, when they are next needed.

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any
    ) -> None:
        # A table cannot be altered while checks of its deferred constraints are pending.
        schema_editor.execute(f"{SHOW_EVERY_ROW}; SET CONSTRAINTS ALL IMMEDIATE")
        terms.search_for(terms.EVERYTHING)
        for model, name in self.fields:
            field = to_state.apps.get_model(app_label, model)._meta.get_field(name)
            self.alter(field, schema_editor)

    def change(self, field: Any) -> None:
        raise NotImplementedError

    def alter(self, field: Any, schema_editor: Any) -> None:
        raise NotImplementedError


class EnforceForeignKeys(_ChangeFields):
    """Sets `db_constraint`. A row whose target is gone is first deleted, or has its key cleared."""

    def change(self, field: Any) -> None:
        field.db_constraint = True

    def alter(self, field: Any, schema_editor: Any) -> None:
        target = field.related_model.objects.filter(pk=models.OuterRef(field.name))
        orphans = field.model.objects.exclude(**{field.name: None}).exclude(models.Exists(target))
        may_be_cleared = field.null and field.name != "owner"  # With no owner, it would be common.
        if orphans.exists():
            if may_be_cleared and field.remote_field.on_delete != models.CASCADE:
                orphans.update(**{field.name: None})
            else:
                orphans.delete()
        table, column = field.model._meta.db_table, field.column
        schema_editor.execute(
            f"ALTER TABLE {table} ADD CONSTRAINT {table}_{column}_fk FOREIGN KEY ({column})"
            f" REFERENCES {field.related_model._meta.db_table} DEFERRABLE INITIALLY DEFERRED"
        )


class DropDatabaseDefaults(_ChangeFields):
    def change(self, field: Any) -> None:
        field.db_default = models.NOT_PROVIDED

    def alter(self, field: Any, schema_editor: Any) -> None:
        table = field.model._meta.db_table
        schema_editor.execute(f"ALTER TABLE {table} ALTER {field.column} DROP DEFAULT")
