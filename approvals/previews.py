"""What a standing approval would have done on the past, and which ones the past supports."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db.models import OuterRef, Subquery

from agentstate.accounts.models import Member
from agentstate.approvals import conditions, covering, deciders, queues, standing
from agentstate.approvals.actions import as_number
from agentstate.approvals.models import (
    Activity,
    ApprovalRequest,
    SpotCheck,
    StandingApproval,
    Status,
)
from agentstate.core import clock
from agentstate.core.exact import Json

PAST = timedelta(days=30)
MAX_PAST = 20_000  # The latest requests in that time.
ENOUGH = 20  # Approvals by people, on which a suggestion must rest.
MAX_OPTIONS = 5
_APPROVED = {Status.APPROVED, Status.EXECUTED, Status.FAILED}


@dataclass(frozen=True)
class _Past:
    tool: str
    arguments: Json  # As they were filed.
    at: datetime
    is_open_to_standing: bool
    verdict: str  # What a person made of it: approved, rejected, edited, objected or nothing.

    @property
    def was_wrong(self) -> bool:
        return self.verdict not in {"approved", ""}


@dataclass(frozen=True)
class Preview:
    requests: int
    covered: int
    # Of those that meet the conditions, even if a day's limit would have left them to a person.
    rejected: int
    edited: int
    objected: int

    @property
    def is_clean(self) -> bool:
        return not (self.rejected or self.edited or self.objected)

    @property
    def summary(self) -> str:
        if not self.requests:
            return "There is nothing to judge it by: you had no such request in the last 30 days."
        would = f"It would have approved {self.covered:,} of last month\u2019s {self.requests:,}"
        if self.is_clean:
            return f"{would}, and none that was rejected."
        counts = {
            "rejected": self.rejected,
            "edited first": self.edited,
            "objected to": self.objected,
        }
        wrong = [
            f"{count:,} that {'was' if count == 1 else 'were'} {how}"
            for how, count in counts.items()
            if count
        ]
        return f"{would}. Its conditions are also met by {' and '.join(wrong)}."


def preview(proposed: StandingApproval) -> Preview:
    return _replay(proposed, _past_of(proposed.reviewer, tool=proposed.tool))


def suggestions(member: Member) -> list[tuple[StandingApproval, Preview]]:
    """For each tool that people keep approving, terms under which they turned nothing down."""
    by_tool = defaultdict(list)
    for past in _past_of(member):
        by_tool[past.tool].append(past)
    has_one = {
        *StandingApproval.objects.active().filter(reviewer=member).values_list("tool", flat=True)
    }
    found = []
    for tool in by_tool.keys() - has_one:
        if (
            when := _safe_conditions([past for past in by_tool[tool] if past.is_open_to_standing])
        ) is not None:
            days = Counter(
                past.at.date() for past in by_tool[tool] if conditions.are_met(when, past.arguments)
            )
            per_day = min(max(days.values()), standing.MAX_PER_DAY)
            proposed = StandingApproval(tool=tool, when=when, per_day=per_day, sum_per_day={})
            found.append((proposed, _replay(proposed, by_tool[tool])))
    return sorted(found, key=lambda suggestion: (-suggestion[1].covered, suggestion[0].tool))


def _past_of(member: Member, **only: Any) -> list[_Past]:
    """The recent requests that the member could decide, oldest first, without the erased ones."""
    edits = Activity.objects.filter(request=OuterRef("pk"), kind=Activity.Kind.EDITED)
    recent = ApprovalRequest.objects.filter(
        deciders.decidable_by(member, queues.levels_of(member)),
        organisation=member.organisation_id,
        created_at__gt=clock.after(-PAST),
        **only,
    ).exclude(digest="")
    recent = recent.annotate(first_edit=Subquery(edits.order_by("pk").values("details")[:1]))
    latest = recent.defer("schema", "reason", "evidence").order_by("-created_at")[:MAX_PAST]
    return [
        _Past(
            request.tool,
            request.first_edit["before"] if request.first_edit else request.arguments,
            request.created_at,
            covering.is_open_to_standing(request),
            _verdict(request, bool(request.first_edit)),
        )
        for request in reversed(latest)
    ]


def _verdict(request: ApprovalRequest, was_edited: bool) -> str:
    if request.status == Status.REJECTED:
        return "rejected"
    if request.spot_check == SpotCheck.OBJECTED:
        return "objected"
    if was_edited:
        return "edited"
    return "approved" if request.status in _APPROVED and not request.standing_id else ""


def _replay(proposed: StandingApproval, history: list[_Past]) -> Preview:
    meeting = [
        past
        for past in history
        if past.is_open_to_standing and conditions.are_met(proposed.when, past.arguments)
    ]
    covered, day, of_the_day = 0, covering.Day(proposed), deque[_Past]()
    for past in meeting:
        while of_the_day and of_the_day[0].at <= past.at - covering.DAY:
            day.remove(of_the_day.popleft().arguments)
        if day.has_room_for(past.arguments):
            day.add(past.arguments)
            of_the_day.append(past)
            covered += 1
    verdicts = Counter(past.verdict for past in meeting)
    return Preview(
        len(history), covered, verdicts["rejected"], verdicts["edited"], verdicts["objected"]
    )


def _safe_conditions(history: list[_Past]) -> Json | None:
    """The conditions that enough approved requests meet, and none that a person found wrong."""
    approved = [past.arguments for past in history if past.verdict == "approved"]
    wrong = [past.arguments for past in history if past.was_wrong]
    if len(approved) < ENOUGH or not (usual := _usual(approved)):
        return None
    support = [
        (sum(conditions.are_met(when, arguments) for arguments in approved), when)
        for when in [usual, *_tightened(usual, approved, wrong)]
        if not any(conditions.are_met(when, arguments) for arguments in wrong)
    ]
    count, when = max(support, key=lambda found: found[0], default=(0, None))
    return when if count >= ENOUGH else None


def _usual(approved: list[Json]) -> Json:
    """Conditions that most approved calls meet: one of a few texts, or an amount up to a bound."""
    when: Json = {}
    for argument in [name for name in approved[-1] if name.isidentifier()][
        : conditions.MAX_ARGUMENTS
    ]:
        values = [conditions.value_at(arguments, argument) for arguments in approved]
        numbers = sorted(number for number in map(as_number, values) if number is not None)
        if len(numbers) == len(values) and not argument.lower().endswith(("id", "number")):
            when[argument] = {"at_most": f"{numbers[len(numbers) * 9 // 10]:f}"}
        elif (
            all(isinstance(value, str | bool) for value in values) and len({*values}) <= MAX_OPTIONS
        ):
            when[argument] = {"one_of": sorted({*values}, key=str)}
    return when


def _tightened(when: Json, approved: list[Json], wrong: list[Json]) -> Iterator[Json]:
    """For each argument, the conditions with that one narrowed to shut out the wrong calls."""
    slipping = [arguments for arguments in wrong if conditions.are_met(when, arguments)]
    for argument, tests in when.items() if slipping else []:
        values = [arguments[argument] for arguments in slipping]
        if "one_of" in tests:
            if options := [option for option in tests["one_of"] if option not in values]:
                yield when | {argument: {"one_of": options}}
            continue
        lowest = min(as_number(value) or 0 for value in values)
        amounts = (as_number(arguments[argument]) or 0 for arguments in approved)
        if highest := max((amount for amount in amounts if amount < lowest), default=0):
            yield when | {argument: {"at_most": f"{highest:f}"}}
