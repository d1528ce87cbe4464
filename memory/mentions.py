"""Which of a member's turns or memories mention a fact: by meaning, and by words that are rare.

It errs towards a mention, since a turn that is wrongly taken out of recall can be put back. The
constants were chosen on the tuning facts of `bin/benchmark forgetting`.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import regex
from django.conf import settings
from django.db.models import QuerySet
from numpy.typing import NDArray

from agentstate.accounts.models import Member
from agentstate.memory import embedders, snippets, vectors, word_frequencies
from agentstate.memory.models import Shelf, Snippet
from agentstate.memory.scanning import Scan

# Scores, on which an unrelated text has 0 and the fact itself about 1.
MENTION = 0.21
CLOSE = 0.1
# Frequencies, on the Zipf scale.
COMMON = 4.6
SAYS_NOTHING = 5.3

COMMON_WORDS_WEIGHT = 0.2
SCORE_PER_ZIPF = 0.2
MAX_EMBEDDED = 500  # Sentences that are embedded on the spot, the newest first.
TIMEOUT = 20

# How near a fact is to any small talk depends on the fact and on the model. That is its zero.
_SMALL_TALK = [
    *["What time does it open?", "Please make this shorter.", "The train was late again."],
    *["I bought some bread and a newspaper.", "My back hurts after gardening."],
    *["How do I renew my licence?", "I have an appointment tomorrow.", "I am tired today."],
    *["My neighbour is very loud.", "Can I pay in instalments?", "We are visiting my cousin."],
    *["What should I cook tonight?", "My laptop keeps crashing.", "I need a new coat."],
    *["The children are at a party.", "I had a long week at work.", "Where can I park?"],
    *["Is this medicine expensive?", "I do not like this song.", "I lost my umbrella."],
]
_SENTENCE = regex.compile(r".+?(?:[.!?]\s|[。\uff01\uff1f\n]|$)", regex.DOTALL)
_SHORT = 120  # Characters. In a longer text, the rest would drown a passing mention.

Scores = dict[int, float]  # By snippet.


class Fact:
    """A fact to look for.

    With `corrected_to`, only the part that is no longer true is looked for.
    """

    def __init__(self, text: str, corrected_to: str | None = None) -> None:
        self.text, self.corrected_to = text, corrected_to
        frequencies = word_frequencies.of_words(text)
        common = max(COMMON, min(frequencies.values(), default=0) + 0.3)
        self._common = " ".join(word for word, value in frequencies.items() if value >= common)
        still_true = snippets.codes_in(corrected_to or "")
        self._rarities = {
            codes: SAYS_NOTHING - frequency
            for word, frequency in frequencies.items()
            if not (codes := snippets.codes_in(word, is_query=True)) <= still_true
            and frequency < SAYS_NOTHING
        }

    def shares_a_word_with(self, codes: set[int] | frozenset[int]) -> bool:
        return any(word <= codes for word in self._rarities)

    def score(self, codes: set[int], meaning: float | None) -> float:
        """Score a text by its word codes, and by its similarity in meaning if a model gave one."""
        shared = sorted(rarity for word, rarity in self._rarities.items() if word <= codes)
        # One word in ten must match, or nearly every turn would mention a long note.
        needed = math.ceil(len(self._rarities) / 10)
        if not shared or len(shared) < needed:
            return meaning or 0
        # A word counts for less if the fact has a rarer one: "breakfast", beside "sertraline".
        weight = shared[-needed] / max(0.3, *self._rarities.values())
        return (CLOSE if meaning is None else meaning) + SCORE_PER_ZIPF * shared[-needed] * weight

    def directions(self, model: str) -> "_Directions":
        """The vectors against which texts are compared.

        Common words are partly subtracted from the fact's vector. Otherwise "in March" would match
        everything else that happens in March.
        """
        texts = [self.text, self._common or self.text, self.corrected_to or self.text]
        fact, common, corrected = np.array(embedders.embed(model, texts, timeout=TIMEOUT))
        towards = fact - COMMON_WORDS_WEIGHT * common if self._common else fact
        towards = towards / max(np.linalg.norm(towards), 1e-9)
        zero = min(float(_small_talk(model) @ towards), 0.99)
        return _Directions(towards, zero, fact - corrected if self.corrected_to else None)


@functools.cache
def _small_talk(model: str) -> NDArray:
    mean: NDArray = np.mean(embedders.embed(model, _SMALL_TALK, timeout=TIMEOUT), axis=0)
    return mean


@dataclass(frozen=True)
class _Directions:
    towards: NDArray
    zero: float
    from_correction: NDArray | None

    def closeness(self, similarity: float, lead: float) -> float:
        """Scale a similarity. `lead` is how much nearer the text is to the fact than to its
        correction.
        """
        closeness = (similarity - self.zero) / (1 - self.zero)
        return closeness if lead > 0.05 else min(closeness, 0 if lead < -0.05 else CLOSE)

    def of_stored(self, scan: Scan, model: str) -> Scores:
        def similarities(vector: NDArray) -> Scores:
            ids, values = scan.similarities(model, vector.tolist())[0]
            return dict(zip(ids.tolist(), values.tolist(), strict=True))

        # Halved, because a scan's vector may be no longer than 1.
        half_leads = {} if self.from_correction is None else similarities(self.from_correction / 2)
        return {
            pk: self.closeness(similarity, 2 * half_leads.get(pk, 1))
            for pk, similarity in similarities(self.towards).items()
        }

    def of_vector(self, vector: Sequence[float]) -> float:
        lead = 1 if self.from_correction is None else self.from_correction @ vector
        return self.closeness(float(self.towards @ vector), float(lead))


def scores(member: Member, shelf: Shelf, facts: Iterable[Fact], among: QuerySet[Snippet]) -> Scores:
    """Scores for the member's snippets that are at least a near match for one of the facts."""
    theirs = among.filter(organisation=member.organisation_id, owner=member, shelf=shelf)
    codes = dict(snippets.with_codes(theirs))
    best: Scores = defaultdict(float)
    for fact in facts if codes else ():
        meanings = _meanings(fact, Scan(member, [shelf]), theirs, codes)
        for pk, words in codes.items():
            best[pk] = max(best[pk], fact.score(words, meanings.get(pk)))
    return {pk: score for pk, score in best.items() if score >= CLOSE}


def _meanings(
    fact: Fact, scan: Scan, theirs: QuerySet[Snippet], codes: dict[int, set[int]]
) -> Scores:
    """Each snippet's similarity to the fact. Snippets that no model can embed now are left out."""
    if not settings.AGENTSTATE_EMBEDDINGS:
        return {}
    meanings: Scores = {}
    for model in theirs.exclude(vector=None).values_list("model", flat=True).distinct():
        with _reporting_an_outage():
            meanings |= fact.directions(model).of_stored(scan, model)
    doubtful = [pk for pk in codes if pk not in meanings or fact.shares_a_word_with(codes[pk])]
    newest = theirs.filter(pk__in=sorted(doubtful)[-MAX_EMBEDDED:]).defer("vector", "terms")
    pieces = [
        (pk, sentence)
        for pk, text in sorted(snippets.texts([*newest]).items(), reverse=True)
        if pk not in meanings or len(text) > _SHORT
        for sentence in (_SENTENCE.findall(text) if len(text) > _SHORT else [text])
        if pk not in meanings or fact.shares_a_word_with(snippets.codes_in(sentence))
    ][:MAX_EMBEDDED]
    if pieces:
        texts = [sentence for _, sentence in pieces]
        with _reporting_an_outage():
            directions = fact.directions(model := embedders.model_for([fact.text, *texts]))
            embedded = embedders.embed(model, texts, timeout=TIMEOUT)
            for (pk, _), vector in zip(pieces, embedded, strict=True):
                meanings[pk] = max(meanings.get(pk, -1), directions.of_vector(vector))
    return meanings


@contextmanager
def _reporting_an_outage() -> Iterator[None]:
    """Report an unavailable model, so that the memory page says that only words were compared."""
    try:
        yield
    except embedders.Unavailable as error:
        vectors.report(str(error))
