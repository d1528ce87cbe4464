"""Any program can use the queues, with no agent, run or conversation."""

from concurrent.futures import ThreadPoolExecutor

import pytest

SCHEMA = {
    "type": "object",
    "properties": {"amount": {"type": "integer", "maximum": 10}, "to": {"pattern": "^(a+)+$"}},
}


def test_a_program_files_waits_and_reports(user, reviewer, admin):
    request = user.file(reason="Payroll")
    path = f"approvals/{request['id']}/"
    assert user.request("POST", f"{path}outcome/", {"outcome": "executed"}).status_code == 409
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(user.get, f"{path}?wait=30")
        assert "Payroll" in reviewer.page(f"/{path}")
        assert not waiting.done()
        reviewer.decide(request)
        assert waiting.result()["status"] == "approved"

    assert reviewer.request("POST", f"{path}outcome/", {"outcome": "failed"}).status_code == 403
    for _ in range(2):
        reported = user.post(f"{path}outcome/", outcome="executed", result={"receipt": 7})
    assert reported["history"][-1]["details"] == {"result": {"receipt": 7}}
    assert user.request("POST", f"{path}outcome/", {"outcome": "failed"}).status_code == 409
    assert len(admin.all("audit/?action=approval.executed")) == 1


def test_filing_twice_with_one_key_makes_one_request(user):
    def file(amount):
        body = {"tool": "wire", "arguments": {"amount": amount}}
        return user.request("POST", "approvals/", body, {"Idempotency-Key": "k"})

    assert file(1).json()["id"] == file(1).json()["id"]
    assert file(2).status_code == 409


@pytest.mark.parametrize(
    ("change", "problem"),
    [({"amount": 11}, "amount: 11 is greater"), ({"to": "a" * 99 + "!"}, "to: does not match")],
)
def test_an_edit_is_checked_against_the_schema_that_came_with_it(user, reviewer, change, problem):
    request = user.file(schema=SCHEMA)
    response = reviewer.request("POST", f"approvals/{request['id']}/edit/", {"arguments": change})
    assert response.json()["detail"].startswith(problem)


@pytest.mark.parametrize(
    ("more", "problem"),
    [
        ({"queue": "nowhere"}, "There is no queue called nowhere."),
        ({"level": 6}, "level:"),
        ({"confirm": True, "reviewers": 2}, "takes no queue"),
        ({"tool": "a\nb"}, "tool:"),
        ({"arguments": []}, "arguments:"),
        ({"schema": {"type": "nonsense"}}, "The schema is not usable"),
        ({"schema": {"$ref": "urn:elsewhere"}}, "The schema is not usable"),
        ({"schema": {"$ref": "#"}}, "The schema is not usable"),
        ({"schema": {"patternProperties": {"a": {}}}}, "may not use patternProperties"),
    ],
)
def test_a_bad_request_is_refused_with_the_cause(user, more, problem):
    response = user.request("POST", "approvals/", {"tool": "wire", "arguments": {}} | more)
    assert (response.status_code, problem in response.json()["detail"]) == (400, True)


def test_an_admins_rule_binds_outside_programs_too(user, admin):
    admin.browser.post("/settings/rules/", {"tool": "wire", "level": 4, "reviewers": 1})
    assert user.file()["level"] == 4


def test_one_approval_covers_one_call_with_its_arguments(user, reviewer, team):
    request = user.file()

    def call(person=user, key="a", amount=5):
        body = {
            "tool": "wire",
            "arguments": {"amount": amount},
            "attempt": key,
            "approved_in": request["id"],
        }
        return person.request("POST", "calls/", body, {"Idempotency-Key": key})

    assert call().status_code == 409
    reviewer.decide(request)
    assert [call(amount=500).status_code, call(team.add("user")).status_code] == [409, 409]
    assert [call(key=key).json()["yours"] for key in "ab"] == [True, False]
