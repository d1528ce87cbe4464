"""A reviewer is told when the same action has been done, or is asked for again."""

import pytest

REFUND = [["refund", {"order": "1"}]]
WARNING = "This may be a duplicate"


def page_of(viewer, request):
    return viewer.page(f"/approvals/{request['id']}/")


def test_it_is_told_of_what_is_pending_and_of_what_was_paid_since(team, user, reviewer):
    user.chat().say(REFUND), user.chat().say([["refund", {"amount": "59.00", "order": "1"}]])
    older, newer = sorted(reviewer.pending(), key=lambda request: request["created_at"])
    assert "is pending in a request made" in page_of(reviewer, older)

    reviewer.decide(newer)
    team.work()

    page = page_of(reviewer, older)
    assert page.index(WARNING) < page.index("was done") < page.index("The action:")
    assert page.count(f"/approvals/{newer['id']}/") == 2  # Also among the user's other requests.
    assert "The same was done already" in reviewer.page("/approvals/")


@pytest.mark.parametrize("other", [{"amount": 6}, {"amount": 5, "to": "A"}, {"amount": "05"}])
def test_other_arguments_are_no_duplicate(user, reviewer, other):
    user.file(arguments=other)

    assert WARNING not in page_of(reviewer, user.file())


def test_nor_is_one_that_was_rejected_but_one_that_was_edited_to_be_the_same_is(user, reviewer):
    reviewer.decide(user.file(), "reject")
    request, other = user.file(), user.file(arguments={"amount": 6})
    assert WARNING not in page_of(reviewer, request)

    reviewer.post(f"approvals/{other['id']}/edit/", arguments={"amount": 5.0}, revision=1)

    assert WARNING in page_of(reviewer, request)


def test_another_members_counts_for_the_reviewer_and_is_hidden_from_the_requester(
    team, user, reviewer
):
    team.reviewer_of("elsewhere")
    hidden = (other := team.add("user")).file(queue="elsewhere")
    request = user.file()

    page = page_of(reviewer, request)
    assert ("for someone else" in page, other.name in page, hidden["id"] in page) == (
        True,
        False,
        False,
    )
    assert WARNING not in page_of(user, request)


def test_so_does_a_call_that_ran_before_a_rule_asked_for_review(user, admin):
    user.chat().say(pay := [["pay", {"order": "1"}]])
    admin.submit("/settings/rules/", tool="pay", level=1, reviewers=1)
    user.chat().say(pay)

    assert "was done" in page_of(admin, admin.pending()[0])


def test_a_calls_own_confirmation_is_no_duplicate_of_its_review(team, chat, user, admin):
    admin.submit("/settings/rules/", tool="close_account", level=1, reviewers=1)
    chat.say([["close_account", {}]])
    user.decide(user.pending()[0])
    team.work()

    assert WARNING not in page_of(admin, admin.pending()[0])
