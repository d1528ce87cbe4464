"""Deciding and editing on a bad day: a second click, a deadline, and another reviewer."""

import re

import pytest

from agentstate.approvals import lifecycle


def decide(person, request, decision):
    form = {"decision": decision, "revision": 1}
    return person.browser.post(f"/approvals/{request['id']}/", form, follow=True)


def decide_in_list(person, request, decision):
    form = {"decision": decision, "request": f"{request['id']}:1"}
    return person.browser.post("/approvals/decide/", form, follow=True)


either_page = pytest.mark.parametrize("click", [decide, decide_in_list])


@either_page
@pytest.mark.parametrize(("decision", "other"), [("approve", "reject"), ("reject", "approve")])
def test_a_second_click_reports_what_the_first_did(team, user, reviewer, click, decision, other):
    request = user.file()
    for page in (click(reviewer, request, decision).text for _ in range(2)):
        assert (f"You {decision[:6]}ed" in page, "notice error" in page) == (True, False)
    assert len(user.get(f"approvals/{request['id']}/")["history"]) == (
        3 if decision == "approve" else 2
    )
    assert "Too late" in click(reviewer, request, other).text
    assert "Too late" in click(team.add("reviewer"), request, decision).text


@either_page
def test_a_first_vote_says_how_many_are_needed(user, reviewer, click):
    request = user.file(reviewers=2)
    for _ in range(2):
        assert "has 1 of 2 approvals" in click(reviewer, request, "approve").text
    assert "You have approved this. It has 1 of 2" in reviewer.page(f"/approvals/{request['id']}/")


def test_a_request_that_was_escalated_away_says_so_only_to_those_who_had_it(
    team, chat, reviewer, travel
):
    chat.say([["urgent", {}]])
    (request,), path = reviewer.pending(), f"/approvals/{reviewer.pending()[0]['id']}/"
    travel(hours=2)
    lifecycle.enforce_deadlines()
    for answer in (reviewer.browser.get(f"{path}edit/"), decide(reviewer, request, "approve")):
        assert (answer.status_code, "escalated to managers" in answer.text) == (404, True)
    assert "managers" not in team.add("user").browser.get(path).text


def test_an_edit_that_came_second_keeps_what_was_typed_and_can_be_saved(team, user, reviewer):
    request = user.file(arguments={"amount": 5, "note": "a"})
    path = f"/approvals/{request['id']}/edit/"
    team.add("reviewer").post(path[1:], arguments={"amount": 7, "note": "a"})
    page = reviewer.browser.post(
        path, {"argument_0": "5", "argument_1": "mine", "revision": 1}
    ).text
    form = dict(re.findall(r'name="(argument_\d|revision)" value="(\w+)"', page))
    assert (form, "Nothing was saved" in page) == (
        {"argument_0": "7", "argument_1": "mine", "revision": "2"},
        True,
    )
    reviewer.browser.post(path, form)
    assert user.get(f"approvals/{request['id']}/")["arguments"] == {"amount": 7, "note": "mine"}


def test_an_emptied_number_leaves_its_argument_out(user, reviewer):
    request = user.file(arguments={"amount": 5, "tip": 1})
    reviewer.browser.post(f"/approvals/{request['id']}/edit/", {"argument_1": "", "revision": 1})
    assert user.get(f"approvals/{request['id']}/")["arguments"] == {"amount": 5}


def test_the_edit_form_of_a_decided_request_leads_to_the_request(user, reviewer):
    reviewer.decide(request := user.file(), "reject")
    page = reviewer.page(f"/approvals/{request['id']}/edit/")
    assert ("already rejected" in page, "Save the edit" in page) == (True, False)


def test_the_inboxs_filters_ignore_case_and_outlast_a_decision(user, reviewer):
    request, query = user.file(), f"?tool=WIRE&user={user.name.upper()}&queue=Default"
    assert f"/approvals/{request['id']}/?tool=WIRE" in reviewer.page(f"/approvals/{query}")
    decided = reviewer.browser.post(f"/approvals/{request['id']}/{query}", {"decision": "approve"})
    assert decided.url == f"/approvals/{query}"
