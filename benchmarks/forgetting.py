"""How often forgetting leaves a mention in recall, and how often it takes out another turn.

A member has said every turn of one language, each in a chat of its own. Each fact is then
remembered and forgotten, and that is rolled back before the next.
"""

import json
from collections import Counter
from pathlib import Path

from benchmarks.harness import product, recordings

FACTS = json.loads(Path(__file__).with_name("forgotten_facts.json").read_text())


def outcomes(user, cases, others=()):
    """Counts of (label, what became of the turn)."""
    from django.db import transaction

    from agentstate.memory import forgetting, memories, vectors, withdrawals
    from tests.support.people import take_in

    turns = {turn for case in cases for turn in case["goes"] + case["stays"]} | {*others}
    take_in(user, [{"messages": [{"role": "user", "content": turn}]} for turn in sorted(turns)])
    vectors.fill()
    assert not vectors.problem(), vectors.problem()
    counts = Counter()
    for case in cases:
        with user.team.scope():
            forgetting.forget(memories.remember(case["forget"], by=user.member), by=user.member)
            listed = withdrawals.with_turns([*withdrawals.listed_for(user.member)])
            became = {
                turn.message.content: "close" if row.in_recall else "out" for row, turn in listed
            }
            transaction.set_rollback(True)
        for turn in turns:
            label = next((name for name in ("goes", "stays") if turn in case[name]), "other")
            counts[label, became.get(turn, "unlisted")] += 1
    return counts


def show(name, counts):
    def share(labels, ends):
        among = {key: count for key, count in counts.items() if key[0] in labels}
        found = sum(count for (_, end), count in among.items() if end in ends)
        return f"{found / sum(among.values()):.1%} ({found} of {sum(among.values())})"

    print(
        f"{name}: mentions left in recall {share(['goes'], ['close', 'unlisted'])},",
        f"and not listed as close either {share(['goes'], ['unlisted'])};",
        f"other turns taken out {share(['stays', 'other'], ['out'])};",
        f"look-alikes taken out {share(['stays'], ['out'])}",
    )


def main():
    with product():
        from tests.support.people import Team

        for part in ("tuning", "held out"):
            total = Counter()
            for language, cases in FACTS[part].items():
                show(f"{part}, {language}", counts := outcomes(Team().add("user"), cases))
                total += counts
            show(part, total)
        said = (message for recorded in recordings() for message in recorded["messages"])
        airline = [message["content"] for message in said if message["role"] == "user"]
        show("among airline chats", outcomes(Team().add("user"), FACTS["held out"]["en"], airline))


if __name__ == "__main__":
    main()
