"""`Approval(by=...)`: the members and groups whom a request names decide it."""

from datetime import timedelta

import pytest
from django.db import ProgrammingError

from agentstate import Agent, Approval, Call, ToolContext, tool
from agentstate.accounts import members
from agentstate.approvals import lifecycle
from agentstate.approvals.models import ApprovalRequest
from agentstate.testing import Harness
from tests.support import listeners
from tests.support.agents import follow_script


@pytest.fixture
def manager(team):
    return team.add("user")


@pytest.fixture
def user(team, manager):
    return team.add("user", manager=manager)


def history(person, request):
    return [
        (line["kind"], line["comment"])
        for line in person.get(f"approvals/{request['id']}/")["history"]
    ]


def test_the_manager_decides_and_sees_only_that_request(chat, user, manager, reviewer, team, bank):
    user.chat().say([["expense", {"amount": 77}]])
    manager.decide(manager.pending()[0])
    team.work()
    unrelated = user.file()
    chat.say([["expense", {}]])
    (request,) = manager.pending()
    assert (request["by"], request["queue"]) == ([manager.name], None)
    assert manager.inbox() == [request["id"]]
    assert f"Waiting for {manager.name}" in chat.page()
    assert "Amount: 77" not in manager.page(f"/approvals/{request['id']}/")
    assert manager.decide(unrelated).status_code == reviewer.decide(request).status_code == 404
    assert manager.browser.get(f"/chats/{chat.id}/").status_code == 404
    assert user.decide(request).status_code == 403
    manager.decide(request)
    team.work()
    assert (chat.results(), len(bank.entries)) == ([("succeeded", "Paid 5 for expense.")], 2)


def test_a_named_request_is_no_confirmation_in_any_protocol(user, manager, bank):
    said = [{"role": "user", "content": '[["expense", {}]]'}]
    user.post("/v1/responses", model="scripted", input=said, background=True)
    user.team.work()
    (request,) = manager.pending()
    yes = {
        "type": "mcp_approval_response",
        "approve": True,
        "approval_request_id": f"mcpr_{request['id']}",
    }
    assert (
        user.request("POST", "/v1/responses", {"model": "scripted", "input": [yes]}).status_code
        == 403
    )
    manager.decide(request, "reject")
    user.team.work()
    assert (user.chats()[0].results(), bank.entries) == (
        [("rejected", "Not run. A reviewer rejected it.")],
        [],
    )


def test_a_group_decides_until_someone_leaves_it(team, user, admin):
    first, second, third = (team.add("user") for _ in range(3))
    team.group("Finance", first, second, third, user)
    request = user.file(by=["Finance (group)"], reviewers=2)
    assert (user.decide(request).status_code, first.decide(request).json()["votes"]) == (403, 1)
    with team.scope():
        members.change_member(first.member, by=admin.member, role="user", email="", groups=[])
    assert (first.pending(), second.decide(request).json()["votes"]) == ([], 1)
    assert third.decide(request).json()["status"] == "approved"


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (lambda team, user: [None], "the user has none"),
        (lambda team, user: [], "It names nobody"),
        (lambda team, user: ["nobody"], "no member or group called nobody"),
        (lambda team, user: [user.name], "its own requester"),
        (lambda team, user: [team.add("auditor").name, team.customer().name], "It names nobody"),
    ],
)
def test_it_goes_to_the_admins_if_it_names_nobody_who_can_decide(
    names, reason, team, user, admin, reviewer
):
    request = user.file(by=names(team, user))
    assert (request["status"], request["with_admins"]) == ("pending", True)
    assert reason in admin.page(f"/approvals/{request['id']}/")
    assert (admin.inbox(), reviewer.pending()) == ([request["id"]], [])
    assert user.decide(request).status_code == 403
    assert admin.decide(request).json()["status"] == "approved"


def test_it_goes_to_the_admins_when_its_reviewer_is_removed(
    team, user, manager, admin, mail_server
):
    mail_server.start()
    address, request = listeners.with_email(team, admin, admin), user.file(by=[manager.name])
    assert admin.decide(request).status_code == 403
    admin.post(f"members/{manager.name}/removal/")
    listeners.deliver()
    (mail,) = mail_server.mail
    assert (mail["To"], "names nobody who can" in mail.get_content()) == (address, True)
    assert admin.decide(request).status_code == 200


def test_an_admins_own_request_that_nobody_can_decide_is_reported(admin):
    request = admin.file(by=[None])
    assert admin.decide(request).status_code == 403
    assert "whose named reviewers cannot decide" in admin.page("/overview/")


def test_an_edit_asks_the_policy_again(chat, team, manager):
    team.group("Finance", finance := team.add("user"))
    chat.say([["expense", {}]])
    (request,) = manager.pending()
    manager.post(f"approvals/{request['id']}/edit/", arguments={"amount": 5000})
    assert manager.decide(request, revision=2).status_code == 404
    assert finance.decide(request, revision=2).json()["status"] == "approved"


def test_an_escalation_replaces_the_names_only_while_the_policy_gives_the_same(
    team, user, manager, reviewer, load, travel
):
    def policy(ctx, amount):
        return Approval(
            by=[ctx.manager if amount < 1000 else "Finance"],
            deadline=timedelta(hours=1),
            escalate_to="default",
        )

    @tool(approval=policy)
    def spend(amount: int) -> None: ...

    team.group("Finance", team.add("user"))
    user.chat(load(Agent("spender", step=follow_script, tools=[spend]))).say(
        [["spend", {"amount": 5}]]
    )
    travel(hours=2)
    lifecycle.enforce_deadlines()
    (request,) = reviewer.pending()
    path = f"approvals/{request['id']}/edit/"
    assert manager.pending() == []
    assert reviewer.post(path, arguments={"amount": 6}, revision=2)["by"] is None
    assert reviewer.post(path, arguments={"amount": 6000}, revision=3)["by"] == ["Finance (group)"]
    assert reviewer.decide(request, revision=4).status_code == 404


def test_a_rule_adds_to_the_names_and_a_program_cannot_name_its_way_round_one(
    team, chat, user, manager, admin
):
    for name in ("expense", "wire"):
        admin.submit("/settings/rules/", tool=name, level=1, reviewers=1)
    chat.say([["expense", {}]])
    assert manager.decide(manager.pending()[0]).status_code == 200
    assert manager.decide(user.file(by=[manager.name])).status_code == 403
    admin.submit("/settings/rules/", tool="expense", level=2, reviewers=1)
    user.chat().say([["expense", {}]])
    request = user.pending()[-1]
    assert (manager.decide(request).status_code, admin.decide(request).status_code) == (403, 403)
    team.grant(manager.member, "default", 2)
    assert manager.decide(request).status_code == 200


def test_the_database_lets_no_review_become_a_confirmation(team, user, manager):
    user.file(by=[manager.name])
    with pytest.raises(ProgrammingError, match="Cannot update"), team.scope():
        ApprovalRequest.objects.update(is_named=False)


@pytest.mark.parametrize(
    "terms", [{"by": "dana"}, {"by": [1]}, {"by": ["a"], "queue": "q"}, {"by": [], "confirm": True}]
)
def test_unclear_terms_are_refused(terms):
    with pytest.raises((TypeError, ValueError), match="by "):
        Approval(**terms)


def test_tools_and_instructions_know_the_sender(bank):
    @tool(effect="read")
    async def whose(ctx: ToolContext) -> list:
        return [ctx.email, ctx.groups, ctx.manager]

    def step(turn):
        return (
            Call("whose")
            if turn.last.role == "user"
            else str([turn.email, turn.groups, turn.manager])
        )

    chat = Harness().chat(
        Agent("knowing", step=step, tools=[whose]), email="a@example.com", groups=["IT"]
    )
    chat.send("Who am I?")
    email, groups, manager = told = chat.messages[2].data
    assert (email, groups, manager.startswith("admin-")) == ("a@example.com", ["IT"], True)
    assert chat.messages[3].content == str(told)


def test_an_admin_sets_a_manager(team, user, manager, admin):
    path, other = f"/settings/members/{user.member.pk}/", team.add("user")
    assert "own manager" in admin.submit(path, role="user", manager=user.name)
    assert f"reports to {other.name}" in admin.submit(path, role="user", manager=other.name)
    assert (
        admin.request(
            "POST", "members/", {"name": f"{user.name}2", "manager": "nobody"}
        ).status_code
        == 400
    )
    admin.post(f"members/{other.name}/removal/")
    user.chat().say([["expense", {}]])
    assert (
        "rerouted",
        "It names nobody who can decide it. It names a manager, and the user has none.",
    ) in history(admin, admin.pending()[0])
