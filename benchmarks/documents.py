"""How often one of the first three passages holds the answer, on XQuAD's articles.

Each article is one file with a name that says nothing of it. The default model is used.
"""

import json
import statistics
import time
from urllib.parse import urlencode

from benchmarks.harness import LONG_CONVERSATIONS, product, report

ARTICLES = LONG_CONVERSATIONS.with_name("documents.json")


def search(person, collection, query, limit):
    wanted = urlencode({"collection": collection, "q": query, "limit": limit})
    return person.get(f"documents/search/?{wanted}")["results"]


def holds_the_answer(hit, question, paragraph):
    """The passage has the answer's words, in the paragraph that the question was asked of."""
    text, answer = " ".join(hit["text"].split()), " ".join(question["answer"].split())
    paragraph = " ".join(paragraph.split())
    is_from_it = any(paragraph[at : at + 30] in text for at in range(0, len(paragraph) - 29, 10))
    return hit["document"] == f"{question['document']}.md" and is_from_it and answer in text


def main():
    languages = json.loads(ARTICLES.read_text())
    with product():
        from tests.support.documents import add, index
        from tests.support.people import Team

        admin = Team().add("admin")
        for language, data in languages.items():
            began = time.monotonic()
            for number, article in enumerate(data["documents"]):
                add(admin, f"{number}.md", "\n\n".join(article["paragraphs"]), collection=language)
            index()
            count = admin.get(f"collections/{language}/progress/")["embedded"]
            report(
                f"{language}: {count} passages indexed", count / (time.monotonic() - began), "/s"
            )
            for asked_in, target in {"en": 0.9, language: 0.97}.items():
                found, longest = [], 0
                for asked, question in zip(
                    languages[asked_in]["questions"], data["questions"], strict=True
                ):
                    hits = search(admin, language, asked["question"], 3)
                    paragraph = data["documents"][question["document"]]["paragraphs"][
                        question["paragraph"]
                    ]
                    found.append(any(holds_the_answer(hit, question, paragraph) for hit in hits))
                    longest = max([longest, *(len(hit["text"]) for hit in hits)])
                assert longest <= 1500
                report(f"{language}, asked in {asked_in}", statistics.mean(found), at_least=target)


if __name__ == "__main__":
    main()
