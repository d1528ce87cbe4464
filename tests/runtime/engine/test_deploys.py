"""Runs that meet other code than they began with."""

from decimal import Decimal

import pytest

from agentstate import Agent, Call, ToolContext, tool
from agentstate.runtime.definitions import registry
from agentstate.runtime.reporting import presence


@tool(approval=True)
def wire(ctx: ToolContext, amount: int) -> str:
    return f"Sent {amount} with {sorted(ctx.state)}."


def first(turn):
    turn.state["name"] = "Ada Lovelace"
    return Call("wire", {"amount": 5}) if turn.last.content == "wire" else "Saved."


def third(turn):
    return f"Hello, {turn.state['person']['family']}."


MIGRATIONS = {
    1: lambda state: {"names": state["name"].split()},
    2: lambda state: {"person": dict(zip(["given", "family"], state["names"], strict=True))},
}
OLD = Agent("crm", step=first, tools=[wire])


def new(**options):
    return Agent(
        "crm",
        **{"step": third, "tools": [wire], "state_version": 3, "migrations": MIGRATIONS} | options,
    )


@pytest.fixture
def chat(user, load):
    (chat := user.chat(load(OLD))).say("Hello")
    return chat


def state_of(chat):
    return chat.person.get(f"{chat.path}branches/1/")["state"]


def test_a_state_is_migrated_step_by_step_as_a_new_checkpoint(chat, load):
    load(new())
    chat.say("Again")
    chat.say("And again")
    assert chat.contents()[-1] == "Hello, Lovelace."
    assert chat.page().count("The state was migrated to version 3") == 1
    old = chat.person.get(f"{chat.path}checkpoints/{chat.messages()[1]['checkpoint']}/")
    assert old["state"] == {"name": "Ada Lovelace"}


def test_a_run_that_waited_through_the_deploy_gives_its_tool_the_new_state(
    team, chat, reviewer, load
):
    chat.say("wire")
    load(new())
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert chat.contents()[-2:] == ["Sent 5 with ['person'].", "Hello, Lovelace."]
    assert list(state_of(chat)) == ["person"]


@pytest.mark.parametrize(
    ("migrations", "reason"),
    [
        ({1: MIGRATIONS[1]}, "crm has no migration from version 2 of its state."),
        (
            MIGRATIONS | {2: lambda state: state["gone"]},
            "from version 2 failed (KeyError: 'gone').",
        ),
        (MIGRATIONS | {2: lambda state: None}, "it must return the new state"),
    ],
)
def test_a_missing_or_broken_migration_needs_attention_and_touches_nothing(
    team, chat, load, migrations, reason
):
    load(new(migrations=migrations))
    run = chat.say("Again")
    assert (run["status"], reason in run["detail"]) == ("needs_attention", True)
    assert state_of(chat) == {"name": "Ada Lovelace"}
    load(new())
    chat.person.post(f"runs/{run['id']}/retry/")
    team.work()
    assert chat.contents()[-1] == "Hello, Lovelace."


def test_an_old_worker_leaves_newer_state_alone(team, chat, load, travel):
    load(new())
    chat.say("Again")
    load(OLD)
    run = chat.say("Once more")
    assert (run["status"], "version 3" in run["detail"], run["steps"]) == ("waiting", True, 0)
    load(new())
    travel(seconds=3)
    team.work()
    assert chat.contents()[-1] == "Hello, Lovelace."


def test_a_removed_tool_or_agent_needs_attention_unless_another_worker_has_it(
    team, chat, reviewer, load, monkeypatch
):
    run = chat.say("wire")
    load(Agent("crm", step=first))
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert chat.run(run)["detail"] == "crm no longer has the tool wire."
    assert (chat.results(), chat.calls()[0]["status"]) == ([], "pending")

    monkeypatch.delitem(registry.agents(), "crm")
    chat.person.post(f"runs/{run['id']}/retry/")
    team.work()
    assert chat.run(run)["detail"] == "No agent called crm is loaded."

    monkeypatch.setattr(presence, "alive", lambda: [{"agents": {"crm": ["wire"]}}])
    chat.person.post(f"runs/{run['id']}/retry/")
    team.work()
    assert chat.run(run)["status"] == "waiting"


def test_an_approval_is_asked_again_if_the_tools_schema_has_changed(team, chat, reviewer, load):
    @tool(name="wire", approval=True)
    def changed(amount: Decimal, currency: str = "CHF") -> str:
        return f"Sent {amount} {currency}."

    chat.say("wire")
    (before,) = reviewer.pending()
    load(Agent("crm", step=first, tools=[changed]))
    reviewer.decide(before)
    team.work()
    (after,) = reviewer.pending()
    assert (chat.results(), after["arguments"]) == ([], {"amount": 5, "currency": "CHF"})
    assert reviewer.get(f"approvals/{before['id']}/")["status"] == "cancelled"
    reviewer.decide(after)
    team.work()
    assert chat.results() == [("succeeded", "Sent 5 CHF.")]
