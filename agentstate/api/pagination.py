from typing import Any

from rest_framework.pagination import CursorPagination
from rest_framework.response import Response


class Cursors(CursorPagination):
    """`{results, next}`, in the order that the view's `ordering` gives."""

    page_size = 100
    max_page_size = 1000
    page_size_query_param = "limit"

    def get_ordering(self, request: Any, queryset: Any, view: Any) -> tuple[str, ...]:
        return tuple(view.ordering)

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self.get_next_link()})

    def get_paginated_response_schema(self, schema: Any) -> dict[str, Any]:
        link = {"type": "string", "format": "uri", "nullable": True}
        properties = {"results": schema, "next": link}
        return {"type": "object", "required": list(properties), "properties": properties}
