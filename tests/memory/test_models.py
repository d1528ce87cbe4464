"""The multilingual model and the reranker, for real."""

import json

import pytest
from django.conf import settings as configured

from agentstate.memory import embedders, languages, loading, reranking, vectors
from agentstate.memory.models import Snippet
from tests.support.cluster import AIRLINE, missing
from tests.support.people import take_in

TOLD = {
    "¿Qué coche tengo?": "Conduzco un Toyota azul desde el año pasado.",
    "我的狗叫什么名字？": "我们领养了一只叫托比的小狗。",  # noqa: RUF001
    "मैं किस शहर में रहता हूँ?": "मेरा घर दिल्ली में है।",
    "Which food makes me ill?": "I am allergic to peanuts.",
}


def best(user, query, **more):
    return user.recall(query, **more)["results"][0]["text"]


def models_of(team, user):
    with team.scope():
        return {*Snippet.objects.filter(owner=user.member).values_list("model", flat=True)}


@pytest.fixture(autouse=True)
def no_failures(monkeypatch):
    monkeypatch.setattr(loading, "_failures", {})
    yield
    vectors.report("")


def test_no_recorded_english_message_is_taken_for_another_language():
    if not AIRLINE.exists():
        missing("The recorded conversations are not here.")
    said = [m for chat in json.loads(AIRLINE.read_text()) for m in chat["messages"][1:]]
    texts = [
        message["content"] for message in said if message["role"] != "tool" and message["content"]
    ]
    texts += ["Book the Café de la Paix for José", "Los Angeles to Las Vegas", "x = y + π", "Ok"]
    foreign = [text for text in texts if languages.is_foreign(text)]
    assert ["s'il vous plaît" in text for text in foreign] == [True, True]  # These two hold French.
    assert [*map(languages.is_foreign, TOLD.values())] == [True, True, True, False]


@pytest.mark.slow
def test_a_question_finds_a_fact_in_its_language_and_others_keep_the_english_model(team, user):
    other = team.add("user")
    for person in (user, other):
        person.post("memories/", text="I am allergic to peanuts.")
    vectors.fill()
    for fact in TOLD.values():
        user.post("memories/", text=fact)
    vectors.fill()
    assert {question: best(user, question) for question in TOLD} == TOLD
    assert models_of(team, user) == {configured.AGENTSTATE_MULTILINGUAL_EMBEDDINGS}
    assert models_of(team, other) == {configured.AGENTSTATE_EMBEDDINGS}


def test_while_the_multilingual_model_is_away_english_is_still_found(user, settings, provider):
    settings(AGENTSTATE_MULTILINGUAL_EMBEDDINGS="openai:letters")
    provider.embeddings_fail = True
    try:
        user.post("memories/", text="I am allergic to peanuts.")
        vectors.fill()
        for fact in ("Conduzco un Toyota azul desde el año pasado.", "My sister plays the violin."):
            user.post("memories/", text=fact)
            vectors.fill()
        assert best(user, "Which food makes me ill?") == "I am allergic to peanuts."
        assert best(user, "Who is musical?") == "My sister plays the violin."
    finally:
        provider.embeddings_fail = False
    loading._failures.clear()
    vectors.fill()
    assert "peanuts" in best(user, "stunaep ot cigrella")  # The stand-in counts letters.


@pytest.fixture
def talkative(user):
    said = [f"Did you move to Lisbon {how}?" for how in ("alone", "for work", "by car", "too")]
    said += ["My sister may move to Lisbon.", "We packed up and came to Lisbon last year."]
    take_in(user, [{"messages": [{"role": "user", "content": text}]} for text in said])
    vectors.fill()
    return user


def test_the_reranker_prefers_an_answer_to_a_question_with_the_same_words(talkative):
    loading.ask(configured.AGENTSTATE_RERANKER, reranking.load, bool, timeout=300)
    query = "When did I move to Lisbon?"
    assert best(talkative, query, limit=1, rerank=False).endswith("?")
    assert "last year" in best(talkative, query, limit=1)
    talkative.post("memories/", text="The user moved to Lisbon.")
    vectors.fill()
    plain, better = (talkative.recall(query, limit=3, rerank=on) for on in (False, True))
    assert (plain["reranked"], better["reranked"]) == (False, True)
    for column in ("kind", "score"):  # A memory keeps its place.
        assert [result[column] for result in plain["results"]] == [
            o[column] for o in better["results"]
        ]


def test_a_reranker_that_cannot_be_loaded_costs_only_the_order(talkative, settings, tmp_path):
    settings(AGENTSTATE_RERANKER=str(tmp_path))
    answer = talkative.recall("When did I move to Lisbon?", limit=2)
    assert (len(answer["results"]), answer["reranked"], answer["semantic"]) == (2, False, True)


@pytest.mark.slow
def test_our_bert_agrees_with_onnx_runtime_on_the_same_weights():
    texts = [
        "I am allergic to peanuts.",
        "Short",
        "A much longer sentence, so that lengths differ.",
    ]
    ours = embedders.embed("bert:sentence-transformers/all-MiniLM-L6-v2", texts, timeout=300)
    theirs = embedders.embed(configured.AGENTSTATE_EMBEDDINGS, texts, timeout=300)
    for vector, other in zip(ours, theirs, strict=True):
        assert sum(a * b for a, b in zip(vector, other, strict=True)) > 0.97
