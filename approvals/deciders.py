"""Who may decide a request: in their own right, or as the deputy of someone who may.

The rule stands twice, once for each direction: `entitled` gives a request's reviewers, and
`decidable_by` a reviewer's requests. deciders.sql says who can see one.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache

from django.db.models import Count, Q, QuerySet
from django.db.models.expressions import RawSQL

from agentstate.accounts import grants, members, scope
from agentstate.accounts.models import Group, Member, Role
from agentstate.approvals import queues
from agentstate.approvals.models import (
    ADMINS,
    CONFIRMATIONS,
    ApprovalRequest,
    Deputy,
    Queue,
    Status,
)
from agentstate.conversations import access
from agentstate.core import clock, exact
from agentstate.core.refusals import Invalid

_WHO_DECIDES = [
    *["queue_id", "level", "code_queue_id", "code_level", "reviewers", "requester_id"],
    *["is_named", "named_members", "named_groups", "undo_asker_id"],
]


def eligible(organisation_id: int) -> QuerySet[Member]:
    """The members who can decide anything for others."""
    return members.staff().filter(organisation=organisation_id).exclude(role=Role.AUDITOR)


def can_stand_in(member: Member) -> bool:
    return eligible(member.organisation_id).filter(pk=member.pk).exists()


class _Staff:
    """Finds the reviewers of any number of requests, and asks the database for nothing twice."""

    def __init__(self, organisation_id: int, requests: Iterable[ApprovalRequest]) -> None:
        self._eligible = eligible(organisation_id)
        named = {pk for request in requests if request.is_named for pk in request.named_members}
        self._named = _ids(self._eligible.filter(pk__in=named))
        self._in_group, self._with_level = cache(self._find_group), cache(self._find_level)

    def entitled(self, request: ApprovalRequest) -> set[int]:
        if request.is_confirmation:
            return {request.requester_id}
        levels = [(request.queue_id, request.level), (request.code_queue_id, request.code_level)]
        needed = [self._with_level(queue_id, level) for queue_id, level in levels if queue_id]
        if request.is_named:
            directly = self._named.intersection(request.named_members)
            needed.append(directly.union(*map(self._in_group, request.named_groups)))
        return set.intersection(*needed) - request.askers

    def _find_group(self, group_id: int) -> set[int]:
        wanted = Q(role=Role.ADMIN) if group_id == ADMINS else Q(groups=group_id)
        return _ids(self._eligible.filter(wanted))

    def _find_level(self, queue_id: int, level: int) -> set[int]:
        return _ids(self._eligible.filter(queues.with_level(queue_id, level)))


def _ids(found: QuerySet[Member]) -> set[int]:
    return {*found.values_list("pk", flat=True)}


def entitled(request: ApprovalRequest) -> set[int]:
    """The ids of the members who may decide the request in their own right."""
    return _Staff(request.organisation_id, [request]).entitled(request)


def decidable_by(member: Member, levels: dict[Queue, int]) -> Q:
    """The reviews that a member with these levels may decide in their own right."""
    if member.is_auditor or not member.is_active:
        return Q(pk=None)
    in_queue = [Q(queue=queue, level__lte=level) for queue, level in levels.items()]
    as_coded = [Q(code_queue=queue, code_level__lte=level) for queue, level in levels.items()]
    return (
        Q(*in_queue, queue=None, _connector=Q.OR)
        & Q(*as_coded, code_queue=None, _connector=Q.OR)
        & (Q(is_named=False) | _naming(member))
        & ~CONFIRMATIONS
        & ~asked_by(member)
    )


def asked_by(member: Member) -> Q:
    return Q(requester=member) | Q(undo_asker=member)


def _naming(member: Member) -> Q:
    their_groups = RawSQL("SELECT groups_of(ARRAY[%s::bigint])", [member.pk])
    return Q(named_members__contains=[member.pk]) | Q(named_groups__overlap=their_groups)


def _in_force() -> QuerySet[Deputy]:
    now = clock.Now()
    return Deputy.objects.filter(Q(starts_at__lte=now, ends_at__gt=now) | Q(request__isnull=False))


def links_of(member: Member) -> QuerySet[Deputy]:
    """The deputies' appointments and passed requests in force, with the member on either side."""
    return _in_force().filter(Q(principal=member) | Q(deputy=member)).select_related("principal")


def _links_on(request: ApprovalRequest) -> QuerySet[Deputy]:
    found = _in_force().filter(organisation=request.organisation_id)
    return found.filter(Q(request=None) | Q(request=request))


def stand_ins(request: ApprovalRequest, principals: Collection[int]) -> QuerySet[Deputy]:
    """The links by which someone may decide the request for one of these members."""
    if request.is_confirmation:
        return Deputy.objects.none()
    able = eligible(request.organisation_id).exclude(pk__in=request.askers)
    return _links_on(request).filter(principal__in=principals, deputy__in=able)


def able_to_decide(request: ApprovalRequest) -> set[int]:
    """The ids of all who may decide the request, deputies too. Needs the organisation's scope."""
    own = entitled(request)
    return own | {*stand_ins(request, own).values_list("deputy", flat=True)}


def principal_of(request: ApprovalRequest, member: Member) -> Member | None:
    """The reviewer for whom the member may decide, unless they may in their own right."""
    if member.pk in (own := entitled(request)):
        return None
    # A request that was passed on comes before a period.
    links = stand_ins(request, own).filter(deputy=member).order_by("request", "pk")
    return next((link.principal for link in links.select_related("principal")[:1]), None)


def why_not_allowed(request: ApprovalRequest, member: Member) -> str | None:
    """Why the member has no right to decide, if they have none."""
    if request.is_confirmation:
        if request.requester_id != member.pk:
            return f"Only {request.requester} can confirm this."
        with scope.of_organisation(request.organisation_id):
            chat = request.conversation
            lost_access = chat and not access.can_take_part(member, chat)
        return "You can no longer take part in its conversation." if lost_access else None
    if member.pk in request.askers:
        return "You cannot decide your own request."
    if member.pk in able_to_decide(request):
        return None
    if request.is_named and not _is_named(request, member):
        return f"This is for {in_words(request)} to decide."
    return f"This needs a reviewer with {_levels_in_words(request)}."


def why_no_further_vote(request: ApprovalRequest, member: Member) -> str | None:
    """Why the member cannot add a vote: they, their principal or their deputy have cast one."""
    if member.pk in request.voters:
        return "You have approved this already. It needs another reviewer."
    if not (counted := {*request.voters, *request.voted_for}):
        return None
    acting = {member.pk, (principal_of(request, member) or member).pk}
    with scope.of_organisation(request.organisation_id):
        links = _links_on(request).filter(Q(principal__in=acting) | Q(deputy__in=acting))
        as_one = acting.union(*links.values_list("principal", "deputy"))
    if not counted & as_one:
        return None
    return (
        "A deputy and their principal count as one vote, and it is cast. It needs another reviewer."
    )


def is_asked(request: ApprovalRequest, member: Member) -> bool:
    """Whether the request has come to the member as a reviewer, whatever their level."""
    if request.requester_id == member.pk or request.is_confirmation or member.is_auditor:
        return False
    if member.pk in request.stand_ins or request.queue in queues.levels_of(member):
        return True
    is_named = request.is_named and _is_named(request, member)
    return is_named or (request.is_pending and member.pk in able_to_decide(request))


def is_reviewing(request: ApprovalRequest, member: Member) -> bool:
    """Whether the member sees the request as a reviewer does."""
    return member.is_admin or is_asked(request, member)


def _is_named(request: ApprovalRequest, member: Member) -> bool:
    if member.pk in request.named_members or (member.is_admin and ADMINS in request.named_groups):
        return True
    return member.groups.filter(pk__in=request.named_groups).exists()


def show_to(request: ApprovalRequest, member: Member) -> None:
    if member.pk not in request.stand_ins:
        request.stand_ins.append(member.pk)
        request.save(update_fields=["stand_ins"])


def drop_lapsed_passes(request: ApprovalRequest) -> None:
    """Take a pending request back from stand-ins whose principal may no longer decide it."""
    if request.stand_ins:
        valid = stand_ins(request, entitled(request))
        request.passes.exclude(pk__in=valid).delete()
        still_able = {*valid.values_list("deputy", flat=True), *request.voters}
        request.stand_ins = [pk for pk in request.stand_ins if pk in still_able]
        request.save(update_fields=["stand_ins"])


def lacks_reviewers(request: ApprovalRequest) -> bool:
    return request.is_pending and len(entitled(request)) < request.reviewers


def short_of_reviewers(organisation_id: int) -> Iterator[tuple[QuerySet[ApprovalRequest], int]]:
    """The pending reviews that too few people may decide, in sets of like terms, each counted."""
    pending = ApprovalRequest.objects.filter(
        ~CONFIRMATIONS, organisation=organisation_id, status=Status.PENDING
    )
    kinds = [*pending.values(*_WHO_DECIDES).annotate(count=Count("pk")).order_by()]
    counts = [terms.pop("count") for terms in kinds]
    examples = [ApprovalRequest(**terms) for terms in kinds]
    staff = _Staff(organisation_id, examples)
    for terms, example, count in zip(kinds, examples, counts, strict=True):
        if len(staff.entitled(example)) < example.reviewers:
            yield pending.filter(**terms), count


def stranded(organisation_id: int) -> Counter[Queue | None]:
    """How many requests too few people may decide, by queue. None has those that name people."""
    found = Counter[Queue | None]()
    for alike, count in short_of_reviewers(organisation_id):
        for example in alike.select_related("queue")[:1]:
            found[None if example.is_named else example.queue] += count
    return found


def look_up(names: Sequence[str | None]) -> tuple[list[grants.Holder], list[str | None]]:
    """The members and groups with these names, and the names that are nobody's."""
    holders, unknown = [], []
    for name in names:
        try:
            holders.append(grants.named(exact.clean(name or "")))
        except Invalid:
            unknown.append(name)
    return holders, unknown


def set_named(request: ApprovalRequest, holders: Collection[grants.Holder]) -> None:
    request.named_members = sorted({holder.pk for holder in holders if isinstance(holder, Member)})
    request.named_groups = sorted({holder.pk for holder in holders if isinstance(holder, Group)})


def names(members: Collection[int] = (), groups: Collection[int] = ()) -> list[str]:
    people = Member.objects.filter(pk__in=members).order_by("username")
    return [*map(grants.name_of, people), *map(grants.name_of, Group.objects.filter(pk__in=groups))]


def named_in(request: ApprovalRequest) -> list[str] | None:
    """The names of the members and groups who decide the request, or None if it names none."""
    return names(request.named_members, request.named_groups) if request.is_named else None


def in_words(request: ApprovalRequest) -> str:
    """Whom a request names, for a sentence."""
    admins = ["an admin"] if request.is_with_admins else []
    return " or ".join((named_in(request) or []) + admins)


def why_too_few(request: ApprovalRequest, unknown_names: Sequence[str | None]) -> str:
    reasons = [
        f"There is no member or group called {name}."
        if name
        else "It names a manager, and the user has none."
        for name in unknown_names
    ]
    if request.requester_id in request.named_members:
        reasons.append("It names its own requester, who cannot decide it.")
    if request.undo_asker_id in {*request.named_members} - {request.requester_id}:
        reasons.append("It names the member who asked for this undo, who cannot decide it.")
    if request.queue:
        reasons.append(f"A rule asks for {_levels_in_words(request)} as well.")
    if able := len(entitled(request)):
        return " ".join(
            [
                f"It needs {request.reviewers} reviewers, and names only {able} who can decide it.",
                *reasons,
            ]
        )
    return " ".join(["It names nobody who can decide it.", *reasons])


def what_was_lost(request: ApprovalRequest, member: Member) -> str:
    if request.is_named:
        return f"{member} may no longer decide this."
    return f"{member} no longer has {_levels_in_words(request)}."


def _levels_in_words(request: ApprovalRequest) -> str:
    return " and ".join(f"level {level} in {queue}" for queue, level in request.needed_levels)
