"""A request that waits is never left alive unseen, and the chat shows what really ran."""

import json
import re

import pytest

from tests.support.provider import Says

HTMX = {"HX-Request": "true"}


@pytest.fixture
def edit(chat, user):
    """Edits the message whose refund is waiting."""
    chat.say([["refund", {"order": "1"}]])
    path = f"/chats/{chat.id}/checkpoints/{chat.messages()[0]['checkpoint']}/edit/"
    seen = re.findall(r'name="request" value="(.*?)"', user.page(path))

    def send(**choice):
        fields = {"content": "Never mind", "key": "k", "request": seen} | choice
        response = user.browser.post(path, fields, headers=HTMX)
        user.team.work()
        return response

    return send


@pytest.mark.parametrize("choice", [{}, {"waiting": "keep", "request": ["0" * 32]}])
def test_an_edit_goes_nowhere_until_its_user_has_chosen(chat, edit, choice):
    form = edit(**choice).text

    assert ("Never mind" in form, "still waiting" in form, len(chat.branches())) == (True, True, 1)


def test_a_withdrawn_one_cannot_be_paid(chat, edit, reviewer, bank):
    (request,) = reviewer.pending()

    edit(waiting="withdraw")

    assert (reviewer.decide(request).status_code, bank.payments) == (409, [])
    assert (chat.contents()[-1], "Still waiting" in chat.page()) == ("You said: Never mind", False)


def test_the_user_is_told_if_it_was_paid_before_they_could_withdraw_it(team, chat, edit, reviewer):
    reviewer.decide(reviewer.pending()[0])
    team.work()

    edit(waiting="withdraw")

    assert "Refund could not be withdrawn" in chat.page()


def test_a_kept_one_shows_on_every_branch_and_its_reviewer_is_told(team, chat, edit, reviewer):
    edit(waiting="keep")
    (request,) = reviewer.pending()

    assert ("Still waiting" in chat.page(), f"{request['id']}/withdraw/" in chat.page()) == (
        True,
        True,
    )
    page = reviewer.page(f"/approvals/{request['id']}/")
    assert ("Its chat has moved on" in page, "Kept, when its message" in page) == (True, True)
    assert "Its chat has moved on" in reviewer.page("/approvals/")

    reviewer.decide(request)
    team.work()
    assert ("Still waiting" in chat.page(), "Already done" in chat.page()) == (False, True)


@pytest.mark.parametrize("agent", ["scripted", "delegating"])
def test_so_does_one_that_any_other_branching_leaves_behind(user, reviewer, agent):
    refund = [["refund", {"order": "1"}]]
    chat = user.chat(agent)
    chat.say(refund if agent == "scripted" else [["scripted", {"task": json.dumps(refund)}]])
    path = f"/approvals/{reviewer.pending()[0]['id']}/"
    assert ("moved on" in reviewer.page(path), "Still waiting" in chat.page()) == (False, False)

    chat.at(chat.messages()[0], "resend", content="Never mind")

    assert ("moved on" in reviewer.page(path), "Still waiting" in chat.page()) == (True, True)


def test_a_model_on_another_branch_knows_of_it_while_it_waits(team, user, provider, reviewer):
    def is_told():
        return "it waits for approval" in json.dumps(provider.requests[-1]["messages"])

    provider.script += [Says(calls=[("a", "refund", {"order": "1"})])]
    (chat := user.chat("modelled")).say("Refund order 1")
    chat.at(chat.messages()[0], "resend", content="Has anything been paid?")
    team.work()
    assert is_told()

    reviewer.decide(reviewer.pending()[0], "reject")
    team.work()
    chat.say("And now?")
    assert not is_told()
    first_answer = user.get(f"{chat.path}checkpoints/{chat.messages()[1]['checkpoint']}/")
    assert "it waits for approval" in json.dumps(first_answer["sent"])


def test_the_folded_call_shows_the_arguments_that_a_reviewer_left(team, chat, reviewer):
    chat.say([["refund", {"order": "1", "amount": 59}]])
    (request,) = reviewer.pending()
    edited = {"arguments": {"order": "1", "amount": 20}, "revision": 1}
    reviewer.post(f"approvals/{request['id']}/edit/", **edited)
    reviewer.decide(request, revision=2)
    team.work()

    (summary,) = re.findall(r'<details class="fold".*?</summary>', chat.page())
    assert ("Amount: 20" in summary, "59" in summary, "Edited" in summary) == (True, False, True)
