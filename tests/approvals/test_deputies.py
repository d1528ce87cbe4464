"""Deputies, passing one request on, and an admin's reassignment."""

import io
import zipfile
from datetime import UTC, datetime, timedelta

import pytest


@pytest.fixture
def deputy(team):
    return team.add("user")


def act(person, request, action, **body):
    return person.request("POST", f"approvals/{request['id']}/{action}/", body)


def test_a_deputy_decides_and_the_record_says_for_whom(chat, reviewer, deputy, admin, team, bank):
    chat.say([["refund", {"order": "1"}]])
    assert deputy.pending() == []
    reviewer.name_deputy(deputy)
    (request,) = deputy.pending()
    assert deputy.inbox() == [request["id"]]
    assert f"You decide this for <strong>{reviewer.name}" in deputy.page(
        f"/approvals/{request['id']}/"
    )
    line = deputy.decide(request).json()["history"][-1]
    team.work()
    assert (line["actor"], line["on_behalf_of"], len(bank.entries)) == (
        deputy.name,
        reviewer.name,
        1,
    )
    (called,) = admin.all(f"audit/?action=tool.called&reviewer={reviewer.name}")
    (decision,) = called["content"]["decisions"]
    assert (decision["by"], decision["on_behalf_of"]) == (deputy.name, reviewer.name)
    assert f"{deputy.name}</strong> for <strong>{reviewer.name}" in admin.page("/audit/")


def test_a_deputy_acts_only_in_the_period_and_sees_no_closed_request(
    user, reviewer, deputy, travel
):
    reviewer.decide(user.file())
    request = user.file(deadline_seconds=30 * 86_400)
    reviewer.name_deputy(deputy, starts_at=(datetime.now(UTC) + timedelta(days=1)).isoformat())
    assert deputy.decide(request).status_code == 404
    travel(days=2)
    assert [found["id"] for found in deputy.all("approvals/")] == [request["id"]]
    travel(days=6)
    assert (deputy.decide(request).status_code, deputy.all("deputies/")) == (404, [])


def test_a_deputy_has_no_more_than_their_principals_own_right(team, user, reviewer, deputy):
    reviewer.name_deputy(deputy)
    deputy.name_deputy(second := team.add("user"))
    assert second.decide(user.file()).status_code == 404
    for request in (user.file(level=2), deputy.file(), reviewer.file()):
        assert deputy.decide(request).status_code == 403
        assert request["id"] not in deputy.inbox()
    assert deputy.decide(reviewer.file(confirm=True)).status_code == 404


@pytest.mark.parametrize("role", ["user", "reviewer"])
@pytest.mark.parametrize("deputy_first", [True, False])
def test_a_deputy_and_their_principal_are_one_vote(role, deputy_first, team, user, reviewer):
    reviewer.name_deputy(deputy := team.add(role))
    reviewer.name_deputy(sibling := team.add("user"))
    request = user.file(reviewers=2)
    first, second = (deputy, reviewer) if deputy_first else (reviewer, deputy)
    assert first.decide(request).json()["votes"] == 1
    assert second.inbox() == []
    assert (second.decide(request).status_code, sibling.decide(request).status_code) == (409, 409)
    assert team.add("reviewer").decide(request).json()["status"] == "approved"


def test_a_deputys_vote_outlasts_the_appointment_but_not_the_principals_right(team, user, deputy):
    principal = team.reviewer_of("wires")
    appointment = principal.name_deputy(deputy)
    taken_back, lapsing = (user.file(queue="wires", reviewers=2) for _ in range(2))
    deputy.decide(taken_back), deputy.decide(lapsing)
    assert principal.request("DELETE", f"deputies/{appointment['id']}/").status_code == 204
    assert principal.decide(taken_back).status_code == 409
    assert act(principal, taken_back, "retraction").json()["votes"] == 0
    team.grant(principal.member, "wires", 0)
    assert [request["votes"] for request in user.pending()] == [0, 0]


def test_a_request_is_passed_on_alone(team, user, reviewer, deputy):
    passed, other = user.file(), user.file()
    assert act(reviewer, passed, "handover", to=user.name).status_code == 400
    assert act(reviewer, passed, "handover", to=team.add("auditor").name).status_code == 400
    assert (
        act(reviewer, passed, "handover", to=deputy.name, comment="You know them").status_code
        == 200
    )
    assert (reviewer.inbox(), deputy.inbox()) == ([other["id"]], [passed["id"]])
    assert "You know them" not in user.page(f"/approvals/{passed['id']}/")
    assert act(deputy, passed, "handover", to=team.add("user").name).status_code == 403
    assert deputy.decide(other).status_code == 404
    assert deputy.decide(passed, "reject").json()["history"][-1]["on_behalf_of"] == reviewer.name


def test_a_pass_ends_with_the_right_behind_it(team, user, deputy):
    principal, request = team.reviewer_of("wires"), user.file(queue="wires")
    act(principal, request, "handover", to=deputy.name)
    team.grant(principal.member, "wires", 0)
    assert deputy.pending() == []
    team.grant(principal.member, "wires", 1)
    assert deputy.decide(request).status_code == 404


def test_an_admin_reassigns(team, user, reviewer, deputy, admin):
    request, second = user.file(reviewers=2), team.add("user")
    reviewer.decide(request)
    body = {"to": [deputy.name, second.name], "comment": "On leave"}
    assert act(reviewer, request, "reassignment", **body).status_code == 403
    assert act(admin, admin.file(), "reassignment", **body).status_code == 403
    for bad in ({"to": [deputy.name, user.name]}, {"to": ["nobody"]}, {"comment": " "}):
        assert act(admin, request, "reassignment", **body | bad).status_code == 400
    assert act(admin, request, "reassignment", **body).json()["votes"] == 0
    assert "is now for" in reviewer.browser.get(f"/approvals/{request['id']}/").text
    assert deputy.decide(request, revision=1).status_code == 409
    deputy.decide(request), second.decide(request)
    assert user.get(f"approvals/{request['id']}/")["status"] == "approved"
    (event,) = admin.all("audit/?action=approval.assigned")
    assert (event["actor"], sorted(event["content"]["to"])) == (admin.name, sorted(body["to"]))


def test_the_pages_name_a_deputy_pass_on_and_reassign(user, reviewer, deputy, admin):
    today, path = datetime.now(UTC).date(), f"/approvals/{user.file()['id']}/"
    form = {"deputy": deputy.name, "ends_at": today + timedelta(days=1)}
    assert "is your deputy for that period" in reviewer.submit("/approvals/deputies/", **form)
    assert "in that period already" in reviewer.submit("/approvals/deputies/", **form)
    assert "must end in the future" in reviewer.submit(
        "/approvals/deputies/", **form | {"ends_at": "2020-01-01"}
    )
    assert f"Passed on to {deputy.name}" in reviewer.submit(
        f"{path}pass/", to=deputy.name, revision=1
    )
    page = admin.submit(
        f"{path}reassign/", to=f"{admin.name}, Reviewers", comment="Why not", revision=1
    )
    assert f"{admin.name} or Reviewers (group)" in page


def test_an_appointment_is_in_the_download_and_ends_with_a_removal(reviewer, deputy, admin):
    reviewer.name_deputy(deputy)
    assert deputy.name.encode() in _downloaded(reviewer, "reviewing.jsonl")
    admin.post(f"members/{deputy.name}/removal/")
    assert admin.all("deputies/") == []


def _downloaded(person, name):
    return zipfile.ZipFile(io.BytesIO(person.download("members/me/data/"))).read(name)


def test_the_pages_that_pass_on_and_reassign_suggest_names(user, reviewer, admin):
    path = f"/approvals/{user.file()['id']}/"
    for person, page in [(reviewer, "pass/"), (admin, "reassign/")]:
        assert f'<option value="{admin.name}"' in person.page(path + page)
