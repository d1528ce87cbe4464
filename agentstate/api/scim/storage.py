"""The storage on which scim2-server serves the protocol: one organisation's members and groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from scim2_models import (
    InvalidValueException,
    NotFoundException,
    Resource,
    ResourceType,
    SearchRequest,
    UniquenessException,
)
from scim2_models.path import CompareOperator, Comparison, LogicalExpr, LogicalOperator, ValuePath
from scim2_server.storage import ScimStorage, SearchPage

from agentstate.accounts import directory, members, scope
from agentstate.accounts.models import Member
from agentstate.api.scim.groups import Groups
from agentstate.api.scim.resources import MAX_RESULTS
from agentstate.api.scim.users import Users
from agentstate.core import exact
from agentstate.core.refusals import Invalid


class Storage(ScimStorage):
    def __init__(self, admin: Member, *, is_writing: bool) -> None:
        self._admin, self._is_writing = admin, is_writing
        self._tables: dict[str | None, Any] = {"User": Users(admin), "Group": Groups(admin)}

    @contextmanager
    def operation(self) -> Iterator[None]:
        try:
            with scope.of_organisation(self._admin.organisation_id):
                if self._is_writing:  # A PATCH reads and then writes, so two must not interleave.
                    members.lock_organisation(self._admin.organisation_id)
                yield
        except directory.NameTaken as refusal:
            raise UniquenessException(detail=str(refusal)) from refusal
        except Invalid as refusal:
            raise InvalidValueException(detail=str(refusal)) from refusal

    def get(self, resource_type: ResourceType, resource_id: str, **options: Any) -> Any:
        return self._tables[resource_type.name].resource(self._row(resource_type, resource_id))

    def search(
        self, resource_types: list[ResourceType], search_request: SearchRequest[Any], **options: Any
    ) -> SearchPage:
        start, wanted = search_request.start_index_0 or 0, search_request.filter
        count = MAX_RESULTS if search_request.count is None else search_request.count
        total, page = 0, list[Resource[Any]]()
        for table in (self._tables[resource_type.name] for resource_type in resource_types):
            first = max(start - total, 0)
            part = slice(first, first + count - len(page))
            if wanted is None:
                total += table.rows().count()
                page += map(table.resource, table.rows()[part]) if first < total else []
            else:
                narrowing = [table.candidates(*equality) for equality in _equalities(wanted.ast)]
                found = [
                    *filter(wanted.match, map(table.resource, table.rows().filter(*narrowing)))
                ]
                total += len(found)
                page += found[part]
        return SearchPage(total, page)

    def create(self, resource_type: ResourceType, resource: Resource[Any]) -> Any:
        table = self._tables[resource_type.name]
        return table.resource(table.create(resource))

    def update(self, resource_type: ResourceType, resource: Resource[Any], **options: Any) -> Any:
        table, row = self._tables[resource_type.name], self._row(resource_type, resource.id or "")
        table.update(row, resource)
        return table.resource(row)

    def delete(self, resource_type: ResourceType, resource_id: str, **options: Any) -> None:
        self._tables[resource_type.name].delete(self._row(resource_type, resource_id))

    def _row(self, resource_type: ResourceType, resource_id: str) -> Any:
        table = self._tables[resource_type.name]
        if row := table.rows().filter(pk=table.row_id(resource_id)).first():
            return row
        raise NotFoundException(detail=f"No {resource_type.name} has the id {resource_id!r}.")


def _equalities(node: Any, within: str = "") -> Iterator[tuple[str, str]]:
    """The pairs (attribute, text) that a filter requires to be equal, whatever else it says."""
    if isinstance(node, LogicalExpr) and node.op == LogicalOperator.and_:
        for term in node.terms:
            yield from _equalities(term, within)
    elif isinstance(node, ValuePath):
        yield from _equalities(node.val_filter, node.attr_path.attr)
    elif isinstance(node, Comparison) and node.op == CompareOperator.eq:
        path = node.attr_path
        part = path.attr if within else path.sub_attr
        if isinstance(node.value, str) and (part or "value").lower() == "value":
            yield (within or path.attr).lower(), exact.clean(node.value)
