"""Recall on LoCoMo-shaped conversations, imported as chats and asked through the REST API.

It also fits the reranker's weights, and prints them.
"""

import argparse
import json
import statistics
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.harness import LONG_CONVERSATIONS, product, report, spread, timed

BUDGETS = [250, 500, 1000]  # Tokens, as `?tokens=` counts them.


class Asked(NamedTuple):
    """One question, with the reranker's candidates."""

    conversation: int
    candidates: list  # Each one's share of the evidence, and its tokens.
    signals: dict
    as_shipped: float
    milliseconds: float


def as_chats(conversation):
    """One chat for each session. Whoever speaks first is the user."""
    user = conversation["sessions"][0]["turns"][0]["speaker"]
    for number, session in enumerate(conversation["sessions"]):
        at = datetime.strptime(session["date"], "%I:%M %p on %d %B, %Y").replace(tzinfo=UTC)
        messages = [
            {"role": "user" if turn["speaker"] == user else "assistant"}
            | {"name": turn["speaker"], "content": turn["text"]}
            for turn in session["turns"]
        ]
        yield {"title": str(number), "created_at": at.isoformat(), "messages": messages}


def stored_for(user, conversation):
    """Gives each turn's id, by its checkpoint."""
    from tests.support.people import take_in

    assert not take_in(user, list(as_chats(conversation)))["broken"]
    return {
        message["checkpoint"]: turn["id"]
        for chat in user.all("conversations/")
        for message, turn in zip(
            user.all(f"conversations/{chat['id']}/messages/"),
            conversation["sessions"][int(chat["title"])]["turns"],
            strict=True,
        )
    }


def ask(user, turns, number, question):
    from agentstate.memory import recall, reranking

    evidence, seen, answers = question["evidence"], [], []

    def hits(**how):
        found = user.recall(question["question"], **how)["results"]
        return [
            (
                (turns[hit["source"]["checkpoint"]] in evidence) / len(evidence),
                recall.Recalled(hit["text"], "", None).tokens,
            )
            for hit in found
        ]

    def noted(*given, signals=reranking.signals):
        seen.append(signals(*given))
        return seen[-1]

    first = hits(limit=reranking.CANDIDATES, rerank=False)
    with patch.object(reranking, "signals", noted):
        took = timed(lambda: answers.append(hits(limit=10)))
    signals = seen[0] if seen else {}  # With ten candidates or fewer there is nothing to choose.
    return Asked(number, first, signals, at_ten(answers[0]), took)


def at_ten(hits):
    return sum(share for share, _ in hits[:10])


def within(budget, hits):
    total = 0
    for share, tokens in hits:
        if tokens <= budget:
            total, budget = total + share, budget - tokens
    return total


def fit(questions, names, steps=150):
    """Gradient descent, by Adam, on the logarithm of how many others outrank each evidence."""
    full = max(len(question.candidates) for question in questions)
    questions = [question for question in questions if len(question.candidates) == full]
    signals = np.array(
        [[question.signals[name] for name in names] for question in questions]
    ).swapaxes(1, 2)
    shares = np.array([[share for share, _ in question.candidates] for question in questions])
    signals = signals / (scale := signals.std(axis=(0, 1)) + 1e-9)
    asked, right = np.nonzero(shares)
    margins = signals[asked] - signals[asked, right][:, None]
    weights, mean, square = np.zeros((3, len(names)))
    for step in range(1, steps + 1):
        outranks = (shares[asked] == 0) / (1 + np.exp(-margins @ weights))
        urgency = shares[asked, right] / (8 + outranks.sum(axis=1))
        pull = outranks * (1 - outranks) * urgency[:, None]
        slope = np.einsum("en,ens->s", pull, margins) / len(questions) + 1e-3 * weights
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        weights -= 0.05 * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
    return dict(zip(names, weights / scale, strict=True))


def reranked(question, weights):
    if not question.signals:
        return question.candidates
    total = sum(weight * question.signals[name] for name, weight in weights.items())
    return [question.candidates[n] for n in np.argsort(-total)]


def show(name, questions, hits, **target):
    shares = np.array([*map(at_ten, hits)])
    of = np.array([question.conversation for question in questions])
    each = spread([shares[of == number].mean() for number in {*of}])
    report(f"{name}: recall@10, by conversation {each}", shares.mean(), **target)
    for budget in BUDGETS:
        share = statistics.mean(within(budget, hit) for hit in hits)
        report(f"    evidence within {budget:,} tokens", share)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", default=LONG_CONVERSATIONS)
    conversations, questions = json.loads(parser.parse_args().file.read_text()), []
    with product():
        from django.conf import settings

        from agentstate.memory import loading, reranking, vectors
        from tests.support.people import Team

        loading.ask(settings.AGENTSTATE_RERANKER, reranking.load, bool, timeout=600)
        for number, conversation in enumerate(conversations):
            turns = stored_for(user := Team().add("user"), conversation)
            vectors.fill()
            assert not vectors.problem(), vectors.problem()
            questions += [
                ask(user, turns, number, question) for question in conversation["questions"]
            ]
    names = [*next(question.signals for question in questions if question.signals)]
    without = [
        fit([question for question in questions if question.conversation != number], names)
        for number in range(len(conversations))
    ]
    print(f"{len(questions)} questions")
    show("before a reply", questions, [question.candidates for question in questions])
    held_out = [reranked(question, without[question.conversation]) for question in questions]
    show("reranked, cross-validated", questions, held_out, at_least=0.86)
    shipped = statistics.mean(question.as_shipped for question in questions)
    report("through the API, with the weights that were fitted on all", shipped)
    report(
        "    a search, median",
        statistics.median(question.milliseconds for question in questions),
        "ms",
    )
    for name, weight in fit(questions, names).items():
        print(f'    "{name}": {weight:.3f},')


if __name__ == "__main__":
    main()
