"""A run's use of memory: what its agent is given, may ask and may write."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Q, QuerySet

from agentstate.accounts import scope
from agentstate.conversations import history
from agentstate.conversations.masks import Masks, masks_in
from agentstate.conversations.messages import Message
from agentstate.conversations.models import Checkpoint
from agentstate.conversations.tips import Tip
from agentstate.core import database, exact
from agentstate.core.refusals import Invalid, NotAllowed
from agentstate.documents import quotes
from agentstate.memory import (
    distillation,
    forgetting,
    keeping,
    memories,
    preferences,
    recall,
    recollections,
    snippets,
    vectors,
    withdrawals,
)
from agentstate.memory.memories import Source
from agentstate.memory.models import Kind, Origin, Snippet
from agentstate.memory.models import Memory as StoredMemory
from agentstate.memory.recall import Recalled
from agentstate.memory.subjects import Subject
from agentstate.runtime.concurrency.offloop import off_loop
from agentstate.runtime.models import Run


def add_message(run: Run, tip: Tip, message: Message) -> None:
    """Add a user's message to the chat, and index it for recall."""
    to_distil = distillation.is_on(run.organisation_id)
    checkpoint = tip.append(message, run_id=run.pk)
    with database.pipeline():
        snippets.index_turns([checkpoint], run.conversation, run.agent, to_distil=to_distil)
        if to_distil:
            distillation.schedule(run.conversation)


def note_answer(run: Run) -> None:
    """Index a reply for recall, unless its question was withdrawn or it repeats a
    withdrawn turn.

    Nor if it may quote documents: recall would outlast a new version and a revoked right.
    """
    is_indexed = Snippet.objects.filter(run_id=run.pk, outdated=False).exists()
    if is_indexed and not quotes.has_any(run.conversation_id):
        end = history.end_of(run.branch)
        is_reply = end[-1].message.role != "user"
        if is_reply and not withdrawals.may_repeat_withdrawn_turn(end[-1], run.conversation_id):
            snippets.index_turns(end[-1:], run.conversation, run.agent)


class Memory:
    """`ctx.memory` and `turn.memory`. While it is off, reads find nothing and writes raise."""

    def __init__(
        self, run: Run, position: int, tokens: int, await_turn: Callable[[], object] = bool
    ) -> None:
        self._run, self._member, self._position, self._tokens = run, run.sender, position, tokens
        self._await_turn = await_turn  # For a call that runs beside earlier ones.
        self._begun: recall.MemoryQuery | None = None

    @property
    def is_on(self) -> bool:
        """False in a private or shared chat, for a sub-agent, and while paused."""
        return bool(self._tokens)

    @off_loop
    def recalled(self) -> list[Recalled]:
        """The user's preferences, and the memories that bear on their message."""
        if not self.is_on:
            return []
        run, asked = self._run, self._opening()
        if not asked:
            with scope.of_member(self._member, atomic=False):
                if (found := recollections.latest_in(run.pk, run.memory_name)) is not None:
                    return self._give(found)
                asked = history.last_from_user(run.branch, self._position)
        query, self._begun = self._begun or self._query_for(asked), None
        with scope.of_member(self._member, atomic=False):
            found = recollections.gather(query, run.memory_name, tokens=self._tokens)
            given = self._give(found)
            if query.vector and not query.other_models and asked and asked.run_id == run.pk:
                vectors.keep_for_message(run.pk, query.gist, query.vector)
        return given

    def begin_recall(self) -> None:
        """Internal: start embedding the user's message, so that `recalled` has less to wait for."""
        if self.is_on and (asked := self._opening()):
            self._begun = self._query_for(asked)

    def given_since(self, position: int) -> dict[int, list[Recalled]]:
        """Internal: recall for this step, and return what was new at each from `position` on."""
        if not self.is_on:
            return {}
        with scope.of_member(self._member, atomic=False):  # While the message is embedded.
            notes = recollections.notes_along(self._run.branch, position, self._position - 1)
        given = self.recalled()
        with scope.of_member(self._member, atomic=False):
            earlier = recollections.noted(notes, self._run.memory_name, at_hand=given)
        return recollections.only_the_new(earlier | {self._position: recollections.as_noted(given)})

    def _opening(self) -> Checkpoint | None:
        """The user's message, if this is the run's first step and nothing is recalled yet."""
        asked = self._run.opening
        return asked if asked and asked.position + 1 == self._position else None

    def _query_for(self, asked: Checkpoint | None) -> recall.MemoryQuery:
        run, message = self._run, asked.message.content or "" if asked else ""
        return recollections.search_for(self._member, run.memory_name, message, run.conversation_id)

    def recall(self, query: str, limit: int = 10) -> list[Recalled]:
        """Search memories and past turns. Each has `text`, `kind`, `key`, `id`, `at`, `score`."""
        self._await_turn()  # It adds to what the calls before it have found.
        return self._recall(query, limit)

    @off_loop
    def _recall(self, query: str, limit: int) -> list[Recalled]:
        if not self.is_on:
            return []
        found = recall.search(self._member, query, limit=limit, agent=self._run.memory_name).found
        with scope.of_member(self._member):
            earlier = recollections.latest_in(self._run.pk, self._run.memory_name) or []
            self._give(recall.within(2 * self._tokens, [*found, *earlier]))
        return found

    @off_loop
    def get(self, key: str) -> str | None:
        """The text under a key, in the user's session memory or else their long-term memory."""
        with scope.of_member(self._member):
            keyed = self._known().filter(key=exact.clean(key)).exclude(key="")
            known = keyed.exclude(kind__in=[Kind.PREFERENCE, Kind.ITEM]).order_by("-kind", "-agent")
            self._use(found := list(known[:1]) if self.is_on else [])
        return found[0].text if found else None

    @off_loop
    def preference(self, key: str, default: Any = None) -> Any:
        """One of the user's preferences."""
        with scope.of_member(self._member):
            found = (
                preferences.named(self._member, key, self._run.memory_name) if self.is_on else None
            )
        return found.value if found else default

    @off_loop
    def prefer(self, key: str, value: Any) -> None:
        """Set a preference to a JSON value."""
        self._refuse_sensitive([key, value])
        self._refuse_quotes("user")
        preferences.prefer(key, value, by=self._member, source=self._source())

    @off_loop
    def remember(
        self,
        text: str,
        *,
        key: str = "",
        kind: str = "fact",
        subject: str = "user",
        replaces: str | UUID | None = None,
        lifetime: timedelta | None = None,
        sliding: bool = False,
    ) -> Recalled:
        """Keep a `fact`, a `decision` or an expiring `session` entry."""
        if kind not in {Kind.FACT, Kind.DECISION, Kind.SESSION}:
            raise Invalid("kind is fact, decision or session.")
        self._refuse_sensitive([key, text])
        self._refuse_quotes(subject)
        source = self._source()
        with scope.of_member(self._member):
            kept = memories.remember(
                text,
                by=self._member,
                subject=Subject.named(subject, self._member, self._run.agent),
                kind=kind,
                key=key,
                replaces=self._find(replaces) if replaces else None,
                lifetime=lifetime,
                sliding=sliding,
                source=source,
            )
        return Recalled.of(kept)

    @off_loop
    def forget(self, id_or_key: str | UUID) -> None:
        """Delete a memory with all its versions."""
        source = self._source()
        with scope.of_member(self._member):
            forgetting.forget(self._find(id_or_key), by=self._member)
            if source.run_id:  # The message that asks for this names what is to be forgotten.
                withdrawals.forget(Q(run_id=source.run_id))

    def _use(self, found: list[StoredMemory]) -> None:
        memories.use(found)

    def _give(self, found: list[Recalled]) -> list[Recalled]:
        self._run.opening = None
        return recollections.give(
            self._member,
            found,
            agent=self._run.memory_name,
            branch=self._run.branch,
            position=self._position,
            run_id=self._run.pk,
        )

    def _refuse_sensitive(self, given: list[Any]) -> None:
        with scope.of_organisation(self._run.organisation_id):
            if masks_in(Masks.of(self._run).mask(given)):
                raise NotAllowed("That holds a sensitive value, which is kept for no other chat.")

    def _refuse_quotes(self, subject: str) -> None:
        """Others recall an agent's memories, and a user's may surface in any later chat."""
        has_quoted = quotes.has_restricted if subject == "user" else quotes.has_any
        with scope.of_organisation(self._run.organisation_id):
            if has_quoted(self._run.conversation_id):
                raise NotAllowed(
                    "This chat has quoted documents that not everyone may read, so an agent keeps "
                    "no memory from it. The user can add one under Memory."
                )

    def _known(self) -> QuerySet[StoredMemory]:
        return memories.own(self._member, self._run.memory_name)

    def _find(self, id_or_key: str | UUID) -> Any:
        own = self._known().exclude(kind=Kind.ITEM).order_by("-agent")
        found = own.filter(key=exact.clean(str(id_or_key))).exclude(key="")
        with suppress(ValueError):
            found = own.filter(pk=UUID(str(id_or_key)))
        if memory := found.first():
            return memory
        raise Invalid(f"The user has no memory with the id or key {id_or_key}.")

    def _require_on(self) -> None:
        if not self.is_on:
            raise NotAllowed(
                "Memory is off here: in a private or shared chat, for a sub-agent, or while paused."
            )

    def _source(self) -> Source:
        run = self._run
        self._require_on()
        with scope.of_member(self._member):
            asked = history.last_from_user(run.branch, self._position)
            kept_to = keeping.of(run.organisation_id, run.memory_name)
            here = partial(Source, Origin.AGENT, run.conversation_id, kept_to=kept_to)
            if asked is None or asked.run_id == run.pk:
                return here(asked.pk if asked else None, run.pk)
            # The run goes over an earlier turn again.
            if not Snippet.objects.filter(conversation=run.conversation, checkpoint_id=asked.pk):
                raise NotAllowed("What that message said has been forgotten, or was never kept.")
        return here(asked.pk, asked.run_id, asked.created_at)
