"""What an outside framework stores for a conversation: a journal that the server cannot read.

An entry is a small JSON body that names parts by number. A part is bytes, stored once however many
entries use it. A part may also be a message, which is then shown in the chat; its text is cut out
of the bytes, since the checkpoint has it. Nothing here decodes a part.
"""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from agentstate.accounts import scope
from agentstate.accounts.models import Member
from agentstate.conversations import branches, cold, history, library, models, search
from agentstate.conversations.changes import lock, record_change
from agentstate.conversations.messages import Call, Message
from agentstate.conversations.models import Conversation, Thread, ThreadEntry, ThreadPart
from agentstate.conversations.signals import conversation_changed
from agentstate.conversations.tips import Tip
from agentstate.core import database, exact, names
from agentstate.core.errors import describe
from agentstate.core.exact import Json
from agentstate.core.refusals import Conflict, Invalid

MAX_NAME = 500
WORTH_CUTTING = 24  # Bytes.
ROLES = {"user", "assistant", "tool", "system"}

_PARTS = """
SELECT number, content, checkpoint_id, cut_at,
    (SELECT payload FROM conversations_checkpoint WHERE id = checkpoint_id)
FROM unnest(%s::int[], %s::int[]) wanted (low, high)
JOIN conversations_threadpart ON thread_id = %s AND number BETWEEN low AND high
"""

Annotate = Callable[[Message], Message]


class Stale(Conflict):
    pass


@dataclass(frozen=True)
class ParsedEntry:
    entry: Json  # As the database's `extend_thread` takes it.
    messages: list[Message]


def conversation_id(owner: Member, name: str) -> UUID:
    """The id of a thread's conversation. Two members may use the same thread name."""
    if not 0 < len(name) <= MAX_NAME or exact.clean(name) != name:
        raise Invalid(f"A thread's id is 1 to {MAX_NAME} characters, with no NUL.", field="thread")
    return library.id_for(owner, f"thread:{name}")


def named(owner: Member, name: str) -> Thread | None:
    found = Thread.objects.filter(conversation=conversation_id(owner, name))
    return found.select_related("conversation").first()


def place_of(owner: Member, name: str) -> Json:
    """The ids of a thread's conversation and last checkpoint, for a request to point at."""
    if not (thread := named(owner, name)):
        return {}
    last = history.path(thread.conversation.branch).values_list("pk", flat=True).last()
    return {"conversation_id": thread.conversation_id, "checkpoint_id": last}


def extend(owner: Member, name: str, agent: str, entries: Sequence[Json]) -> list[list[int]]:
    """Store entries, and return the numbers of their new parts. A repeat changes nothing."""
    pk = conversation_id(owner, name)
    ready = [prepare(entry, pk, owner.pk).entry for entry in entries]
    numbers = _extend(owner, pk, ready)
    if None in numbers:  # The thread is new or cold, or the chat has to branch.
        with scope.of_organisation(owner.organisation_id):
            thread = _opened(owner, name, agent)
            numbers = [
                _extend_or_branch(thread, entry) if done is None else done
                for entry, done in zip(ready, numbers, strict=True)
            ]
    if any(entry["said"] for entry in ready):
        conversation_changed.send(Conversation, conversation_id=pk)
    return numbers


def prepare(
    entry: Json, conversation: UUID, owner_id: int, annotate: Annotate = lambda message: message
) -> ParsedEntry:
    try:
        return _prepare(entry, conversation, owner_id, annotate)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise Invalid(f"An entry is malformed ({describe(error)}).") from error


def read(thread: Thread, heads: Sequence[ThreadEntry]) -> Json:
    """The heads, the other entries under their keys, and every part that any of them uses."""
    if thread.conversation.cold_file:
        with scope.of_organisation(thread.organisation_id):
            cold.thaw(lock(thread.conversation_id))
    found = list(heads)
    places = {(head.namespace, head.key) for head in found}
    namespaces, keys = {head.namespace for head in found}, {head.key for head in found}
    under = thread.entries.filter(is_head=False, namespace__in=namespaces, key__in=keys)
    found += [entry for entry in under.order_by("pk") if (entry.namespace, entry.key) in places]
    shown = ["id", "namespace", "key", "parent", "is_head", "body", "added"]
    return {
        "entries": [{name: getattr(entry, name) for name in shown} for entry in found],
        "parts": {str(n): base64.b64encode(b).decode() for n, b in _contents(thread, found)},
    }


def heads(
    thread: Thread,
    *,
    namespace: str | None = None,
    key: str | None = None,
    before: str | None = None,
    before_id: int | None = None,
    by_arrival: bool = False,
    limit: int = 100,
) -> list[ThreadEntry]:
    """A thread's heads, latest first: by key, or in the order in which they came."""
    wanted = {"namespace": namespace, "key": key, "key__lt": before, "pk__lt": before_id}
    filters = {lookup: value for lookup, value in wanted.items() if value is not None}
    found = thread.entries.filter(is_head=True, **filters)
    return list(found.order_by("-pk" if by_arrival else "-key")[:limit])


def heads_on(
    thread: Thread, branch: models.Branch, position: int = models.LAST_POSITION
) -> QuerySet[ThreadEntry]:
    """A hosted graph's checkpoints along a branch's path up to a position, oldest first."""
    ranges = branch.ranges(1, position)
    on_path = [Q(branch_id=holder, position__lte=last) for holder, _, last in ranges]
    roots = thread.entries.filter(
        Q(Q(pk=None), *on_path, _connector=Q.OR), is_head=True, namespace=""
    )
    return roots.order_by("position", "pk")


def of(conversation: Conversation) -> Thread | None:
    if thread := Thread.objects.filter(conversation=conversation).first():
        thread.conversation = conversation
    return thread


def remove(owner: Member, name: str, keys: Sequence[str], runs: Sequence[str]) -> int:
    """Delete a thread's heads by key, or else those of the given runs. The chat stays."""
    count = 0
    unwanted = Q(thread__name=name, key__in=keys) if keys else Q(run__in=runs) & ~Q(run="")
    theirs = ThreadEntry.objects.filter(unwanted, owner=owner, is_head=True).exclude(
        thread__name=""
    )
    with scope.of_member(owner):
        for thread in Thread.objects.filter(pk__in=theirs.values("thread")).order_by("pk"):
            conversation = lock(thread.conversation_id)
            if conversation.legal_hold or owner.legal_hold:
                raise Conflict("This conversation is on legal hold, so nothing of it can go.")
            count += theirs.filter(thread=thread).count()
            for namespace in set(theirs.filter(thread=thread).values_list("namespace", flat=True)):
                gone = theirs.filter(thread=thread, namespace=namespace).values("key")
                thread.entries.filter(namespace=namespace, key__in=gone).delete()
            kept = _ranges(thread.entries.only("thread", "uses", "added"))
            thread.parts.exclude(_among(kept)).delete()
            record_change("conversation.thread_pruned", conversation, owner)
    return count


def copy(source: Thread, name: str, *, by: Member) -> None:
    with scope.of_organisation(by.organisation_id):
        cold.thaw(original := lock(source.conversation_id))
        if named(by, name):
            raise Conflict(f"There is a thread called {name} already.")
        target = _opened(by, name, original.agent)
        tip = Tip.of(target.conversation.branch)
        for checkpoint in history.path(original.branch):
            if not checkpoint.message.is_bookkeeping:
                tip.append(checkpoint.message, imported=True)
        library.touch(target.conversation, original.title, agent=original.agent)
        entries = list(source.entries.order_by("pk"))
        for entry in entries:
            entry.branch_id, entry.position = None, None
        copy_entries(source, entries, target)
        Thread.objects.filter(pk=target.pk).update(position=tip.position)


def copy_entries(source: Thread, entries: Sequence[ThreadEntry], target: Thread) -> None:
    """Store entries in an empty thread, with the parts that they use."""
    digests, ownership = (
        dict(source.parts.values_list("number", "digest")),
        target.conversation.ownership,
    )
    ThreadPart.objects.bulk_create(
        ThreadPart(thread=target, number=n, digest=digests[n], content=content, **ownership)
        for n, content in _contents(source, entries)
    )
    for entry in entries:
        entry.pk, entry.thread = None, target
    ThreadEntry.objects.bulk_create(entries, batch_size=1000)


def restore_text(conversation: Conversation, checkpoint: models.Checkpoint) -> None:
    """Give the parts that share a checkpoint's text their own copy, before that text changes."""
    text = (checkpoint.message.content or "").encode("utf-8", "surrogatepass")
    sharing = ThreadPart.objects.filter(
        thread__conversation=conversation, checkpoint_id=checkpoint.pk
    )
    for part in sharing:
        content = bytes(part.content)
        whole = content[: part.cut_at] + text + content[part.cut_at :]
        sharing.filter(number=part.number).update(content=whole, checkpoint_id=None)


def clear(conversation: Conversation) -> None:
    Thread.objects.filter(conversation=conversation).delete()


def exported(owner: Member) -> Iterator[str]:
    with scope.of_member(owner):
        theirs = list(Thread.objects.filter(owner=owner).select_related("conversation"))
    for thread in theirs:
        with scope.of_member(owner):
            about = {"thread": thread.name, "conversation": str(thread.conversation_id)}
            line = exact.dumps(about | read(thread, [*thread.entries.filter(is_head=True)]))
        yield f"{line}\n"


def _extend(owner: Member, conversation: UUID, entries: list[Json]) -> list[Any]:
    numbers = database.fetch_value(
        "SELECT extend_threads(%s, %s, %s)",
        [owner.organisation_id, conversation, json.dumps(entries)],
    )
    if "stale" in numbers:
        raise Stale("An entry builds on one that has been removed. Send it whole.")
    return list(numbers)


def _opened(owner: Member, name: str, agent: str) -> Thread:
    if not re.fullmatch(names.AGENT, agent):
        raise Invalid("An agent's name is 1 to 64 letters, digits, ., - or _.", field="agent")
    started = Conversation.objects.filter(pk=conversation_id(owner, name)).first()
    started = started or library.start(owner, agent=agent, key=f"thread:{name}")
    cold.thaw(conversation := lock(started.pk))
    fields = {"name": name, "branch_id": conversation.current_branch_id, **conversation.ownership}
    thread, _ = Thread.objects.get_or_create(conversation=conversation, defaults=fields)
    thread.conversation = conversation
    return thread


def _extend_or_branch(thread: Thread, entry: Json) -> list[int]:
    conversation = thread.conversation
    (numbers,) = _extend(conversation.owner, conversation.pk, [entry])
    if numbers is None:
        thread.refresh_from_db(fields=["branch_id", "position"])
        parent = next(iter(heads(thread, namespace=entry["namespace"], key=entry["parent"])), None)
        place = parent if parent and parent.branch_id else thread
        path = models.Branch.objects.get(pk=place.branch_id or 0)
        branches.make_current(branch := branches.add(conversation, path, place.position or 0))
        placed = entry | {"branch": branch.pk, "position": branch.fork_position}
        (numbers,) = _extend(conversation.owner, conversation.pk, [placed])
    return list(numbers)


def _prepare(entry: Json, conversation: UUID, owner_id: int, annotate: Annotate) -> ParsedEntry:
    names = {name: entry.get(name) or "" for name in ("namespace", "key", "parent", "run")}
    if not names["key"] or any(len(n.encode()) > 1000 or "\0" in n for n in names.values()):
        raise ValueError("namespace, key, parent and run are up to 1,000 bytes, with no NUL")
    uses = [int(number) for number in entry.get("uses", [])]
    if len(uses) % 2 or any(abs(number) >= 2**31 for number in uses):
        raise ValueError("uses holds pairs of part numbers")
    parts, said, messages = [], [], []
    for index, part in enumerate(entry.get("parts", [])):
        content = base64.b64decode(part["content"], validate=True)
        digest = hashlib.sha256(content).hexdigest()[:32]
        parts.append({"hex": content.hex(), "digest": digest, "listed": bool(part.get("listed"))})
        for message in map(annotate, _messages(part["message"])) if part.get("message") else []:
            terms = search.terms_of(message, conversation, owner_id)
            text = (message.content or "").encode("utf-8", "surrogatepass")
            at = content.find(text) if len(text) >= WORTH_CUTTING else -1
            cut = {"part": index, "at": at, "length": len(text)} if at >= 0 else {}
            said.append({"payload": exact.dumps(message.stored()), "terms": terms} | cut)
            messages.append(message)
    first = next(
        (message.content for message in messages if message.content and message.role != "system"),
        "",
    )
    about = {"is_head": bool(entry.get("is_head")), "body": exact.dumps(entry["body"])}
    title = library.titled(library.title_from(first)) if first and "branch" not in entry else {}
    return ParsedEntry(
        names | about | title | {"uses": uses, "parts": parts, "said": said}, messages
    )


def _messages(told: Json) -> list[Message]:
    """The chat's messages for one part. A result brings its call, so their order cannot break."""
    role, content = told["role"], told["content"]
    if role not in ROLES or not isinstance(content, str):
        raise ValueError(f"a message has text, and one of the roles {', '.join(sorted(ROLES))}")
    if role != "tool":
        return [Message(role, content, client_id=str(told.get("client_id", "")))] if content else []
    call = Call(
        str(told.get("tool") or "tool"), str(told.get("arguments") or "{}"), str(told["id"])
    )
    asking = Message("assistant", calls=(call,))
    return [asking, asking.result(0, "failed" if told.get("failed") else "succeeded", content)]


def _ranges(entries: Iterable[ThreadEntry]) -> list[tuple[int, int]]:
    used = {
        pair for entry in entries for pair in zip(entry.uses[::2], entry.uses[1::2], strict=True)
    }
    merged: list[tuple[int, int]] = []
    for low, high in sorted(used | {(n, n) for entry in entries for n in entry.added}):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return merged


def _among(ranges: list[tuple[int, int]]) -> Q:
    singles = Q(number__in=[low for low, high in ranges if low == high])
    return Q(singles, *(Q(number__range=r) for r in ranges if r[0] != r[1]), _connector=Q.OR)


def _contents(thread: Thread, entries: Sequence[ThreadEntry]) -> Iterator[tuple[int, bytes]]:
    ranges = _ranges(entries)
    lows, highs = [low for low, _ in ranges], [high for _, high in ranges]
    parts = database.fetch_all(_PARTS, [lows, highs, thread.pk]) if ranges else []
    for number, content, is_cut, at, payload in parts:
        if is_cut:
            text = payload["content"].encode("utf-8", "surrogatepass")
            content = content[:at] + text + content[at:]
        yield number, content
