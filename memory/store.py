"""Documents by namespace and key, for programs such as LangGraph's. Each is a memory of its own."""

import operator
from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any

from django.db.models import QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.core import exact
from agentstate.core.refusals import Invalid
from agentstate.memory import forgetting, keeping, memories, recall, subjects
from agentstate.memory.memories import Source
from agentstate.memory.models import Kind, Memory, Origin, Shelf
from agentstate.memory.subjects import Subject

MAX_SIZE = 1_000_000
MAX_NAMESPACE = 400  # Characters in all.
_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def perform(member: Member, operations: Sequence[dict[str, Any]], agent: str = "") -> list[Any]:
    """Run operations. In each, `do` names a function here, and the rest are its arguments.

    An agent whose memories are kept to it has a store of its own.
    """

    def one(do: str, namespace: Sequence[str] = (), **given: Any) -> Any:
        if do == "put":
            seconds = given.pop("ttl_seconds", None)
            return put(member, namespace, lifetime=seconds and timedelta(seconds=seconds), **given)
        if do == "get":
            return (item := get(member, namespace, **given)) and _shown(item)
        if do == "search":
            return [_shown(item) | {"score": s} for item, s in search(member, namespace, **given)]
        return namespaces(member, **given)

    with scope.of_member(member):
        kept_to = keeping.of(member.organisation_id, agent) if agent else ""
        return [one(**operation, kept_to=kept_to) for operation in operations]


def put(
    member: Member,
    namespace: Sequence[str],
    key: str,
    value: dict[str, Any] | None,
    *,
    text: str = "",
    lifetime: timedelta | None = None,
    kept_to: str = "",
) -> None:
    """Store an item, or delete it if `value` is None. A search finds it by `text`."""
    if not key or len(exact.dumps(value)) > MAX_SIZE:
        raise Invalid(f"An item has a key, and at most {MAX_SIZE:,} characters of JSON.")
    with subjects.writing(Subject.named("user", member)):
        old = get(member, namespace, key, refresh=False, kept_to=kept_to)
        if value is not None:
            new = memories.remember(
                text[: memories.MAX_TEXT],
                by=member,
                kind=Kind.ITEM,
                namespace=namespace,
                key=key,
                value=value,
                lifetime=lifetime,
                sliding=bool(lifetime),
                source=Source(Origin.AGENT, kept_to=kept_to),
            )
            if old and old != new:  # A store keeps no history, only when the key was first put.
                memories.history(new).exclude(pk=new.pk).delete()
                memories.history(new).update(created_at=old.created_at)
        elif old:
            forgetting.forget(old, by=member)


def get(
    member: Member, namespace: Sequence[str], key: str, *, refresh: bool = True, kept_to: str = ""
) -> Memory | None:
    items = _under(member, namespace, kept_to)
    found = items.filter(namespace=[*namespace], key=exact.clean(key)).first()
    memories.use([found] if found and refresh else [])
    return found


def search(
    member: Member,
    prefix: Sequence[str],
    *,
    query: str = "",
    where: dict[str, Any] | None = None,
    limit: int = 10,
    offset: int = 0,
    refresh: bool = True,
    kept_to: str = "",
) -> list[tuple[Memory, float | None]]:
    """Items that match the query come first, with their scores; then the rest, latest first."""
    items = _under(member, prefix, kept_to)
    if where:
        values = items.values_list("pk", "value")
        items = items.filter(pk__in=[pk for pk, value in values if _meets(value, where)])
    scores: dict[Any, float] = {}
    if query.strip():
        memory_query = recall.MemoryQuery(member, query[: recall.MAX_QUERY], [Shelf.ITEM])
        scores = {
            h.id: h.score for h in memory_query.best(offset + limit, among=items, relevance=-1)
        }
    ranked = sorted(items.filter(pk__in=scores), key=lambda item: -scores[item.pk])
    rest = items.exclude(pk__in=scores).order_by("-said_at", "pk")
    found = [*ranked, *rest[: offset + limit - len(ranked)]][offset:]
    memories.use(found if refresh else [])
    return [(item, scores.get(item.pk)) for item in found]


def namespaces(
    member: Member,
    *,
    prefixes: Sequence[Sequence[str]] = (),
    suffixes: Sequence[Sequence[str]] = (),
    depth: int | None = None,
    limit: int = 100,
    offset: int = 0,
    kept_to: str = "",
) -> list[tuple[str, ...]]:
    """In a prefix or a suffix, `*` stands for any one label."""

    def matching() -> Iterator[tuple[str, ...]]:
        for labels in _under(member, [], kept_to).values_list("namespace", flat=True).distinct():
            starts = (_begins(labels, prefix) for prefix in prefixes)
            if all(starts) and all(_begins(labels[::-1], suffix[::-1]) for suffix in suffixes):
                yield tuple(labels[:depth])

    return list(islice(sorted(set(matching())), offset, offset + limit))


def _shown(item: Memory) -> dict[str, Any]:
    times = {"created_at": item.created_at.isoformat(), "updated_at": item.said_at.isoformat()}
    return {"namespace": item.namespace, "key": item.key, "value": item.value} | times


def _under(member: Member, prefix: Sequence[str], kept_to: str) -> QuerySet[Memory]:
    if len("".join(prefix)) + len(prefix) > MAX_NAMESPACE or exact.clean([*prefix]) != [*prefix]:
        raise Invalid(f"A namespace is up to {MAX_NAMESPACE} characters, with no NUL.")
    items = memories.own(member).filter(kind=Kind.ITEM, agent=kept_to)
    return items.filter(**{f"namespace__0_{len(prefix)}": list(prefix)}) if prefix else items


def _begins(labels: Sequence[str], pattern: Sequence[str]) -> bool:
    pairs = zip(labels, pattern, strict=False)
    return len(labels) >= len(pattern) and all(wanted in {"*", label} for label, wanted in pairs)


def _meets(value: Any, wanted: Any) -> bool:
    if not isinstance(wanted, dict):
        return bool(value == wanted)
    if any(name.startswith("$") for name in wanted):
        return all(_compares(value, name, operand) for name, operand in wanted.items())
    return isinstance(value, dict) and all(_meets(value.get(k), v) for k, v in wanted.items())


def _compares(value: Any, name: str, operand: Any) -> bool:
    if name in {"$eq", "$ne"}:
        return bool(value == operand) == (name == "$eq")
    if name not in _COMPARISONS:
        raise Invalid(f"A filter cannot use {name}.", field="filter")
    try:
        return bool(_COMPARISONS[name](value, operand))
    except TypeError:
        return False
