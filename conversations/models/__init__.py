from agentstate.conversations.models.threads import Thread, ThreadEntry, ThreadPart
from agentstate.conversations.models.tree import (
    LAST_POSITION,
    Artifact,
    Branch,
    Checkpoint,
    Conversation,
    GroupShare,
    MemberShare,
    Owned,
    Passage,
    Prompt,
    shareable,
)
from agentstate.conversations.models.upkeep import Discard, Import, Retention

__all__ = [
    "LAST_POSITION",
    "Artifact",
    "Branch",
    "Checkpoint",
    "Conversation",
    "Discard",
    "GroupShare",
    "Import",
    "MemberShare",
    "Owned",
    "Passage",
    "Prompt",
    "Retention",
    "Thread",
    "ThreadEntry",
    "ThreadPart",
    "shareable",
]
