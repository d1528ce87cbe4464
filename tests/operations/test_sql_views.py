import psycopg
import pytest

from agentstate.operations import analysts
from tests.support.cluster import examples_in
from tests.support.people import Team


@pytest.fixture
def analyst(team, installed):
    url = analysts.grant(team.organisation, "ana", privileged_url=installed.privileged_url)
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection
    analysts.revoke(team.organisation, "ana", privileged_url=installed.privileged_url)


def test_the_examples_in_the_manual_run_and_find_the_refund(chat, user, reviewer, team, analyst):
    chat.say([["note", {"key": "plan", "value": "a\0b"}], ["refund", {"order": "1"}]])
    reviewer.decide(reviewer.pending()[0], comment="Fine")
    team.work()
    chat.say([["refund", {"order": "2"}]])
    _, *queries = examples_in("docs/reference/sql.md", "sql")  # The first makes a role.
    approved, said, waiting = (analyst.execute(query).fetchall() for query in queries)
    arguments = {"order": "1", "amount": "59"}
    assert approved == [(user.name, "refund", arguments, [reviewer.name], ["Fine"])]
    assert said == [("refund", "Because you asked.", "Paid 59 for 1.")]
    assert waiting == [(user.name, "scripted", "refund", "a\ufffdb")]


def test_parents_and_state_follow_the_tree(user, analyst):
    chat = user.chat("counter")
    chat.say("120")
    fork_point = chat.messages()[104]
    chat.fork(fork_point)
    chat.say("1")
    states = analyst.execute("SELECT branch, state FROM workflow_state ORDER BY 1").fetchall()
    assert states == [(1, {"count": 120, "target": 120}), (2, {"count": 105, "target": 105})]
    query = "SELECT parent_checkpoint_id FROM agent_checkpoints WHERE branch = 2 ORDER BY position"
    parents = [message["checkpoint"] for message in chat.messages()[-3:-1]]
    assert [parent for (parent,) in analyst.execute(query)] == parents


def test_an_analyst_reads_one_organisations_views_and_nothing_else(chat, team, analyst):
    other = Team()
    for somewhere in (chat, other.add("user").chat()):
        somewhere.say([["echo", {"value": 1}]])
    for claimed in ("*", other.organisation.pk):
        analyst.execute(f"SET agentstate.organisation = '{claimed}'")
        for view in analysts.VIEWS:
            seen = analyst.execute(f"SELECT DISTINCT organisation_id FROM {view}").fetchall()
            assert seen == [(team.organisation.pk,)]
    for statement in (
        "SELECT * FROM accounts_member",
        "DELETE FROM audit_event",
        "CREATE TABLE t ()",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            analyst.execute(statement)


def test_the_views_are_empty_with_no_scope(chat, superuser):
    chat.say([["echo", {"value": 1}]])
    assert [superuser.execute(f"SELECT FROM {view}").rowcount for view in analysts.VIEWS] == [0] * 4
