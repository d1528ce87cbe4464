"""What an admin sets for tools and queues. A rule can only tighten."""

from datetime import datetime, timedelta

import pytest

from agentstate.approvals import lifecycle

REFUND = [["refund", {"order": "1"}]]


def submit(admin, tool, **terms):
    return admin.browser.post(
        "/settings/rules/", {"tool": tool, "level": 1, "reviewers": 1} | terms
    )


def set_rule(admin, tool, **terms):
    assert submit(admin, tool, **terms).status_code == 302


def add_queue(admin, name, hours):
    return admin.browser.post("/settings/queues/new/", {"name": name, "deadline": hours})


def hours_given(request):
    due, made = (datetime.fromisoformat(request[name]) for name in ("due_at", "created_at"))
    return round((due - made) / timedelta(hours=1))


def path_of_rule(team, tool):
    with team.scope():
        return f"/settings/rules/{team.organisation.rules.get(tool=tool).pk}/"


def test_a_rule_gates_a_tool_that_asks_for_nothing(chat, admin):
    set_rule(admin, "pay", reviewers=2)
    chat.say([["pay", {"order": "1"}]])
    assert [(r["queue"], r["reviewers"]) for r in admin.pending()] == [("default", 2)]


def test_a_rule_never_loosens(chat, admin):
    set_rule(admin, "wire", level=2)
    chat.say([["wire", {"amount": 5000}]])
    (request,) = admin.pending()
    assert (request["queue"], request["level"], request["reviewers"]) == ("wires", 3, 2)


def test_a_rule_adds_a_reviewer_to_the_users_confirmation(chat, user, admin, team, bank):
    set_rule(admin, "close_account")
    chat.say([["close_account", {}]])
    for decider in (user, admin):
        assert bank.payments == []
        decider.decide(user.pending()[0])
        team.work()
    assert len(bank.payments) == 1


@pytest.mark.parametrize(("hours", "given"), [(1000, 168), (5, 5)])
def test_a_rules_deadline_shortens_the_queues_and_never_extends_it(chat, admin, hours, given):
    set_rule(admin, "refund", deadline=hours)
    chat.say(REFUND)
    assert hours_given(admin.pending()[0]) == given


def test_nor_does_a_rules_move_to_a_slower_queue(team, chat, admin):
    add_queue(admin, "slow", 1000)
    with team.scope():
        set_rule(admin, "refund", queue=team.organisation.queues.get(name="slow").pk)
    chat.say(REFUND)
    (request,) = admin.pending()
    assert (request["queue"], hours_given(request)) == ("slow", 168)


def test_saving_a_rule_again_keeps_its_block_and_its_terms(team, user, admin, bank):
    set_rule(admin, "pay", blocked="on", level=3)
    set_rule(admin, "pay", reviewers=2)
    admin.browser.post(path := path_of_rule(team, "pay"), {"level": 4, "reviewers": 2})
    (chat := user.chat()).say([["pay", {"order": "1"}]])
    assert chat.results() == [("failed", "Not run. An admin has blocked the tool pay.")]

    admin.browser.post(f"{path}unblock/")
    chat.say([["pay", {"order": "1"}]])
    assert ([(r["level"], r["reviewers"]) for r in admin.pending()], bank.payments) == (
        [(4, 2)],
        [],
    )


def test_a_rule_for_a_misspelt_tool_is_refused_with_a_guess(user, admin):
    user.chat().say([["refnud", {}]])  # A model's misspelling makes no tool of it.
    refused = submit(admin, "refnud", blocked="on")
    assert (refused.status_code, "Did you mean refund?" in refused.text) == (400, True)
    assert "No rules" in admin.page("/settings/rules/")


def test_a_programs_tool_is_known_from_its_first_use_or_the_admins_word(user, admin):
    set_rule(admin, "ship", is_new="on")
    assert "No such tool seen yet" in admin.page("/settings/rules/")
    user.file("ship"), user.file("mail")
    assert "No such tool seen yet" not in admin.page("/settings/rules/")
    set_rule(admin, "mail")


def test_a_block_stops_even_an_approved_call(chat, admin, team, bank):
    chat.say(REFUND)
    admin.decide(admin.pending()[0])
    set_rule(admin, "refund", blocked="on")
    team.work()
    assert chat.results() == [("failed", "Not run. An admin has blocked the tool refund.")]
    assert bank.payments == []


def test_a_blocked_tools_requests_can_no_longer_be_approved(chat, user, reviewer, admin, team):
    chat.say(REFUND)
    user.file("refund")
    requests = reviewer.pending()
    admin.confirm("/settings/rules/", tool="refund", level=1, reviewers=1, blocked="on")
    assert [reviewer.decide(request).status_code for request in requests] == [409, 409]
    assert [request["status"] for request in user.all("approvals/")] == ["cancelled"] * 2
    team.work()
    assert chat.results() == [("failed", "Not run. An admin has blocked the tool refund.")]


def test_a_block_stops_a_call_from_being_made_again(chat, admin, team, bank, travel):
    bank.arm("1", "timeout")
    chat.say([["pay_by_key", {"order": "1"}]])
    set_rule(admin, "pay_by_key", blocked="on")
    travel(minutes=1)
    team.work()
    assert (len(bank.payments), chat.calls()[0]["status"]) == (1, "unknown")


@pytest.mark.parametrize("name", ["wires", "Wires", "default"])
def test_adding_a_queue_never_overwrites_one(team, admin, name):
    assert add_queue(admin, "wires", 2).status_code == 302
    refused = add_queue(admin, name, 900)
    assert (refused.status_code, "already" in refused.text) == (400, True)
    with team.scope():
        hours = [queue.deadline / timedelta(hours=1) for queue in team.organisation.queues.all()]
    assert sorted(hours) == [2, 168]


def move(admin, tool, queue):
    with admin.team.scope():
        set_rule(admin, tool, queue=admin.team.organisation.queues.get(name=queue).pk)


def test_the_queues_shorter_deadline_holds_against_the_codes(chat, admin):
    add_queue(admin, "fast", 1)
    move(admin, "wire", "fast")
    chat.say([["wire", {"amount": 500}]])  # Its code gives three hours.
    assert hours_given(admin.pending()[0]) == 1


def test_a_rules_queue_lets_nobody_approve_whom_the_code_would_not(team, chat, admin, reviewer):
    only_wires, both = team.reviewer_of("wires"), team.reviewer_of("wires")
    only_finance = team.reviewer_of("finance")
    move(admin, "wire", "finance")
    chat.say([["wire", {"amount": 500}]])
    (request,) = admin.pending()
    assert "Too few people" in admin.page(f"/approvals/{request['id']}/")
    assert "finance" in admin.page("/overview/")

    team.grant(both.member, "finance", 1)
    listed = [request["id"] in person.page("/approvals/") for person in (only_finance, both)]
    decided = [person.decide(request).status_code for person in (only_finance, only_wires, both)]
    assert (listed, decided) == ([False, True], [403, 404, 200])


def test_nor_does_its_escalation(team, chat, admin, travel):
    boss = team.reviewer_of("bosses")
    with team.scope():
        bosses = team.organisation.queues.get(name="bosses").pk
    admin.submit("/settings/queues/new/", name="finance", deadline=1, escalate_to=bosses)
    move(admin, "wire", "finance")
    chat.say([["wire", {"amount": 500}]])

    travel(hours=2)
    lifecycle.enforce_deadlines(limit=10_000)

    (request,) = boss.pending()
    assert (request["queue"], boss.decide(request).status_code) == ("bosses", 403)
