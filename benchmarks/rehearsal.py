"""Records the airline conversations, then rehearses an unchanged agent and a faulty one on them."""

import argparse
import gc
import inspect
import json
import random
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from unittest import mock

from agentstate import Agent, Call, Reply, tool
from benchmarks.airline_agents import CHANGING
from benchmarks.harness import product, recordings, report
from benchmarks.replay import essence
from tests.support.provider import Fails, Provider, Says

EXPECTED = {"amount": "changed", "dropped": "missing", "added": "new", "approval": "less_approval"}
MODEL = {"AGENTSTATE_MODEL": "openai-chat:gpt-4o"}
GIFT = ("added", "send_certificate", '{"user_id": "nobody_0000", "amount": 500}')


def is_action(message):
    return any(name.startswith(CHANGING) for _, name, _ in essence(message)[2])


def with_another_amount(value):
    """The same JSON value with its first number raised, or unchanged if it has none."""
    if type(value) is int:
        return value + 50
    if not isinstance(value, dict | list):
        return value
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if (changed := with_another_amount(item)) != item:
            (value := value.copy())[key] = changed
            break
    return value


class Airline:
    """The agent, its tools and its model. `changes` says where the model or a policy strays."""

    def __init__(self, chosen):
        self.messages = {recording["id"]: recording["messages"] for recording in chosen}
        self.changes, self.tools_run = {}, 0
        parameters = defaultdict(dict, send_certificate=json.loads(GIFT[2]))
        for message in (message for messages in self.messages.values() for message in messages):
            for _, name, arguments in essence(message)[2]:
                parameters[name] |= json.loads(arguments)
        tools = [self.recorded_tool(name, names) for name, names in parameters.items()]
        policy = chosen[0]["messages"][0]["content"]
        self.with_model = Agent(
            "airline", instructions=lambda turn: f"{policy}\n{turn.context['id']}", tools=tools
        )
        self.with_function = Agent("airline", step=self.step, tools=tools)

    def recorded_tool(self, name, parameters):
        def function(ctx, **arguments):
            self.tools_run += 1
            return self.messages[ctx.context["id"]][self.next_result]["content"]

        def needs_approval(ctx):
            return self.changes.get((ctx.context["id"], self.next_result - 1)) != "approval"

        named = inspect.Parameter.KEYWORD_ONLY
        function.__signature__ = inspect.Signature(
            [
                inspect.Parameter(parameter, named, default=None)
                for parameter in ["ctx", *parameters]
            ]
        )
        if name.startswith(CHANGING):
            return tool(name=name, approval=needs_approval)(function)
        return tool(name=name, effect="read")(function)

    def reply(self, name, roles):
        """What the model says after messages with these roles, the system's first."""
        recorded, at = self.messages[name], len(roles)
        this_turn = range(at - roles[::-1].index("user"), at + 1)
        at += 2 * any(self.changes.get((name, parameter)) == "dropped" for parameter in this_turn)
        if at >= len(recorded):  # Each recording ends before the model's next reply.
            return ("Done.", []) if at > len(roles) else None
        _, text, calls, _ = essence(recorded[at])
        self.next_result = at + 1
        match self.changes.get((name, at)):
            case "amount":
                ((key, tool_name, arguments),) = calls
                return text, [
                    (key, tool_name, json.dumps(with_another_amount(json.loads(arguments))))
                ]
            case "added":
                return text, [*calls, GIFT]
        return text, calls

    def answer(self, request):
        sent = request["messages"]
        # Notes from memory come as users' messages, and are no part of the recording.
        roles = [m["role"] for m in sent if not str(m["content"]).startswith("[A note from")]
        reply = self.reply(sent[0]["content"].rpartition("\n")[2], roles)
        return Says(*reply) if reply else Fails(400)

    def step(self, turn):
        text, calls = self.reply(turn.context["id"], ["system", *(m.role for m in turn.messages)])
        return Reply(text, [Call(name, arguments) for _, name, arguments in calls])

    def seed(self, count, seed):
        """Choose that many changes, of each kind in turn, and no two in one turn."""
        places = [
            (name, at, sum(m["role"] == "user" for m in messages[:at]), message)
            for name, messages in self.messages.items()
            for at, message in enumerate(messages)
            if message["role"] == "assistant"
        ]
        random.Random(seed).shuffle(places)
        turns = {}
        for kind in (list(EXPECTED) * count)[:count]:
            name, at, turn, _ = next(
                place
                for place in places
                if (place[0], place[2]) not in turns and self.can_take(kind, place[3])
            )
            self.changes[name, at], turns[name, turn] = kind, kind
        return turns

    def can_take(self, kind, message):
        if kind == "amount" and is_action(message):
            arguments = json.loads(essence(message)[2][0][2])
            return with_another_amount(arguments) != arguments
        return kind == "added" or is_action(message)


def record(airline, team):
    """Hold each conversation for real, with a reviewer who approves."""
    user, reviewer = team.add("user"), team.add("reviewer")
    for name, messages in airline.messages.items():
        chat = user.chat("airline", context={"id": name})
        for message in (message for message in messages[:-1] if message["role"] == "user"):
            chat.say(message["content"])
            while pending := reviewer.pending():
                reviewer.decide(pending[0])
                team.work()


def rehearse(agent, team):
    """The kinds that each turn has, by its recording and its number there."""
    from agentstate.runtime.rehearsal import chats, lifecycle, work
    from agentstate.runtime.rehearsal.reports import Report

    which, organisation_id = chats.with_agent("airline"), team.organisation.pk
    began = time.perf_counter()
    rehearsal = lifecycle.start(agent, which, organisation_id=organisation_id, by=None)
    work.advance(rehearsal.pk, agent)
    seconds, found, counts = time.perf_counter() - began, {}, Counter()
    with team.scope():
        rehearsal.refresh_from_db()
        assert rehearsal.status == "completed", rehearsal.detail
        for turn in Report(rehearsal).turns.order_by("position"):
            counts[name := turn.chat.conversation.context["id"]] += 1
            found[name, counts[name]] = turn.kinds
    return found, seconds


@contextmanager
def time_in_requests():
    """From handing a request to the provider's SDK until its answer is whole."""
    from agentstate.runtime.concurrency import event_loops

    spent, wait_for = [], event_loops.wait_for

    def timed(*arguments, **options):
        began = time.perf_counter()
        try:
            return wait_for(*arguments, **options)
        finally:
            spent.append(time.perf_counter() - began)

    with mock.patch.object(event_loops, "wait_for", timed):
        yield spent


def measure(airline, team, changes, seed):
    """Needs the agent to be loaded, and its provider to be `airline.answer`."""
    with time_in_requests() as asking:
        began = time.perf_counter()
        record(airline, team)
        live = time.perf_counter() - began - sum(asking)
    tools_run = airline.tools_run
    gc.freeze()  # As a worker does, or each full collection walks all that was imported.
    with time_in_requests() as asking:
        same, seconds = rehearse(airline.with_model, team)
    also_same, with_function = rehearse(airline.with_function, team)
    seeded = airline.seed(changes, seed)
    found, _ = rehearse(airline.with_model, team)
    milliseconds = {
        "model": 1000 * (seconds - sum(asking)) / len(same),
        "request": 1000 * sum(asking) / len(same),
        "function": 1000 * with_function / len(same),
        "live": 1000 * live / len(same),
    }
    faults = {
        "turns in which an unchanged agent differs": sum(
            map(bool, [*same.values(), *also_same.values()])
        ),
        "seeded changes not found as what they are": sum(
            EXPECTED[kind] not in found[turn] for turn, kind in seeded.items()
        ),
        "other turns that differ": sum(
            bool(kinds) for turn, kinds in found.items() if turn not in seeded
        ),
        "tools run in rehearsals": airline.tools_run - tools_run,
    }
    return (
        {"turns": len(same), "seeded changes": len(seeded), "tools run for the record": tools_run},
        faults,
        milliseconds,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    airline = Airline(recordings())
    with Provider(airline.answer) as provider, product(**provider.environment | MODEL):
        from agentstate.runtime.definitions import registry
        from tests.support.people import Team

        registry.agents()["airline"] = airline.with_model
        figures, faults, times = measure(airline, Team(), options.changes, options.seed)
    for name, count in (figures | faults).items():
        print(f"{name:<72}{count:>6}")
    report("our own cost a turn, with a model", times["model"], "ms", at_most=20)
    report("our own cost a turn, with a function", times["function"], "ms", at_most=20)
    report("besides: the provider's SDK and the local server", times["request"], "ms")
    report("our own cost, to that of holding the turn for real", times["model"] / times["live"])
    raise SystemExit(any(faults.values()))


if __name__ == "__main__":
    main()
