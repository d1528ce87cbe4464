"""Forking and opening a 10,000-message chat, against a short one."""

import statistics
from functools import partial

from agentstate import Agent, Reply
from benchmarks.harness import product, real_texts, report, timed


def ratio(long, short, repeats=41):
    pairs = [(timed(long), timed(short)) for _ in range(repeats)]
    long_time, short_time = map(statistics.median, zip(*pairs, strict=True))
    return f"({long_time:.0f} ms against {short_time:.0f})", long_time / short_time


def main():
    texts = real_texts()[:50]  # They repeat, so that every chat ends on the same page.

    def recite(turn):
        count = turn.state["count"] = turn.state.get("count", 0) + 1
        return Reply(
            texts[count % 50], final=count >= int(turn.state.setdefault("to", turn.last.content))
        )

    with product():
        from agentstate.runtime.definitions import registry
        from tests.support.people import Team

        registry.agents()["recite"] = Agent("recite", step=recite, max_steps=10_000)
        user = Team().add("user")
        short, long, deep = (user.chat("recite") for _ in range(3))
        short.say("100")
        long.say("10000")
        deep.say("50")
        for depth in range(1, 201):
            last = user.get(f"{deep.path}messages/?cursor={depth * 51 - 2}")["results"][-1]
            deep.at(last, "resume", state={"count": 0, "to": 50})

        opening = {
            "10,000 messages": ratio(long.page, short.page),
            "200 forks deep": ratio(deep.page, short.page),
        }
        for name, (times, value) in opening.items():
            report(f"opening, {name} {times}", value, "x", at_most=1.5)
        messages = long.messages()
        times, value = ratio(partial(long.fork, messages[9999]), partial(long.fork, messages[9]))
        report(f"a fork at 10,000 against 10 {times}", value, "x", at_most=1.2)


if __name__ == "__main__":
    main()
