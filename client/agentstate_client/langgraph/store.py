import asyncio
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from langgraph.store import base

Json = dict[str, Any]


class Store(base.BaseStore):
    """Takes a `Client`. The server embeds `fields` (JSON paths; by default all the text)."""

    supports_ttl = True

    def __init__(
        self, client: Any, *, fields: Sequence[str] = (), ttl: base.TTLConfig | None = None
    ) -> None:
        self._client = client._blocking() if hasattr(client, "_blocking") else client
        self._fields, self.ttl_config = fields, ttl

    def batch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        ops = list(ops)
        results = self._client.operate_store([self._operation(op) for op in ops])
        return [_result(op, result) for op, result in zip(ops, results, strict=True)]

    async def abatch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        return await asyncio.to_thread(self.batch, ops)

    def _operation(self, op: base.Op) -> Json:
        match op:
            case base.GetOp(namespace, key, refresh):
                return {"do": "get", "namespace": namespace, "key": key, "refresh": refresh}
            case base.PutOp(namespace, key, value, _, minutes):
                item = {"namespace": namespace, "key": key, "value": value, "text": self._text(op)}
                return {"do": "put", "ttl_seconds": minutes and 60 * minutes} | item
            case base.SearchOp(prefix, where, limit, offset, query, refresh):
                wanted = {"namespace": prefix, "where": where, "query": query or ""}
                return {
                    "do": "search",
                    "limit": limit,
                    "offset": offset,
                    "refresh": refresh,
                } | wanted
            case base.ListNamespacesOp(conditions, depth, limit, offset):
                ends = {
                    f"{end}es": [
                        condition.path
                        for condition in conditions or ()
                        if condition.match_type == end
                    ]
                    for end in ("prefix", "suffix")
                }
                return {"do": "namespaces", "depth": depth, "limit": limit, "offset": offset} | ends
        raise TypeError(f"{op!r} is not an operation of a store.")

    def _text(self, op: base.PutOp) -> str:
        if op.value is None or op.index is False:
            return ""
        paths = op.index or self._fields
        found = [text for path in paths for text in base.get_text_at_path(op.value, path)]
        return "\n".join(found if paths else _texts(op.value))


def _result(op: base.Op, result: Any) -> Any:
    if isinstance(op, base.ListNamespacesOp):
        return [tuple(namespace) for namespace in result]
    if isinstance(op, base.SearchOp):
        return [base.SearchItem(score=item["score"], **_fields(item)) for item in result]
    return result and base.Item(**_fields(result))


def _fields(item: Json) -> Json:
    times = {name: datetime.fromisoformat(item[name]) for name in ("created_at", "updated_at")}
    return times | {
        "namespace": tuple(item["namespace"]),
        "key": item["key"],
        "value": item["value"],
    }


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts(item)]
    return [value] if isinstance(value, str) else []
