"""Claude Code's session file. Each line names its parent, and one reply may take several lines."""

from dataclasses import dataclass, field
from typing import Any

from agentstate.conversations.importing import parts, trees
from agentstate.conversations.importing.trees import BadConversation, Node, Tree
from agentstate.conversations.messages import Message

NAME = "claude_code_session"
KEYS = {"type", "uuid", "parentUuid", "logicalParentUuid", "sessionId", "agentId", "timestamp"}
KEYS |= {"message", "isSidechain", "isMeta", "isCompactSummary", "attachment"}
KEYS |= {"customTitle", "aiTitle", "summary", "leafUuid"}
SIDECHAINS = "Of Claude Code's sub-agents, only the tasks and the results came in."

# Claude Code writes these as if the user had.
_ITS_OWN = ("<local-command-", "<system-reminder>", "<task-notification>", "<bash-std")

Line = dict[str, Any]


@dataclass
class _Turn:
    """A user's message, or a reply with the results of its calls."""

    first: Line
    parent: str | None
    said: list[Any] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)

    @property
    def role(self) -> str:
        if self.first["type"] == "assistant":
            return "assistant"
        is_own = (parts.text_of(self.said) or "").lstrip().startswith(_ITS_OWN)
        is_meta = self.first.get("isMeta") or self.first.get("isCompactSummary")
        return "system" if is_own or is_meta else "user"

    def node(self) -> Node:
        said = parts.messages_of(self.role, self.said, joined_by="\n\n") if self.said else []
        results: list[Message] = parts.messages_of("user", self.results) if self.results else []
        time = self.first.get("timestamp")
        return trees.node_of(self.first["uuid"], self.parent, [*said, *results], time)


def is_line(line: Line) -> bool:
    has_an_id = not line.keys().isdisjoint({"sessionId", "leafUuid", "parentUuid", "snapshot"})
    has_an_id |= line.keys() >= {"uuid", "message"}
    return has_an_id and "type" in line and "messages" not in line


def is_sound(line: Line) -> bool:
    has_message = isinstance(line.get("message"), dict)
    if line.get("type") in ("user", "assistant"):
        return has_message and isinstance(line.get("uuid"), str)
    return not has_message  # One under an unknown type would be lost without a word.


def begins_another(line: Line, earlier: list[Line]) -> bool:
    """For files that were joined."""
    if line.get("parentUuid", "") is not None or line.get("logicalParentUuid"):
        return False
    last = next((other for other in reversed(earlier) if "uuid" in other), line)
    return last.get("sessionId") != line.get("sessionId")


def read(document: dict[str, Any]) -> Tree:
    entries = [line for line in document[NAME] if "uuid" in line]
    # A sub-agent's own file has nothing else.
    main = [line for line in entries if not line.get("isSidechain")] or entries
    if not (nodes := [turn.node() for turn in _turns(main)]):
        raise BadConversation("the session has no messages")
    last = main[-1]
    key = f"claude-code:{last.get('sessionId') or main[0]['uuid']}"
    key += f":{last.get('agentId') or main[0]['uuid']}" if last.get("isSidechain") else ""
    notes = [*document["notes"], *([SIDECHAINS] if len(main) < len(entries) else [])]
    title = _title(document[NAME], {line["uuid"] for line in main})
    return Tree(key, title, *trees.build_branches(nodes, None), notes=notes)


def _turns(lines: list[Line]) -> list[_Turn]:
    turns: list[_Turn] = []
    # By a line's id, a reply's or a call's: the turn that it is part of, or that it follows.
    turn_of: dict[str | None, _Turn | None] = {None: None}
    for line in (line for line in lines if line["uuid"] not in turn_of):
        # A parent may be in an earlier file, or on a line that was cut off.
        named = line.get("logicalParentUuid") or line.get("parentUuid", "")
        parent = turn_of.get(named, turns[-1] if turns else None)
        parent = parent or (turns[-1] if turns and line.get("type") == "assistant" else None)
        reply_id = line["message"].get("id") if line.get("type") == "assistant" else None
        own = turn_of.get(reply_id)
        for block in _blocks(line):
            if (asking := turn_of.get(block.get("tool_use_id"))) and asking is not own:
                asking.results.append(block)
                continue
            if not own:
                turns.append(own := _Turn(line, parent.first["uuid"] if parent else None))
            own.said.append(block)
            turn_of |= dict.fromkeys(filter(None, [reply_id, block.get("id")]), own)
        turn_of[line["uuid"]] = own or parent
    return turns


def _blocks(line: Line) -> list[Any]:
    if line.get("type") in ("user", "assistant"):
        content = line["message"].get("content")
    else:  # What the user typed while the agent was at work.
        attachment = line.get("attachment") or {}
        content = attachment.get("prompt") if attachment.get("type") == "queued_command" else None
    blocks = content if isinstance(content, list) else [content] if content else []
    return [b if isinstance(b, dict) else {"type": "text", "text": str(b)} for b in blocks]


def _title(lines: list[Line], ids: set[str]) -> str:
    """The user's, or else Claude's. A file may also have the summaries of other sessions."""
    ours = [line for line in lines if "leafUuid" not in line or line["leafUuid"] in ids]
    titles = (line.get(k) for k in ("customTitle", "aiTitle", "summary") for line in reversed(ours))
    return str(next(filter(None, titles), ""))
