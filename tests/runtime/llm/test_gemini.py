"""Google's protocol, which shares nothing with OpenAI's or Anthropic's."""

import pytest

from tests.support.files import pdf, picture, show
from tests.support.gemini import Candidate, Error, Gemini


def looks(order, **beside):
    return {"functionCall": {"name": "look", "args": {"order": order}}, **beside}


def test_thought_signatures_go_back_in_their_parts_and_each_request_extends_the_last(using):
    calls = Candidate([looks("A", thoughtSignature="Zmlyc3Q="), looks("B")])
    answer = Candidate([{"text": "Both seen.", "thoughtSignature": "bGFzdA=="}])
    with Gemini(calls, answer) as server:
        (chat := using(server.model())).say("Go")
        chat.say("More")
    _, second, third = (request["contents"] for request in server.requests)
    signatures = [
        [part.get("thoughtSignature") for part in content["parts"]]
        for content in third
        if content["role"] == "model"
    ]
    assert (signatures, third[: len(second)]) == ([["Zmlyc3Q=", None], ["bGFzdA=="]], second)
    assert [text[:5] for _, text in chat.results()] == ["Saw A", "Saw B"]


def test_images_and_pdfs_go_inline(using):
    with Gemini() as server:
        show(using(server.model()), a_png=picture(), b_pdf=pdf("Total: 59"))
    _, image, document = server.requests[0]["contents"][0]["parts"]
    assert "image/png" in image["inlineData"].values()
    assert "application/pdf" in document["inlineData"].values()


def test_cached_and_thinking_tokens_are_kept_and_priced(using):
    used = {"promptTokenCount": 1000, "cachedContentTokenCount": 800, "thoughtsTokenCount": 95}
    with Gemini(Candidate([{"text": "Hi"}], usage=used)) as server:
        run = using(server.model()).say("Hello")
    counts = [run[f"{kind}_tokens"] for kind in ("input", "cached", "output", "reasoning")]
    assert (counts, run["cost"] > 0) == ([1000, 800, 100, 95], True)


@pytest.mark.parametrize(
    ("answer", "status", "sentence"),
    [
        (Candidate(finish="SAFETY"), "failed", "refused to answer"),
        (Candidate(blocked="PROHIBITED_CONTENT"), "failed", "refused to answer"),
        (Candidate(finish="MAX_TOKENS"), "failed", "ran out of output tokens"),
        (Candidate(finish="MALFORMED_FUNCTION_CALL"), "waiting", "cut off"),
        (Candidate([{"text": "Half an"}], finish=None), "waiting", "cut off"),
        (Error(503, "UNAVAILABLE", "The model is overloaded."), "waiting", "error 503"),
        (Error(429, "RESOURCE_EXHAUSTED", "Try again later."), "waiting", "limiting requests"),
        (
            Error(400, "INVALID_ARGUMENT", "API key not valid.", [{"reason": "API_KEY_INVALID"}]),
            "failed",
            "refused the API key",
        ),
    ],
)
def test_trouble_gets_a_sentence_and_leaves_no_half_message(using, answer, status, sentence):
    with Gemini(answer) as server:
        run = (chat := using(server.model())).say("Go")
    assert sentence in run["detail"]
    assert (run["status"], chat.contents(), len(server.requests)) == (status, ["Go"], 1)


def test_a_full_context_is_summarised(using):
    said = "The input token count (9120) exceeds the maximum number of tokens allowed (8192)."
    first, summary, two = (Candidate([{"text": text}]) for text in ("One", "They counted.", "Two"))
    with Gemini(first, Error(400, "INVALID_ARGUMENT", said), summary, two) as server:
        (chat := using(server.model())).say("words " * 200)
        chat.say("Again")
    assert (chat.contents()[-1], "They counted." in str(server.requests[-1])) == ("Two", True)
