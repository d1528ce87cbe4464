"""What an undo is given. It is read from the action's chat, or kept when that is deleted."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from django.db.models import Q

from agentstate.conversations import changes, cold, history
from agentstate.conversations.masks import MASK, Masks, masks_in
from agentstate.conversations.models import Conversation
from agentstate.conversations.states import State
from agentstate.core import encryption, exact
from agentstate.runtime.calls import ledger, results
from agentstate.runtime.definitions.tools import RESULT, Tool
from agentstate.runtime.errors import StepFailed
from agentstate.runtime.models import ToolCall, Undo
from agentstate.runtime.models.undos import OUTSTANDING
from agentstate.runtime.transitions import CallStatus


@dataclass(frozen=True)
class Inputs:
    arguments: dict[str, Any]
    result: str | None  # None if the call was settled without one.
    state: State
    state_version: int
    context: dict[str, Any]
    sensitive: dict[str, Any]  # The values behind the masks in the rest.

    def moved_to(self, masks: Masks) -> "Inputs":
        """The same with another conversation's masks, since each conversation has its own."""
        # With no sender: some may be other people's, so none goes in the sender's download.
        names, _ = masks.mask_all([*self.sensitive.values()], None)
        renamed = dict(zip(self.sensitive, names, strict=True))
        masked = exact.dumps(
            {"arguments": self.arguments, "result": self.result, "state": self.state}
        )
        moved = MASK.sub(lambda found: renamed.get(found[0], found[0]), masked)
        return replace(self, **exact.loads(moved))

    def arguments_of(self, undo: Tool, undone: Tool | None) -> dict[str, Any]:
        """The arguments that the undo names."""
        named = undo.parameters.names
        given = {name: value for name, value in self.arguments.items() if name in named}
        if RESULT not in named:
            return given
        if self.result is None:
            raise StepFailed(f"{undo.name} needs the call's result, which is not known.")
        data = self.result if undone and undone.returns_text else exact.parsed(self.result)
        wants_text = undo.parameters.schema["properties"][RESULT].get("type") == "string"
        return given | {RESULT: self.result if wants_text and not isinstance(data, str) else data}


def of(undo: Undo) -> Inputs:
    """Needs the organisation's scope, and a transaction that holds no other chat's lock."""
    if not undo.conversation_id:
        try:
            return Inputs(**encryption.decrypt(undo.kept or ""))
        except encryption.UnknownKey as problem:
            raise StepFailed(str(problem)) from problem
    try:
        cold.thaw(changes.lock(undo.conversation_id))
    except changes.Gone:
        undo.refresh_from_db()
        return of(undo)
    return _read(undo.call)


def keep(conversation: Conversation) -> None:
    """Before a chat is deleted, copy what its outstanding undos need. Needs its lock."""
    undos = conversation.undos.all()
    undos.exclude(call__status=CallStatus.SUCCEEDED).delete()
    needed = undos.filter(OUTSTANDING | Q(needs_admin=True)).exclude(undo_tool="")
    undos.exclude(pk__in=needed).exclude(needs_admin=True).update(detail="")
    for undo in needed.select_related("call"):
        cold.thaw(conversation)
        undo.kept = encryption.encrypt(asdict(_read(undo.call)))
        undo.save(update_fields=["kept"])


def _read(call: ToolCall) -> Inputs:
    (checkpoint,) = history.read(call.branch, call.position, call.position)
    if call.unreported:
        result = ledger.result_of(call)
    else:
        result = results.whole(checkpoint.message, call.conversation)
    if result == ledger.CONFIRMED:  # An admin's word is not the tool's result.
        late = call.late_result or {}
        result = late["content"] if late.get("status") == CallStatus.SUCCEEDED else None
    state, masks = history.state_at(call.branch, call.position), Masks(call)
    sensitive = {mask: masks.unmask(mask) for mask in masks_in([call.arguments, result, state])}
    return Inputs(
        call.arguments,
        result,
        state,
        checkpoint.state_version,
        call.run.context,
        {mask: value for mask, value in sensitive.items() if value != mask},
    )
