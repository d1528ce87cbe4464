import re
from contextlib import suppress

import pytest


def needs(admin):
    return re.findall(
        r'"figure">(\d+)</strong> <div class="grow"> <a[^>]*>([^<]+)', admin.page("/")
    )


@pytest.mark.parametrize(
    ("role", "heading"), [("user", "New chat"), ("reviewer", "Approvals"), ("admin", "Overview")]
)
def test_each_role_lands_on_its_work_and_can_still_chat(team, role, heading):
    person = team.add(role)
    assert f"<title>{heading} ·" in person.page("/")
    assert 'id="composer"' in person.page("/chats/new/")
    assert (person.browser.get("/overview/").status_code == 200) == (role == "admin")


def test_it_lists_what_needs_a_person(chat, user, admin, bank):
    assert "Nothing needs a person now" in admin.page("/")
    bank.arm("1", "timeout")
    chat.say([["pay", {"order": "1"}]])
    user.chat().say([["wire", {"amount": 5000}]])
    user.file(deadline_seconds=600)
    user.file()
    assert needs(admin) == [
        ("1", "action with an unknown outcome"),
        ("1", "stuck run"),
        ("1", "request in wires that too few people may decide"),
        ("1", "request due within the hour"),
        ("2", "requests that you can decide"),
    ]


def test_it_charts_runs_failures_and_waits_by_day(user, admin, hooks, travel):
    user.chat().say("Hello")
    hooks["step"] = lambda turn: 1 / 0
    user.chat().say("Hello")
    request = user.file(deadline_seconds=10**6)
    travel(days=2)
    user.chat().say("Hello")
    admin.decide(request)
    page = admin.page("/overview/")
    runs, failures, waits = (
        re.findall(r": ([^<:]+) </span>", chart)
        for chart in re.findall('<ol class="days".*?</ol>', page)
    )
    assert (len(runs), runs[-3:], failures[-3:]) == (
        14,
        ["2", "0", "1"],
        ["1 of 2", "0 of 0", "0 of 1"],
    )
    assert (waits[-2:], "ZeroDivisionError" in page) == (["no decisions", "2 days"], True)


def test_a_paused_run_shows_the_action_that_was_cut_off(team, chat, admin, hooks, travel, bank):
    def pause_and_die():
        admin.post(f"runs/{run['id']}/pause/")
        raise KeyboardInterrupt

    run, hooks["pay"] = chat.send([["pay", {"order": "7"}]]), pause_and_die
    with suppress(KeyboardInterrupt):
        team.work()
    travel(seconds=10)
    team.work()
    for page in (chat.page(), admin.page("/runs/?tab=paused"), admin.page("/outcomes/")):
        assert ("Order: 7" in page, "ut off" in page) == (True, True)
    assert needs(admin) == [("1", "action with an unknown outcome"), ("1", "paused run")]

    admin.post(f"runs/{run['id']}/resume/")
    team.work()
    admin.post(f"runs/{run['id']}/pause/")
    assert ("Outcome unknown" in admin.page("/runs/?tab=paused"), len(bank.payments)) == (True, 1)


def test_the_explorers_filters_ignore_case_and_today_keeps_them(chat, user, admin):
    chat.say([["echo", {"value": "wanted"}], ["look", {"order": "other"}]])
    query = f"tool=ECHO&agent=Scripted&outcome=Succeeded&user={user.name.upper()}"
    page = admin.page(f"/audit/?{query}&until=2001-01-01&today=1")
    assert ("wanted" in page, "Order: other" in page, '"echo" selected' in page) == (
        True,
        False,
        True,
    )
    assert re.search(r'name="since" value="[\d-]+T00:00"', page)
    assert len(admin.all(f"audit/?action=Tool.Called&{query}")) == 1
