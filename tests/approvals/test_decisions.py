"""Promise 3: what runs is what was approved. That tool, those arguments, once."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import DatabaseError

from agentstate.accounts import groups
from agentstate.approvals import lifecycle
from agentstate.approvals.models import ApprovalRequest, Status
from tests.support.races import race

REFUND = [["refund", {"order": "1"}]]


@pytest.fixture
def asked(chat, user):
    chat.say(REFUND)
    return user.pending()[0]


def wire(chat, **arguments):
    chat.say([["wire", arguments]])
    return chat.person.pending()[-1]


def history(person, request):
    lines = person.get(f"approvals/{request['id']}/")["history"]
    return [(line["kind"], line["actor"], line["comment"]) for line in lines]


def test_a_gated_call_waits_with_no_worker_then_runs_once(
    chat, reviewer, team, bank, asked, travel
):
    assert asked["arguments"] == {"order": "1", "amount": "59"}
    assert asked["reason"] == "Because you asked."
    travel(days=6)
    assert (team.due_runs(), bank.payments) == ([], [])

    reviewer.decide(asked, comment="Fine.")
    team.work()
    chat.say("Thanks")
    assert bank.payments == [("1", "59")]
    assert history(reviewer, asked) == [
        ("requested", None, ""),
        ("voted", reviewer.name, "Fine."),
        ("approved", reviewer.name, "Fine."),
        ("executed", None, ""),
    ]


def test_the_agent_reads_why_it_was_rejected(chat, reviewer, team, bank, asked):
    reviewer.decide(asked, "reject", comment="It was delivered.")
    team.work()
    told = "Not run. A reviewer rejected it. Reason: It was delivered."
    assert (chat.results(), bank.payments) == ([("rejected", told)], [])


def test_an_approved_call_that_raises_marks_its_request_failed(reviewer, team, hooks, asked):
    hooks["pay"] = lambda: 1 / 0
    reviewer.decide(asked)
    team.work()
    assert history(reviewer, asked)[-1] == ("failed", None, "ZeroDivisionError: division by zero")


def test_a_later_turn_needs_its_own_approval(chat, reviewer, team, bank, asked):
    reviewer.decide(asked)
    team.work()
    assert chat.say(REFUND)["status"] == "waiting"
    assert len(bank.payments) == 1


@pytest.mark.parametrize("role", ["user", "reviewer", "admin"])
def test_nobody_decides_their_own_request(team, role):
    person = team.add(role)
    person.chat().say(REFUND)
    response = person.decide(person.pending()[0])
    assert response.status_code == 403
    assert response.json()["detail"] == "You cannot decide your own request."


def test_the_policy_picks_the_terms_from_the_arguments(chat):
    assert chat.say([["wire", {"amount": 50}]])["status"] == "completed"
    small, large = wire(chat, amount=500), wire(chat.person.chat(), amount=5000)
    terms = [
        (request["queue"], request["level"], request["reviewers"]) for request in (small, large)
    ]
    assert terms == [("wires", 1, 1), ("wires", 3, 2)]


def test_a_policy_that_raises_blocks_the_call(chat, bank):
    chat.say([["wire", {"amount": 13}]])
    told = "Not run. The tool's approval policy failed (RuntimeError: unlucky)."
    assert (chat.results(), bank.payments) == ([("failed", told)], [])


def test_two_senior_reviewers_means_two_people_with_the_level(chat, team, reviewer, admin, bank):
    request = wire(chat, amount=5000)
    junior, first, second = (team.reviewer_of("wires", level) for level in (2, 3, 5))
    refused = [person.decide(request).status_code for person in (reviewer, admin, junior)]
    assert refused == [404, 403, 403]
    assert [first.decide(request).status_code for _ in range(2)] == [200, 409]
    team.work()
    assert bank.payments == []
    assert request["id"] not in first.page("/approvals/")
    assert second.decide(request).json()["status"] == "approved"
    team.work()
    assert bank.payments == [("wireslow", "5000")]


def test_an_admin_grants_a_level_to_a_group_and_rights_count_at_the_decision(chat, team, admin):
    request, person = wire(chat, amount=500), team.add("user")
    with team.scope():
        group = groups.add("Treasury", by=admin.member)
        queue = team.organisation.queues.get(name="wires")
    grants, own_page = f"/settings/queues/{queue.pk}/reviewers/", f"/approvals/{request['id']}/"
    assert "Too few people" in admin.page(own_page)
    admin.browser.post(grants, {"holder": "Treasury (group)", "level": 2})
    admin.browser.post(
        f"/settings/members/{person.member.pk}/", {"role": "user", "groups": group.pk}
    )
    assert 'value="approve"' in person.page(own_page)

    admin.browser.post(grants, {"holder": "Treasury (group)", "level": 0})
    response = person.browser.post(own_page, {"decision": "approve", "revision": 1})
    assert (response.status_code, len(chat.person.pending())) == (404, 1)
    actions = [event["action"] for event in admin.all("audit/?text=treasury")]
    assert actions == ["queue.revoked", "member.changed", "queue.granted", "group.added"]


def test_a_demoted_reviewer_loses_the_default_queue(reviewer, admin, asked):
    admin.browser.post(f"/settings/members/{reviewer.member.pk}/", {"role": "user"})
    assert reviewer.decide(asked).status_code == 404


def test_a_tool_can_ask_its_own_user(chat, user, reviewer, team, bank):
    chat.say([["close_account", {}]])
    assert (reviewer.pending(), "Confirm" in chat.page()) == ([], True)
    user.decide(user.pending()[0])
    team.work()
    assert bank.payments == [("closing", "0")]


def test_each_gated_call_of_a_message_has_its_own_request(chat, reviewer, team, bank):
    chat.say([*REFUND, ["echo", {"value": 1}], ["refund", {"order": "2"}]])
    first, second = reviewer.pending()
    reviewer.decide(second)
    team.work()
    assert chat.results() == []
    reviewer.decide(first, "reject")
    team.work()
    assert [outcome for outcome, _ in chat.results()] == ["rejected", "succeeded", "succeeded"]
    assert bank.payments == [("2", "59")]


def test_a_user_sees_their_message_queue_and_can_withdraw(chat, user, team, bank, asked):
    chat.send("Never mind")
    assert "Queued until the agent is free" in chat.page()
    user.browser.post(f"/approvals/{asked['id']}/withdraw/")
    team.work()
    assert chat.results() == [("cancelled", "Not run. The user withdrew the request.")]
    assert (chat.contents()[-1], bank.payments) == ("You said: Never mind", [])


@pytest.mark.parametrize("approved_first", [False, True])
def test_stopping_a_run_cancels_its_request(user, reviewer, team, bank, asked, approved_first):
    if approved_first:
        reviewer.decide(asked)
    user.post(f"runs/{asked['run']}/stop/")
    assert reviewer.decide(asked).status_code == 409
    team.work()
    assert (history(user, asked)[-1][:2], bank.payments) == (("cancelled", user.name), [])


def test_of_two_decisions_at_once_one_wins_and_the_other_is_told(team, user):
    first, other = team.add("reviewer"), team.add("reviewer")
    first.key, other.key  # noqa: B018
    for _ in range(5):
        request = user.file()
        with ThreadPoolExecutor() as threads:
            jobs = [
                threads.submit(first.decide, request),
                threads.submit(other.decide, request, "reject"),
            ]
        won, lost = sorted((job.result() for job in jobs), key=lambda answer: answer.status_code)
        winner = first if won.json()["status"] == "approved" else other
        assert (won.status_code, lost.status_code) == (200, 409)
        assert lost.json()["detail"].endswith(f"already {won.json()['status']} by {winner.name}.")


def test_races_of_approve_reject_expire_and_withdraw_have_one_outcome(team, user, reviewer, bank):
    rng = random.Random(1)
    endings = {race(team, user, reviewer, bank, str(order), rng) for order in range(16)}
    assert len(endings) > 1


def test_the_database_refuses_other_arguments_or_a_second_life(reviewer, team, asked):
    reviewer.decide(asked)
    for change in [{"arguments": {"order": "2"}, "revision": 2}, {"status": Status.PENDING}]:
        with pytest.raises(DatabaseError, match="pgtrigger"), team.scope():
            ApprovalRequest.objects.update(**change)


class TestDeadlines:
    def test_a_request_expires_and_the_agent_is_told(self, chat, team, travel):
        request, person = wire(chat, amount=500), team.reviewer_of("wires")
        travel(hours=2.9)
        lifecycle.enforce_deadlines()
        assert len(person.pending()) == 1
        travel(hours=0.2)
        assert person.decide(request).json()["detail"] == "Too late: the deadline has passed."
        lifecycle.enforce_deadlines()
        team.work()
        assert chat.results() == [("expired", "Not run. Nobody decided before the deadline.")]

    def test_a_request_escalates_to_other_reviewers(self, user, reviewer, team, travel, provider):
        from tests.support.provider import Says

        provider.script.append(Says(calls=[("a", "urgent", {})]))
        user.chat("modelled").say("Hurry")
        manager = team.reviewer_of("managers")
        travel(hours=1)
        lifecycle.enforce_deadlines()
        assert reviewer.pending() == []
        manager.decide(manager.pending()[0])
        team.work()
        told = provider.requests[1]["messages"][-1]["content"]
        assert told == "[The request was escalated to managers.]\nPaid 1 for urgent."


class TestVotes:
    @pytest.fixture
    def seniors(self, team):
        return [team.reviewer_of("wires", 3) for _ in range(3)]

    @pytest.fixture
    def voted(self, chat, seniors):
        """It has one of the two votes that it needs."""
        seniors[0].decide(request := wire(chat, amount=5000))
        return request

    @pytest.mark.parametrize("loss", ["lower level", "revoked", "removed", "erased"])
    def test_a_vote_goes_with_its_reviewers_level(self, team, admin, bank, seniors, voted, loss):
        first, second, third = seniors
        if loss in {"lower level", "revoked"}:
            team.grant(first.member, "wires", 2 if loss == "lower level" else 0)
        else:
            admin.post(f"members/{first.name}/{'removal' if loss == 'removed' else 'erasure'}/")
        assert admin.get(f"approvals/{voted['id']}/")["votes"] == 0
        assert second.decide(voted).json()["status"] == "pending"
        assert "Vote dropped" in second.page(f"/approvals/{voted['id']}/")
        third.decide(voted)
        team.work()
        (event,) = admin.all("audit/?action=tool.called")
        assert [vote["by"] for vote in event["content"]["decisions"]] == [second.name, third.name]

    def test_a_vote_goes_with_the_role_or_the_group_that_gave_the_level(self, team, user, admin):
        with team.scope():
            group = groups.add("Treasury", by=admin.member)
        team.grant(group, "default", 1)
        by_role, by_group = team.add("reviewer"), team.add("user")
        admin.browser.post(
            f"/settings/members/{by_group.member.pk}/", {"role": "user", "groups": group.pk}
        )
        request = user.file(reviewers=3)
        for votes, voter in enumerate([by_role, by_group], start=1):
            assert voter.decide(request).json()["votes"] == votes
        for votes, voter in [(1, by_role), (0, by_group)]:
            admin.browser.post(f"/settings/members/{voter.member.pk}/", {"role": "user"})
            assert user.get(f"approvals/{request['id']}/")["votes"] == votes

    def test_a_vote_can_be_taken_back_and_given_again_while_it_is_pending(self, seniors, voted):
        first, second, _ = seniors
        path = f"approvals/{voted['id']}/"
        assert second.request("POST", f"{path}retraction/", {}).status_code == 409
        assert "Take my vote back" in first.page(f"/{path}")
        first.browser.post(f"/{path}retract/", {"comment": "Wrong account"})
        assert history(first, voted)[-1] == ("retracted", first.name, "Wrong account")
        assert voted["id"] in first.page("/approvals/")

        assert second.decide(voted).json()["status"] == "pending"
        assert first.decide(voted).json()["status"] == "approved"
        assert first.request("POST", f"{path}retraction/", {}).status_code == 409


def test_a_reviewer_sees_no_call_from_a_private_or_a_deleted_chat(user, team):
    chats = {
        "open": user.chat(),
        "private": user.chat(private=True),
        "gone": user.chat(ephemeral=True),
    }
    for name, chat in chats.items():
        chat.say([["wire", {"amount": 5, "note": f"{name}-note"}]])
    user.request("DELETE", chats["gone"].path)
    user.chat().say([["wire", {"amount": 500}]])
    page = team.reviewer_of("wires").page(f"/approvals/{user.pending()[0]['id']}/")
    assert [name for name in chats if f"{name}-note" in page] == ["open"]
