"""A search of 100,000 passages in 5,000 documents, by members who may read all and a hundredth.

Each passage is four real sentences: two neighbours, and two from anywhere. The product adds and
indexes them, but each sentence is embedded only once, since all of them would take hours.
"""

import io
import json
import random
import resource
import statistics
import time
from collections import defaultdict
from functools import cache, partial
from itertools import cycle
from unittest import mock

import numpy as np
import psycopg

from benchmarks.documents import ARTICLES, search
from benchmarks.harness import p95, product, real_texts, report, timed

DOCUMENTS, EACH, QUESTIONS, TOP = 5000, 20, 200, 10


def sentence_pool(languages):
    from agentstate.documents import vectors

    texts = [p for data in languages.values() for d in data["documents"] for p in d["paragraphs"]]
    found = (s for text in [*texts, *real_texts()] for s in vectors.sentences(text, ""))
    # Those that stay one sentence among others, and of which four make a passage.
    return [
        sentence
        for sentence in dict.fromkeys(found)
        if 100 <= len(sentence.encode()) <= 350
        and sentence[-1] in ".。।"
        and sentence[0].isalpha()
        and "\n" not in sentence
        and vectors.sentences(f"{sentence} {sentence}", "") == [sentence] * 2
    ]


def load(team, pool, few):
    """Returns each passage's sentences, as indexes into the pool."""
    from agentstate.documents import collections
    from agentstate.documents.audiences import Readers

    chance, made = random.Random(1), []
    collection = collections.ensure(team.organisation.pk, "all", by=None)
    for number in range(DOCUMENTS):
        firsts = [chance.randrange(len(pool) - 1) for _ in range(EACH)]
        passages = [[at, at + 1, *chance.sample(range(len(pool)), 2)] for at in firsts]
        text = "\n\n".join(" ".join(pool[at] for at in passage) for passage in passages)
        readers = Readers(frozenset(few if number % 100 == 0 else few[:1]))
        upload = collections.Upload(f"d{number}.md", io.BytesIO(text.encode()), readers=readers)
        collections.add(collection, upload, by=None)
        made += passages
    return np.array(made)


class Exact:
    """Scores every passage by the product's formula, with exact frequencies and vectors."""

    def __init__(self, numbers, passages, pool, vectors):
        from agentstate.documents import keywords

        self.numbers, self.passages, self.vectors = numbers, passages[numbers], vectors
        self.mean_lengths = np.array(
            [np.linalg.norm(vectors[p].sum(axis=0)) for p in self.passages]
        )
        of_sentence, self.holding, lengths = [*map(keywords.terms_in, pool)], defaultdict(list), []
        for row, passage in enumerate(self.passages):
            terms = {term for at in passage for term in of_sentence[at]}
            lengths.append(len(terms) + 2)  # With the collection's mark and the document's name.
            for term in terms:
                self.holding[term].append(row)
        self.penalty = 1 + keywords.LENGTH_PENALTY * (np.array(lengths) / np.mean(lengths) - 1)

    def best(self, question, vector):
        from agentstate.documents import keywords, ranking

        each, total = (self.vectors @ vector)[self.passages], len(self.passages)
        words, weights = np.zeros(total), 0
        for term in keywords.terms_in(question, is_query=True)[: keywords.MAX_TERMS]:
            count = len(self.holding[term])
            weights += (weight := np.log1p((total - count + 0.5) / (count + 0.5)))
            words[self.holding[term]] += weight
        meaning = (each.sum(axis=1) / self.mean_lengths + each.max(axis=1)) / 2
        scores = meaning + words / weights / self.penalty
        best = [row for row in np.argsort(-scores)[:TOP] if scores[row] >= ranking.RELEVANT]
        return {(f"d{n // EACH}.md", n % EACH + 1) for n in self.numbers[best].tolist()}


def main():
    languages = json.loads(ARTICLES.read_text())
    asked = zip(cycle(languages.values()), range(0, 3 * QUESTIONS, 3), strict=False)
    questions = [data["questions"][number]["question"] for data, number in asked]
    with product() as installed:
        from agentstate.documents import embedding, vectors
        from agentstate.memory import embedders
        from tests.support.documents import index
        from tests.support.people import Team

        @cache
        def embed(text):
            return embedders.embed(vectors.model(), [text], timeout=600)[0]

        team, pool = Team(), sentence_pool(languages)
        matrix = np.array([*map(embed, pool)], np.float32)
        everything, hundredth = team.add("user"), team.add("user")
        passages = load(team, pool, [everything.member, hundredth.member])
        began, memory = time.monotonic(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        with mock.patch.object(embedding.Embedder, "embed", lambda _, texts: [*map(embed, texts)]):
            index()
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory
        report(
            f"indexing without the model, from {len(pool):,} sentences",
            len(passages) / (time.monotonic() - began),
            "/s",
        )
        report("growth of the process's peak memory meanwhile", grown / 1024, "MiB")
        with psycopg.connect(installed.privileged_url, autocommit=True) as database:
            database.execute("VACUUM ANALYZE")
            count = database.execute("SELECT count(*) FROM documents_keywordsentry").fetchone()[0]
            assert count == len(passages), count
        numbers = np.arange(len(passages))
        for name, person, readable in [
            ("all", everything, numbers),
            ("a hundredth", hundredth, numbers[numbers // EACH % 100 == 0]),
        ]:
            find, exact = (
                partial(search, person, "all", limit=TOP),
                Exact(readable, passages, pool, matrix),
            )
            found = [{(hit["document"], hit["passage"]) for hit in find(q)} for q in questions]
            times = [timed(partial(find, question)) for question in questions]
            best = [exact.best(question, np.array(embed(question))) for question in questions]
            shares = [len(a & b) / len(b) for a, b in zip(found, best, strict=True) if b]
            report(
                f"{name}: a search, p95 (median {statistics.median(times):.0f})",
                p95(times),
                "ms",
                at_most=150,
            )
            report(
                f"{name}: share of an exact search's first ten",
                statistics.mean(shares),
                at_least=0.95,
            )


if __name__ == "__main__":
    main()
