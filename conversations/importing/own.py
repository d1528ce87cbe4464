"""Our own export. It may have been edited, so everything in it is checked."""

import base64
from typing import Annotated, Any
from uuid import UUID

import pydantic
from pydantic import AwareDatetime, BaseModel, Field

from agentstate.conversations.exporting import VERSION
from agentstate.conversations.importing.trees import BadConversation, ParsedBranch, Step, Tree
from agentstate.conversations.messages import Attachment, Message
from agentstate.core import exact

Name = Annotated[str, Field(pattern=r"^[^\x00]{0,64}$")]
Key = Annotated[str, Field(pattern=r"^[0-9a-f]{1,32}$")]

_COLUMNS = {"agent", "pinned", "archived", "private", "metadata", "context"}
_COLUMNS |= {"created_at", "updated_at"}


class _Snapshot(BaseModel, extra="forbid"):
    snapshot: dict[str, Any]


class _Change(BaseModel, extra="forbid"):
    set: dict[str, Any]
    unset: list[str]


class _Checkpoint(BaseModel):
    message: Message
    created_at: AwareDatetime
    state_change: _Snapshot | _Change | None
    state_version: int = Field(ge=0, lt=2**15)
    covers: int | None = Field(ge=0, lt=2**31)
    agent_version: Name

    def as_step(self) -> Step:
        columns = self.model_dump(exclude={"message", "created_at"})
        columns["state_change"] = self.state_change and exact.dumps(columns["state_change"])
        return Step(self.message, self.created_at, columns)


class _Branch(BaseModel):
    number: int
    name: str
    parent: int | None
    fork_position: int = Field(ge=0)
    caller: int | None = None
    call_position: int | None = Field(default=None, ge=0, lt=2**31)
    created_at: AwareDatetime
    checkpoints: list[_Checkpoint]


class _File(BaseModel):
    reference: Attachment
    base64: str


class _Conversation(BaseModel):
    id: UUID
    import_key: str
    title: str
    agent: Name
    pinned: bool
    archived: bool
    private: bool = False
    metadata: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    created_at: AwareDatetime
    updated_at: AwareDatetime
    current_branch: int
    branches: list[_Branch]
    prompts: dict[Key, dict[str, Any]]
    artifacts: list[_File]


def read(document: dict[str, Any]) -> Tree:
    if document.get("version") != VERSION:
        raise BadConversation(
            f"it is in version {document.get('version')!r:.20} of our format, not {VERSION}"
        )
    try:
        found = _Conversation.model_validate(document)
    except pydantic.ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise BadConversation(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error

    branches: dict[int | None, ParsedBranch] = {}
    for branch in found.branches:
        parent = branches.get(branch.parent)
        low, high = (parent.fork_position + 1, parent.length) if parent else (0, 0)
        if not low <= branch.fork_position <= high or branch.number in branches:
            raise BadConversation(f"branch {branch.number} does not fork from an earlier one")
        caller = branches.get(branch.caller)
        if (parent and parent.caller) or (branch.caller and (parent or not caller)):
            raise BadConversation(f"branch {branch.number} is out of place among the sub-agents")
        steps = [checkpoint.as_step() for checkpoint in branch.checkpoints]
        columns = {"name": branch.name, "created_at": branch.created_at}
        columns |= {"call_position": branch.call_position} if caller else {}
        branches[branch.number] = ParsedBranch(parent, branch.fork_position, steps, columns, caller)
    if found.current_branch not in branches or branches[found.current_branch].caller:
        raise BadConversation("its current branch is not among its branches")
    return Tree(
        key=found.import_key or f"agentstate:{found.id}",
        title=found.title,
        branches=list(branches.values()),
        current=branches[found.current_branch],
        columns=found.model_dump(include=_COLUMNS),
        own_id=str(found.id),
        files=[
            (f.reference.id, f.reference.name, base64.b64decode(f.base64)) for f in found.artifacts
        ],
        prompts=found.prompts,
    )
