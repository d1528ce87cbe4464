"""Whether a question finds a fact that was told in the same language, by embedding model.

And whether the reranker helps with chats that are unlike those that it was fitted on.
"""

import json
import statistics
from pathlib import Path

from benchmarks.harness import product, recordings, report

FACTS = json.loads(Path(__file__).with_name("facts_in_four_languages.json").read_text())


def places(user, pairs, **how):
    from agentstate.memory import vectors

    vectors.fill()
    assert not vectors.problem(), vectors.problem()
    for fact, question in pairs:
        found = [hit["text"] for hit in user.recall(question, limit=3, **how)["results"]]
        yield found.index(fact) if fact in found else 3


def show(name, found):
    first = statistics.mean(place == 0 for place in found)
    report(f"{name}: first {first:.2f}; among three", statistics.mean(n < 3 for n in found))


def among_other_chats(user):
    """Each English fact is said in the middle of a recorded airline conversation."""
    from django.conf import settings

    from agentstate.memory import loading, reranking
    from tests.support.people import take_in

    chats = []
    for (fact, _), recorded in zip(FACTS["en"], recordings(), strict=False):
        spoken = [message for message in recorded["messages"][1:] if message["role"] != "tool"]
        said = [
            {"role": message["role"], "content": message["content"]}
            for message in spoken
            if message["content"]
        ]
        chats.append({"messages": [*said[:2], {"role": "user", "content": fact}, *said[3:]]})
    assert not take_in(user, chats)["broken"]
    loading.ask(settings.AGENTSTATE_RERANKER, reranking.load, bool, timeout=600)
    for name, rerank in [("before a reply", False), ("reranked", True)]:
        show(f"among airline chats, {name}", [*places(user, FACTS["en"], rerank=rerank)])


def main():
    with product():
        from django.conf import settings
        from django.test import override_settings

        from tests.support.people import Team

        among_other_chats(Team().add("user"))
        choices = {
            "by default": {},
            "the English model alone": {"AGENTSTATE_MULTILINGUAL_EMBEDDINGS": ""},
            "the multilingual model alone": {
                "AGENTSTATE_EMBEDDINGS": settings.AGENTSTATE_MULTILINGUAL_EMBEDDINGS
            },
        }
        for name, chosen in choices.items():
            with override_settings(**chosen):
                for language in ("en", "es", "zh", "hi"):
                    user = Team().add("user")
                    for fact, _ in FACTS[language]:
                        user.post("memories/", text=fact)
                    show(f"{name}, {language}", [*places(user, FACTS[language])])


if __name__ == "__main__":
    main()
