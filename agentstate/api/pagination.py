from typing import Any

from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request
from rest_framework.response import Response


class Cursors(CursorPagination):
    """`{results, next}`, in the order that the view's `ordering` gives."""

    page_size = 50
    max_page_size = 1000
    page_size_query_param = "limit"

    def get_ordering(self, request: Any, queryset: Any, view: Any) -> tuple[str, ...]:
        return tuple(view.ordering)

    def reach(self, request: Request) -> dict[str, Any]:
        """This page's cursor and row count, so that a costly list can compute only those rows."""
        cursor = self.decode_cursor(request) or Cursor(offset=0, reverse=False, position=None)
        size = cursor.offset + (self.get_page_size(request) or 0) + 1
        return {"size": size, "before": cursor.position}

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self.get_next_link()})

    def get_paginated_response_schema(self, schema: Any) -> dict[str, Any]:
        link = {"type": "string", "format": "uri", "nullable": True}
        properties = {"results": schema, "next": link}
        return {"type": "object", "required": list(properties), "properties": properties}
