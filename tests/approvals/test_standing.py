"""Standing approvals: what they cover, their limits, their previews, and how they end."""

import html
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import listeners

SMALL = {"amount": {"at_most": 50}}


def give(person, tool="wire", when=SMALL, per_day=100, **more):
    return person.request(
        "POST", "standing-approvals/", {"tool": tool, "when": when, "per_day": per_day} | more
    )


def status(user, amount=5, **terms):
    return user.file(arguments={"amount": amount}, **terms)["status"]


def state(reviewer):
    return reviewer.all("standing-approvals/")[0]["status"]


def test_a_use_is_a_decision_in_the_reviewers_name_and_tells_nobody(
    team, chat, reviewer, admin, bank, mail_server
):
    mail_server.start()
    for person in (reviewer, chat.person):
        listeners.with_email(team, person, admin)
    standing = give(reviewer, "refund").json()
    assert chat.say([["refund", {"order": "1", "amount": "50.00"}]])["status"] == "completed"
    listeners.deliver()
    assert (len(bank.entries), mail_server.mail) == (1, [])
    (approved,) = admin.all("audit/?action=approval.approved")
    assert (approved["actor"], approved["facts"]["standing_approval"]) == (
        reviewer.name,
        standing["id"],
    )
    (called,) = admin.all("audit/?action=tool.called")
    assert called["content"]["decisions"] == [
        {"by": reviewer.name, "decision": "approved", "comment": "By a standing approval."}
    ]
    assert chat.say([["refund", {"order": "2", "amount": "50.01"}]])["status"] == "waiting"


def test_an_outside_programs_call_is_covered_too(user, reviewer):
    give(reviewer)
    body = {"tool": "wire", "arguments": {"amount": 5}, "attempt": "a", "approval": {}}
    assert user.request("POST", "calls/", body, {"Idempotency-Key": "k"}).json()["yours"]


def test_it_covers_only_what_its_reviewer_could_decide_alone(team, user, reviewer):
    give(reviewer)
    team.reviewer_of("wires")
    beyond = [
        {"level": 2},
        {"reviewers": 2},
        {"queue": "wires"},
        {"confirm": True},
        {"standing": False},
        {"by": [team.add("user").name]},
    ]
    assert [status(user, **terms) for terms in beyond] == ["pending"] * 6
    assert [status(reviewer), status(user), status(user, by=[reviewer.name])] == [
        "pending",
        "approved",
        "approved",
    ]
    team.grant(reviewer.member, "default", 2)
    assert status(user, level=2) == "pending"


def test_a_request_that_went_to_the_admins_is_never_covered(user, admin):
    give(admin)
    assert status(user, by=[None]) == "pending"


def test_who_cannot_decide_cannot_give_one(team, user, reviewer):
    reviewer.name_deputy(user)
    assert give(user).status_code == give(team.add("auditor")).status_code == 403
    assert give(reviewer, "close_account").status_code == 403
    report = team.add("user", manager=user)
    assert give(user, "expense").status_code == 201
    assert report.chat().say([["expense", {}]])["status"] == "completed"


@pytest.mark.parametrize(
    "bad",
    [
        {"per_day": 0},
        {"until": "2020-01-01"},
        {"until": "2999-01-01"},
        {"sum": 5},
        {"sum_per_day": {"amount": "x"}},
        {"when": {"amount": {"below": 5}}},
    ],
)
def test_unclear_terms_are_refused(reviewer, bad):
    assert give(reviewer, **bad).status_code == 400


def test_a_rule_forbids_it(user, reviewer, admin):
    assert (give(reviewer).status_code, give(reviewer).status_code) == (201, 409)
    admin.submit("/settings/rules/", tool="wire", level=1, reviewers=1, forbids_standing="on")
    assert (status(user), give(reviewer, when={}).status_code) == ("pending", 403)


@pytest.mark.parametrize(
    ("limit", "most"), [({"per_day": 7}, 7), ({"sum_per_day": {"amount": 24}}, 4)]
)
def test_the_limit_holds_under_50_calls_at_once(user, reviewer, limit, most):
    give(reviewer, **limit)
    user.key  # noqa: B018  Made once, before the threads.
    with ThreadPoolExecutor(50) as threads:
        statuses = list(threads.map(lambda _: status(user), range(50)))
    assert statuses.count("approved") == most


def test_the_day_rolls_and_the_period_ends(user, reviewer, travel):
    give(reviewer, when={}, sum_per_day={"amount": "10"})
    assert [status(user, amount) for amount in (-100, "x", 6, 6, 4)] == [
        "pending",
        "pending",
        "approved",
        "pending",
        "approved",
    ]
    travel(hours=25)
    assert status(user, 10) == "approved"
    travel(days=30)
    assert (status(user), state(reviewer)) == ("pending", "expired")


def test_erasing_a_requester_makes_no_room_in_a_sum(team, user, reviewer, admin):
    give(reviewer, sum_per_day={"amount": 10})
    assert status(user, 10) == "approved"
    admin.post(f"members/{user.name}/erasure/")
    assert status(team.add("user")) == "pending"


def test_it_lapses_with_the_right_and_stays_lapsed(team, user):
    give(reviewer := team.reviewer_of("wires"))
    assert status(user, queue="wires") == "approved"
    team.grant(reviewer.member, "wires", 0)
    team.grant(reviewer.member, "wires", 1)
    assert (status(user, queue="wires"), state(reviewer)) == ("pending", "lapsed")


def test_only_its_reviewer_or_an_admin_revokes_it(team, user, reviewer, admin):
    path = f"standing-approvals/{give(reviewer).json()['id']}/"
    assert [
        person.request("DELETE", path).status_code for person in (team.add("reviewer"), admin)
    ] == [404, 204]
    assert (status(user), state(reviewer)) == ("pending", "revoked")


def test_a_share_is_checked_and_one_objection_suspends_it(team, user, reviewer, monkeypatch):
    draws = iter([1, 1, 0, 1])
    monkeypatch.setattr("agentstate.approvals.covering.secrets.randbelow", lambda _: next(draws))
    give(reviewer)
    first, second, third, _ = (user.file()["id"] for _ in range(4))
    other = team.add("reviewer")
    assert other.inbox("?tab=check") == [third, first]
    assert "approved this in advance" in other.page(f"/approvals/{first}/")
    other.submit(f"/approvals/{first}/check/", verdict="fine")
    objection = {"verdict": "objected", "comment": "Looks like fraud"}
    assert user.request("POST", f"approvals/{second}/spot-check/", objection).status_code == 403
    other.post(f"approvals/{second}/spot-check/", **objection)
    assert (status(user), state(reviewer), other.inbox("?tab=check")) == (
        "pending",
        "suspended",
        [third],
    )
    assert "fraud" not in str(user.get(f"approvals/{second}/")) + user.page(f"/approvals/{second}/")


def test_the_preview_counts_what_was_filed_and_what_people_made_of_it(user, reviewer):
    for amount in (10, 20, 30, 500):
        reviewer.decide(user.file(arguments={"amount": amount}))
    user.file(level=3)

    def preview(**terms):
        return reviewer.post(
            "standing-approvals/preview/", **{"tool": "wire", "when": SMALL, "per_day": 9} | terms
        )["summary"]

    assert (
        preview() == "It would have approved 3 of last month\u2019s 4, and none that was rejected."
    )
    assert "2 of" in preview(per_day=2) and "2 of" in preview(sum_per_day={"amount": 35})  # noqa: PT018
    reviewer.decide(user.file(), "reject")
    reviewer.post(f"approvals/{user.file()['id']}/edit/", arguments={"amount": 900})
    assert preview(per_day=1).endswith("1 that was rejected and 1 that was edited first.")
    assert reviewer.all("standing-approvals/") == []


def test_a_suggestion_is_previewed_and_then_saved(user, reviewer):
    def decided(amount, verdict="approve"):
        reviewer.decide(
            user.file(arguments={"amount": amount, "currency": "EUR", "order_id": amount}), verdict
        )

    for amount in range(1, 20):
        decided(amount)
    assert "Suggested" not in reviewer.page("/approvals/standing/")
    decided(20), decided(21, "reject"), decided(22), decided(23), decided(24)
    page = html.unescape(reviewer.page("/approvals/standing/"))
    assert 'amount is at most 20 and currency is "EUR",' in page
    assert 'value="20"' in reviewer.page(
        re.search(r'href="(/approvals/standing/new/\?.*?)"', page)[1]
    )
    form = {
        "tool": "wire",
        "per_day": 5,
        "until": user.file()["due_at"][:10],
        "argument": "amount",
        "test": "at_most",
        "value": "20",
    }
    save = re.search(
        r'name="save"\s+value="(\w+)"', reviewer.submit("/approvals/standing/new/", **form)
    )[1]
    assert "Nothing was saved" in reviewer.submit(
        "/approvals/standing/new/", **form | {"value": "2000", "save": save}
    )
    assert status(user) == "pending"
    reviewer.submit("/approvals/standing/new/", **form, save=save)
    assert [status(user), status(user, 21)] == ["approved", "pending"]
