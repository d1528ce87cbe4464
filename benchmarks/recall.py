"""Recall@10 on LoCoMo-shaped conversations, imported as chats and asked through the REST API."""

import argparse
import json
import statistics
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.harness import LONG_CONVERSATIONS, product, report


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


def recalls(user, turns, questions):
    for asked in questions:
        hits = user.recall(asked["question"], limit=10)["results"]
        found = {turns[hit["source"]["checkpoint"]] for hit in hits}
        yield len(found & set(asked["evidence"])) / len(asked["evidence"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?", default=LONG_CONVERSATIONS)
    conversations = json.loads(parser.parse_args().file.read_text())
    with product():
        from agentstate.memory import vectors
        from tests.support.people import Team

        everything = []
        for conversation in conversations:
            turns = stored_for(user := Team().add("user"), conversation)
            vectors.fill()
            assert not vectors.problem(), vectors.problem()
            everything += (shares := list(recalls(user, turns, conversation["questions"])))
            print(f"{conversation['id']}: {statistics.mean(shares):.3f}")
    report(
        f"recall@10 over {len(everything)} questions", statistics.mean(everything), at_least=0.76
    )


if __name__ == "__main__":
    main()
