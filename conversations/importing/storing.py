"""Stores a tree. If the member has it already, only what is new is added, on new branches."""

import hashlib
import json
import re
from collections import defaultdict
from datetime import datetime
from typing import Any, Literal

from django.core.files.storage import default_storage
from django.db.models import Q

from agentstate.accounts.models import Member
from agentstate.conversations import artifacts, branches, cold, library, new_checkpoints
from agentstate.conversations.changes import lock, record_change
from agentstate.conversations.importing.trees import BadConversation, ParsedBranch, Step, Tree
from agentstate.conversations.masks import Masks
from agentstate.conversations.models import Branch, Checkpoint, Conversation, Prompt
from agentstate.conversations.signals import checkpoints_imported
from agentstate.conversations.tips import Tip
from agentstate.core import clock, exact

BATCH = 1000

Result = Literal["added", "updated", "unchanged"]


def store(tree: Tree, owner: Member) -> Result:
    """Store all of a tree, or none of it. Needs the organisation's scope."""
    steps = [step for parsed in tree.branches for step in parsed.steps]
    times = [step.at for step in steps if step.at]
    key = exact.clean(tree.key)
    key = key if len(key) <= 100 else hashlib.sha256(key.encode()).hexdigest()
    first_words = next((s.message.content for s in steps if s.message.role == "user"), None)
    began = tree.columns.get("created_at") or min(times, default=None) or clock.now()
    ended = tree.columns.get("updated_at") or max(times, default=began)

    conversation = owner.conversations.filter(Q(import_key=key) | Q(pk=tree.own_id)).first()
    is_new = conversation is None
    if conversation is None:
        title = library.titled(str(tree.title) or library.title_from(first_words or ""))
        fields = (
            tree.columns | title | {"created_at": began, "updated_at": ended, "import_key": key}
        )
        conversation = owner.conversations.create(organisation_id=owner.organisation_id, **fields)
    else:
        cold.thaw(conversation := lock(conversation.pk))

    writer = _Writer(conversation, began, is_new=is_new)
    for parsed in tree.branches:
        writer.store(parsed)
    if not writer.has_changed:
        return "unchanged"
    if is_new or ended > conversation.updated_at:  # Else the member has gone on with it here.
        conversation.current_branch, conversation.updated_at = writer.paths[tree.current], ended
        conversation.save(update_fields=["current_branch", "updated_at"])
    _add_files(conversation, tree)
    record_change("conversation.imported", conversation, owner)
    return "added" if is_new else "updated"


class _Writer:
    def __init__(self, conversation: Conversation, began: datetime, *, is_new: bool) -> None:
        self.conversation, self.began, self.is_new = conversation, began, is_new
        self.has_changed = False
        self.paths: dict[ParsedBranch, Branch] = {}  # Where each one's messages are stored.
        # The branches that have a given message after a given checkpoint.
        self.stored: dict[tuple[int | None, int, bytes], list[Branch]] = defaultdict(list)
        for branch in [] if is_new else conversation.own_branches.order_by("number"):
            for position, payload in branch.checkpoints.values_list("position", "payload"):
                place = (branch.holder_of(position - 1), position, _digest(payload))
                self.stored[place].append(branch)

    def store(self, parsed: ParsedBranch) -> None:
        if parsed.caller:
            self._store_task(parsed, self.paths[parsed.caller])
            return
        path, position = self.paths[parsed.parent] if parsed.parent else None, parsed.fork_position
        for step in parsed.steps if self.stored else []:
            holder = path.holder_of(position) if path else None
            if not (same := self.stored[holder, position + 1, _digest(step.message.stored())]):
                break
            path, position = same.pop(0), position + 1
        new = parsed.steps[position - parsed.fork_position :]
        if new or self.is_new:
            path = branches.add(self.conversation, path, position, **parsed.columns)
            self._add_checkpoints(path, new)
            self.has_changed = True
        self.paths[parsed] = path or self.conversation.branch

    def _store_task(self, parsed: ParsedBranch, path: Branch) -> None:
        position = parsed.columns["call_position"] or 0
        place: dict[str, Any] = {
            "caller_id": path.holder_of(position) or path.pk,
            "call_position": position,
        }
        if not (task := self.conversation.branches.filter(**place).first()):
            task = branches.add(self.conversation, **parsed.columns | place)
            self._add_checkpoints(task, parsed.steps)
            self.has_changed = True
        self.paths[parsed] = task

    def _add_checkpoints(self, branch: Branch, steps: list[Step]) -> None:
        tip = Tip.of(branch) if branch.ancestry else Tip(branch, 0, {}, Masks(branch))
        at, new = self.began, []
        for step in steps:
            at = step.at or at
            try:
                checkpoint = tip.next(step.message, imported=True, created_at=at)
            except ValueError as error:
                raise BadConversation(
                    f"message {tip.position + 1} is out of place. {error}"
                ) from error
            tip.advance(step.message)
            new.append(checkpoint._replace(**step.columns))
        for start in range(0, len(new), BATCH):
            batch = new_checkpoints.add(branch, new[start : start + BATCH])
            if not branch.caller_id:  # A sub-agent's task is not the user's words, to be recalled.
                checkpoints_imported.send(
                    Checkpoint, conversation=self.conversation, checkpoints=batch
                )


def _add_files(conversation: Conversation, tree: Tree) -> None:
    known = set(conversation.artifacts.values_list("key", flat=True)) if tree.files else set()
    for key, name, content in tree.files:
        if not re.fullmatch("[0-9a-f]{1,32}", key):
            raise BadConversation(f"the file {name!r:.60} has an id that is not hexadecimal")
        if key not in known:
            default_storage.delete(artifacts.path_of(conversation, key))  # From a crashed try.
            written = artifacts.write(conversation, name, content, conversation.owner_id, key)
            artifacts.register(conversation, [written], conversation.owner_id)
            known.add(key)
    prompts = [
        Prompt(conversation=conversation, digest=digest, body=body, **conversation.ownership)
        for digest, body in tree.prompts.items()
    ]
    Prompt.objects.bulk_create(prompts, ignore_conflicts=True)


def _digest(payload: dict[str, object]) -> bytes:
    return hashlib.sha256(json.dumps(payload, sort_keys=True).encode()).digest()
