"""Lays a conversation's tree out for drawing: a lane for each branch, positions left to right."""

from collections import defaultdict
from dataclasses import dataclass, field

from django.db.models import OuterRef, Subquery

from agentstate.conversations.messages import Message
from agentstate.conversations.models import Branch, Checkpoint, Conversation
from agentstate.runtime.context import effects
from agentstate.runtime.models import ToolCall

LANE, MARGIN, WIDTH, LABEL = 52, 20, 820, 170
MAX_DOTS = 1500  # A larger tree is drawn as lines, with its forks and effects.


@dataclass
class Lane:
    branch: Branch
    last: int
    opening: Message | None
    y: int = 0
    x: float = 0  # Where it ends.
    line: str = ""
    dots: list[tuple[float, Checkpoint]] = field(default_factory=list)
    effects: list[tuple[float, ToolCall]] = field(default_factory=list)


@dataclass
class Drawing:
    lanes: list[Lane]
    width: float
    height: int


def draw(conversation: Conversation) -> Drawing:
    lanes = _lanes(conversation)
    step = min(34, WIDTH / max(1, *(lane.last for lane in lanes.values())))

    def x(position: int) -> float:
        return round(MARGIN + position * step, 1)

    for row, lane in enumerate(lanes.values()):
        lane.y, start = MARGIN + row * LANE, x(lane.branch.fork_position)
        lane.x = max(x(lane.last), start + 22)
        parent = lanes.get(lane.branch.parent_id or 0) or next(iter(lanes.values()))
        bend = f"V{lane.y - 14} q0,14 14,14 " if parent is not lane else ""
        lane.line = f"M{start},{parent.y} {bend}H{lane.x}"
    for call in effects.all_calls(conversation)[:MAX_DOTS]:
        lanes[call.shown_on].effects.append((x(call.shown_at), call))
    if step >= 10 and sum(n.last - n.branch.fork_position for n in lanes.values()) <= MAX_DOTS:
        for checkpoint in Checkpoint.objects.filter(branch__in=lanes).order_by("position"):
            lanes[checkpoint.branch_id].dots.append((x(checkpoint.position), checkpoint))
    width = max(lane.x for lane in lanes.values()) + LABEL
    return Drawing(list(lanes.values()), width, MARGIN * 2 + (len(lanes) - 1) * LANE + 12)


def _lanes(conversation: Conversation) -> dict[int, Lane]:
    """Order the branches so that no lines cross: each under its parent, latest fork first."""
    own = Checkpoint.objects.filter(branch=OuterRef("pk")).order_by("position")
    branches = conversation.own_branches.defer("ancestry").annotate(
        last=Subquery(own.reverse().values("position")[:1]),
        opening=Subquery(own.values("payload")[:1]),
    )
    children = defaultdict(list)
    for branch in branches.order_by("fork_position", "-number"):
        children[branch.parent_id].append(branch)
    lanes, stack = {}, children[None]
    while stack:
        branch = stack.pop()
        opening = branch.opening and Message.restored(branch.opening)
        lanes[branch.pk] = Lane(branch, branch.last or branch.fork_position, opening)
        stack += children[branch.pk]
    return lanes
