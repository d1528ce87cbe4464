"""Agents as tools."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from agentstate import Agent, Call, Reply, ask_user, tool
from agentstate.conversations import storage
from agentstate.runtime.context.effects import MAX_DEPTH
from agentstate.runtime.control import verification
from agentstate.runtime.engine import loop
from agentstate.testing import Harness
from tests.support.agents import TOOLS, count_up, follow_script
from tests.support.people import take_in
from tests.support.provider import Fails, Says
from tests.support.traces import traces

PAY, REFUND = ["pay", {"order": "1"}], ["refund", {"order": "2"}]


def task(*calls, to="child"):
    """The call that has a sub-agent make these calls."""
    return [to, {"task": json.dumps(calls)}]


def scripted(name, *tools, **options):
    return Agent(name, step=follow_script, tools=[*TOOLS, ask_user, *tools], **options)


@pytest.fixture
def chat(user, load):
    return user.chat(load(scripted("parent", scripted("child", scripted("grandchild")))))


def children_of(user, run):
    return user.all(f"runs/?parent={run['id']}")[::-1]


def test_the_child_is_a_run_with_a_transcript_that_folds_inside_its_parents(chat, user):
    run = chat.say([["child", {"task": "Count the nails"}]], context={"region": "EU"})
    (child,) = children_of(user, run)
    assert (run["status"], run["steps"], child["agent"], child["steps"]) == (
        "completed",
        3,
        "child",
        1,
    )
    assert chat.results() == [("succeeded", "You said: Count the nails")]
    assert chat.contents(child["branch"]) == ["Count the nails", "You said: Count the nails"]
    folded = f"/chats/{chat.id}/task/?branch={child['branch']}"
    assert (folded in chat.page(), "You said: Count" in user.page(folded)) == (True, True)
    assert "child" not in [agent["name"] for agent in user.all("agents/")]

    # It is none of the chat's branches, and nobody can write in it.
    assert (len(user.all(f"{chat.path}branches/")), chat.fork(chat.messages()[0])["number"]) == (
        1,
        2,
    )
    inside = chat.messages(child["branch"])[-1]["checkpoint"]
    for path, body in [
        ("messages/", {"content": "Hello", "branch": child["branch"]}),
        ("branches/", {"checkpoint": inside}),
        (f"branches/{child['branch']}/switch/", {}),
        (f"checkpoints/{inside}/regenerate/", {}),
    ]:
        assert (
            "sub-agent's transcript"
            in user.request("POST", chat.path + path, body).json()["detail"]
        )
    assert 'id="composer"' not in user.page(f"/chats/{chat.id}/?branch={child['branch']}")


def test_approvals_and_questions_come_up_from_any_depth(chat, user, team, reviewer, bank):
    asking = ["ask_user", {"question": "Why?"}]
    run = chat.say([task(task(REFUND, asking, to="grandchild"))])
    assert (run["status"], team.due_runs(), "Waiting for a reviewer" in chat.page()) == (
        "waiting",
        [],
        True,
    )
    (request,) = reviewer.pending()
    assert (request["agent"], request["tool"]) == ("grandchild", "refund")
    background = reviewer.page(f"/approvals/{request['id']}/")
    assert re.search(
        "up to the call of a sub-agent.*grandchild.*The work of grandchild.*Its task", background
    )
    reviewer.decide(request)
    assert chat.run(run)["status"] == "running"
    team.work()
    assert (chat.run(run)["question"], "grandchild asks" in chat.page()) == ("Why?", True)
    assert (chat.say("Because")["status"], bank.payments) == ("completed", [("2", "59")])


def test_its_effects_count_for_the_branches_that_lack_its_result(chat, user, bank):
    chat.say([task(task(PAY, to="grandchild"))])
    first, *_, last = chat.messages()
    assert (chat.fork(last)["effects"], chat.fork(first)["effects"][0]["tool"]) == ([], "pay")
    assert "Pay" in user.page(f"/chats/{chat.id}/tree/")
    for repeat in (PAY, task(PAY)):
        run = chat.say([repeat])
        assert "has already done this" in user.pending()[0]["reason"]
        user.post(f"runs/{run['id']}/stop/")
    assert bank.payments == [("1", "59")]


def test_a_stop_reaches_it_and_a_retry_goes_on_where_it_was(chat, user, team, reviewer, bank):
    run = chat.say([task(PAY, REFUND)])
    user.post(f"runs/{run['id']}/stop/")
    (child,), ((outcome, told),) = children_of(user, run), chat.results()
    assert (child["status"], reviewer.pending(), outcome) == ("cancelled", [], "cancelled")
    assert "Paid 59 for 1." in told
    assert user.request("POST", f"runs/{child['id']}/retry/").status_code == 409

    user.post(f"runs/{run['id']}/retry/")
    team.work()
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert (chat.run(run)["status"], len(children_of(user, run))) == ("completed", 1)
    assert bank.payments == [("1", "59"), ("2", "59")]


def test_a_stop_waits_for_an_effect_that_is_under_way_below(chat, user, team, hooks, bank):
    run = chat.send([task(task(PAY, ["pay", {"order": "3"}], to="grandchild")), task(REFUND)])
    seen = []
    hooks["pay"] = lambda: seen.append(user.post(f"runs/{run['id']}/stop/")["status"])
    team.work()
    assert (seen, {run["status"] for run in user.all("runs/")}) == (["running"], {"cancelled"})
    assert (bank.payments, '"outcome":"done"' in chat.results()[0][1]) == ([("1", "59")], True)


def test_an_unknown_outcome_below_shows_above_until_it_is_settled(chat, team, admin, bank):
    bank.arm("1", "timeout")
    run = chat.say([task(PAY)])
    assert (run["status"], run["detail"][:22]) == ("needs_attention", "child: It is not known")
    (call,) = admin.all("calls/?status=unknown")
    admin.post(f"calls/{call['id']}/settlement/", happened=True)
    team.work()
    assert chat.run(run)["status"] == "completed"


def test_a_pause_reaches_it(chat, team, admin, reviewer, bank):
    run = chat.say([task(REFUND)])
    admin.post(f"runs/{run['id']}/pause/")
    reviewer.decide(reviewer.pending()[0])
    team.work()
    assert bank.payments == []
    admin.post(f"runs/{run['id']}/resume/")
    team.work()
    assert (chat.run(run)["status"], len(bank.payments)) == ("completed", 1)


def test_a_failure_below_is_a_result_that_tells_what_was_done(user, load, provider):
    provider.script += [Says(calls=[("a", *PAY)]), Fails(400)]
    chat = user.chat(load(scripted("parent", Agent("child", tools=TOOLS))))
    assert chat.say([["child", {"task": "Pay"}]])["status"] == "completed"
    ((outcome, told),) = chat.results()
    assert (outcome, "refused the request" in told, "Paid 59 for 1." in told) == (
        "failed",
        True,
        True,
    )


def test_the_parents_budgets_cover_its_children(user, load, team, provider):
    counter = Agent("child", step=count_up, max_steps=1000)
    chat = user.chat(load(scripted("parent", counter, max_steps=10)))
    run = chat.say([["child", {"task": "15"}]])
    assert (run["status"], run["steps"], "limit of 10 steps" in run["detail"]) == (
        "failed",
        10,
        True,
    )
    user.post(f"runs/{run['id']}/retry/")
    team.work()
    assert chat.run(run)["status"] == "completed"

    provider.script += [Says(calls=[("a", "echo", {"value": 1})], tokens=(400, 100))] * 9
    chat = user.chat(load(scripted("parent", Agent("child", tools=TOOLS), max_tokens=1000)))
    run = chat.say([["child", {"task": "Go"}]])
    assert (len(provider.requests), run["input_tokens"], run["status"]) == (2, 800, "failed")


def test_depth_has_a_limit(user, load):
    def pass_on(turn):
        return Call("deep", {"task": "Go"}) if turn.last.role == "user" else turn.last.content

    deep = Agent("deep", step=pass_on)
    deep.tools = Agent("any", tools=[deep]).tools
    (chat := user.chat(load(deep))).say("Go")
    assert (len(user.all("runs/")), "at most 5 deep" in chat.contents()[-1]) == (
        MAX_DEPTH + 1,
        True,
    )


def test_children_and_reads_work_side_by_side_while_the_parent_holds_no_worker(user, team, load):
    together, reads = Barrier(2, timeout=20), []

    @tool(effect="read")
    def meet() -> str:
        together.wait()
        return "Met."

    @tool(effect="read")
    def peek(n: int) -> int:
        return reads.append(n) or n

    chat = user.chat(load(scripted("parent", peek, scripted("child", meet))))
    run = chat.send([task(["meet"]), ["peek", {"n": 1}], task(["meet"]), ["peek", {"n": 2}]])
    loop.advance(run["id"])
    children = team.due_runs()
    assert (sorted(reads), len(children), chat.run(run)["status"]) == ([1, 2], 2, "running")
    with ThreadPoolExecutor() as workers:
        list(workers.map(loop.advance, children))
    team.work()
    assert ([text for _, text in chat.results()], len(reads)) == (["Done.", "1", "Done.", "2"], 2)
    assert [chat.contents(child["branch"])[2] for child in children_of(user, run)] == ["Met."] * 2


def test_it_gets_the_context_and_the_files_that_its_task_names(user, load):
    def report(turn):
        (file,) = turn.last.attachments
        return f"{turn.context['region']} {turn.read(file.id).decode()} in {file.id}"

    chat = user.chat(load(scripted("parent", Agent("child", step=report))))
    file, _ = chat.upload("a.txt", b"nails"), chat.upload("b.txt", b"other")
    chat.say([["child", {"task": f"Read {file['id']}."}]], context={"region": "EU"})
    assert (chat.results()[0][1][:8], chat.messages()[2]["artifacts"]) == ("EU nails", [file])


def test_its_transcript_is_shared_exported_and_erased_with_the_chat(
    chat, user, team, admin, superuser, installed
):
    chat.share(guest := team.add("user"), "take_part")
    run = chat.seen_by(guest).say([task(["echo", {"value": (words := f"zq{guest.member.pk}zq")}])])
    folded = f"task/?branch={children_of(user, run)[0]['branch']}"
    assert words in guest.page(f"/chats/{chat.id}/{folded}")
    assert team.add("user").browser.get(f"/chats/{chat.id}/{folded}").status_code == 404

    other, exported = team.add("user"), chat.download("export/")
    assert [take_in(other, exported)["added"], take_in(other, exported)["unchanged"]] == [1, 1]
    copy = f"/chats/{other.all('conversations/')[0]['id']}/"
    assert (folded in other.page(copy), words in other.page(copy + folded)) == (True, True)
    recalled = other.recall(words, only="conversations")["results"]
    assert [memory["kind"] for memory in recalled].count("said") == 1  # Not the task too.
    for person in (other, guest):
        admin.post(f"members/{person.name}/erasure/")
    storage.remove_discarded()
    assert traces(superuser, installed, words) == []
    assert verification.verify(team.organisation.pk, by=None).problem == ""


def test_a_chat_can_be_deleted_while_its_children_wait(chat, user, reviewer):
    chat.say([task(REFUND), task(task(REFUND, to="grandchild"))])
    assert user.request("DELETE", chat.path).status_code == 204
    assert (user.all("runs/"), reviewer.pending()) == ([], [])


@pytest.mark.slow
def test_it_outlasts_a_crash_at_every_commit(bank):
    look = Call("look", {"order": "1"})
    script = [Reply(calls=[look, Call("child", {"task": "Pay"}), look])]
    script += [Call("pay_by_key", {"order": "1"}), {"paid": 1}, "Done."]
    parent = Agent("parent", tools=[*TOOLS, Agent("child", tools=TOOLS, output=dict[str, int])])
    for chat in Harness().crashing(parent, script):
        before = len(bank.entries)
        chat.send("Go")
        results = [message for message in chat.messages if message.role == "tool"]
        assert [result.outcome for result in results] == ["succeeded"] * 3
        assert (chat.status, results[1].data) == ("completed", {"paid": 1})
        assert len({key for _, _, key in bank.entries[before:]}) == 1


def test_sub_agents_that_multiply_are_held_to_the_budget_of_steps(user, load):
    agent = Agent("level0", step=lambda turn: "Done.")
    for level in range(1, 6):
        load(agent)
        calls = [Call(agent.name, {"task": "Go"})] * 10
        agent = Agent(
            f"level{level}",
            tools=[agent],
            step=lambda t, c=calls: c if t.last.role == "user" else "Done.",
            max_steps=30,
        )
    run = user.chat(load(agent)).say("Go")
    assert (run["status"], "limit of 30 steps" in run["detail"]) == ("failed", True)
    assert len(user.all("runs/")) <= 30


def test_a_caller_is_told_how_to_hand_a_file_over():
    (tool,) = Agent("lead", tools=[Agent("viewer")]).tools.values()
    assert "artifact id" in tool.parameters.schema["properties"]["task"]["description"]
