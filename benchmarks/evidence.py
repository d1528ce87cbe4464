"""How many values of the airline recordings' actions are traced, how many wrongly, and how fast.

The recordings are imported, and each action is traced as a request at its own checkpoint.
"""

import gc
import json
import random
import string
from collections import Counter
from functools import partial

from jsonpointer import set_pointer

from benchmarks.harness import p95_of, product, recordings, report

ACTIONS = ("book_reservation", "cancel_reservation", "send_certificate", "update_reservation_")
SEEDED = 200


def actions_in(team):
    """Each action as a request, with the whole text of its chat."""
    from agentstate.approvals.models import ApprovalRequest
    from agentstate.conversations import history
    from agentstate.conversations.models import Conversation

    with team.scope():
        paths = {
            chat: history.read(chat.branch) for chat in Conversation.objects.order_by("import_key")
        }
    return [
        (
            ApprovalRequest(
                organisation=team.organisation,
                conversation=chat,
                checkpoint_id=checkpoint.pk,
                arguments=call.data,
            ),
            json.dumps([step.payload for step in path]).lower(),
        )
        for chat, path in paths.items()
        for checkpoint in path
        for call in checkpoint.message.calls
        if call.tool.startswith(ACTIONS)
    ]


def changed(value, seeded):
    """An amount that is a little off, or an id with one other character."""
    if not isinstance(value, str):
        return max(1, value + seeded.choice([-1, 1]) * seeded.choice([1, 2, 9, 10, 100, 1000]))
    place = seeded.choice(
        [n for n, letter in enumerate(value) if letter.isdigit() or letter.isupper()]
    )
    others = string.digits if value[place].isdigit() else string.ascii_uppercase
    return value[:place] + seeded.choice(others) + value[place + 1 :]


def seeded_changes(actions, sources):
    """How many of the changes to a value that the chat lacks are shown as from nowhere."""
    places = [
        (request, text, pointer, value)
        for request, text in actions
        for pointer, value in sources.values_in(request.arguments)
        if pointer.endswith(("_id", "flight_number", "amount"))
    ]
    seeded, outcomes = random.Random(1), []
    while len(outcomes) < SEEDED:
        request, text, pointer, value = seeded.choice(places)
        if str(other := changed(value, seeded)).lower() in text:
            continue
        set_pointer(request.arguments, pointer, other)
        (source,) = [found for found in sources.trace(request).sources if found.argument == pointer]
        set_pointer(request.arguments, pointer, value)
        outcomes.append(source.origin == "nowhere" and source.stands_out)
    return sum(outcomes)


def long_chat():
    """Whole recordings, one after another, and then their largest booking as message 1,000."""
    messages = []
    for recording in recordings():
        if len(messages) + len(recording["messages"]) < 1000:
            messages += recording["messages"][1:]
    asking = (m for r in recordings() for m in r["messages"] if m.get("tool_calls"))
    bookings = [m for m in asking if m["tool_calls"][0]["function"]["name"] == "book_reservation"]
    filler = [{"role": "user", "content": "Are you there?"}] * (999 - len(messages))
    return [*messages, *filler, max(bookings, key=lambda message: len(str(message["tool_calls"])))]


def main():
    with product():
        from agentstate.approvals.evidence import sources
        from tests.support.people import Team, take_in

        take_in((team := Team()).add("user"), recordings())
        actions, origins, untraced = actions_in(team), Counter(), Counter()
        for request, _ in actions:
            values = dict(sources.values_in(request.arguments))
            for source in sources.trace(request).sources:
                if len(str(values[source.argument])) >= 3:
                    origins[source.origin] += 1
                    untraced[source.argument.rpartition("/")[2]] += source.origin == "nowhere"
        print(f"{origins.total()} values: {dict(origins)}. Not found: {dict(+untraced)}")
        report("values traced", 100 - 100 * origins["nowhere"] / origins.total(), "%", at_least=96)
        report(
            f"of {SEEDED} changes, shown as from nowhere",
            seeded_changes(actions, sources),
            at_least=SEEDED,
        )

        take_in((team := Team()).add("user"), [{"messages": long_chat()}])
        request = actions_in(team)[-1][0]
        gc.freeze()  # As a worker does, or each full collection walks all that was imported.
        count = len([*sources.values_in(request.arguments)])
        report(
            f"{count} values at message 1,000, p95",
            p95_of(partial(sources.trace, request)),
            "ms",
            at_most=50,
        )


if __name__ == "__main__":
    main()
