import pytest

from agentstate import Agent, Approval, tool
from tests.support.agents import follow_script
from tests.support.provider import Says


@pytest.fixture
def senior(team):
    return team.reviewer_of("wires", 3)


@pytest.fixture
def asked(chat, user):
    chat.say([["wire", {"amount": 500, "note": "two\r\nlines\0"}]])
    return user.pending()[0]


def edit(person, request, **changes):
    body = {"arguments": request["arguments"] | changes, "revision": request["revision"]}
    return person.request("POST", f"approvals/{request['id']}/edit/", body)


def submit(person, request, **changes):
    """Posts the form as a browser would: every field, with CRLF for each line break."""
    path = f"/approvals/{request['id']}/edit/"
    form = person.browser.get(path).context["form"]
    values = {field.name: changes.get(field.label, field.value() or "") for field in form}
    return person.browser.post(path, {k: str(v).replace("\n", "\r\n") for k, v in values.items()})


def test_the_edited_arguments_run_and_the_model_is_told(user, senior, team, bank, provider):
    provider.script.append(Says(calls=[("a", "wire", {"amount": 500})]))
    user.chat("modelled").say("Wire it")
    edited = edit(senior, user.pending()[0], amount=400).json()
    senior.decide(edited, revision=2)
    team.work()
    assert bank.payments == [("wireslow", "400")]
    assert (
        'changed the arguments to {"amount":400' in provider.requests[1]["messages"][-1]["content"]
    )


def test_an_edit_goes_through_the_policy_again(team, asked):
    junior = team.reviewer_of("wires")
    edited = edit(junior, asked, amount=5000).json()
    assert (edited["level"], edited["reviewers"], edited["due_at"]) == (3, 2, asked["due_at"])
    assert junior.decide(edited, revision=2).status_code == 403


def test_an_edit_below_the_threshold_still_needs_approving(senior, team, bank, asked):
    assert edit(senior, asked, amount=5).json()["status"] == "pending"
    team.work()
    assert bank.payments == []


def test_an_edit_that_breaks_the_policy_is_refused(senior, asked):
    assert "policy failed" in edit(senior, asked, amount=13).json()["detail"]
    assert senior.pending()[0]["arguments"] == asked["arguments"]


def test_an_edit_voids_the_votes_so_far(senior, team, asked):
    other = team.reviewer_of("wires", 3)
    large = edit(senior, asked, amount=5000).json()
    senior.decide(large, revision=2)
    assert edit(other, large, amount=6000).json()["votes"] == 0
    assert other.decide(large, revision=3).json()["status"] == "pending"
    assert senior.decide(large, revision=3).json()["status"] == "approved"


@pytest.mark.parametrize("seen", [{"revision": 1}, {}])
def test_a_decision_on_what_has_since_been_edited_is_refused(senior, team, asked, seen):
    edit(team.reviewer_of("wires"), asked, amount=999)
    assert senior.decide(asked, **seen).status_code == 409
    form = {"decision": "approve", "comment": "My reason", **seen}
    page = senior.browser.post(f"/approvals/{asked['id']}/", form)
    assert page.status_code == 409
    assert all(words in page.text for words in ["changed since you saw it", "My reason", "999"])


def test_the_form_changes_only_what_was_touched_and_shows_the_difference(senior, asked):
    assert submit(senior, asked, Amount="450", Speed='"fast"').status_code == 302
    assert senior.pending()[0]["arguments"] == asked["arguments"] | {"amount": 450, "speed": "fast"}
    page = senior.page(f"/approvals/{asked['id']}/")
    assert '<del><bdi class="plain">500</bdi></del>' in page
    assert '<ins><bdi class="plain">450</bdi></ins>' in page


@pytest.mark.parametrize(
    ("changes", "field", "problem"),
    [
        ({"Amount": "4.5"}, "argument_0", "amount: Input should be a valid integer"),
        ({"Amount": "lots"}, "argument_0", "not valid JSON"),
        ({"Tags": "[1]"}, "argument_3", "tags.0: Input should be a valid string"),
        ({}, "__all__", "Nothing was changed."),
    ],
)
def test_an_invalid_edit_keeps_the_form_and_names_the_field(senior, asked, changes, field, problem):
    response = submit(senior, asked, **changes)
    assert response.status_code == 400
    assert problem in response.context["form"].errors[field][0]
    assert all(typed in response.text for typed in changes.values())
    assert senior.pending()[0]["revision"] == 1


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_an_edit_of_what_the_user_confirmed_needs_a_new_confirmation(
    team, user, admin, reviewer, load, decision
):
    sent = []

    @tool(approval=Approval(confirm=True))
    def send(amount: int) -> None:
        sent.append(amount)

    chat = user.chat(load(Agent("sender", step=follow_script, tools=[send])))
    admin.submit("/settings/rules/", tool="send", level=1, reviewers=1)
    run = chat.say([["send", {"amount": 5}]])
    user.decide(user.pending()[0])
    team.work()
    (review,) = reviewer.pending()
    reviewer.post(f"approvals/{review['id']}/edit/", arguments={"amount": 500})
    reviewer.decide(review, revision=2)
    team.work()
    (again,) = user.pending()
    assert (again["arguments"], "A reviewer changed this" in chat.page(), sent) == (
        {"amount": 500},
        True,
        [],
    )
    user.decide(again, decision)
    team.work()
    assert (sent, chat.run(run)["status"]) == ([500] if decision == "approve" else [], "completed")
