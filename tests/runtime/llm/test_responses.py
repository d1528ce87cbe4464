"""OpenAI's Responses API, which is what `openai:` names."""

import pytest

from tests.support.files import pdf, picture, show
from tests.support.responses import Response, Responses, function_call, message, reasoning


def incomplete(reason):
    return Response([reasoning("rs_1")], "incomplete", {"incomplete_details": {"reason": reason}})


def failed(code):
    return Response([], "failed", {"error": {"code": code, "message": "Scripted failure."}})


def test_reasoning_goes_back_encrypted_and_each_request_extends_the_last(using):
    with Responses(Response([reasoning("rs_1"), function_call("look", order="A")])) as server:
        (chat := using(server.model())).say("Go")
        assert chat.say("More")["status"] == "completed"
    first, second, third = server.requests
    assert (first["store"], first["include"]) == (False, ["reasoning.encrypted_content"])
    kinds = [item.get("type") for item in second["input"][-3:]]
    assert kinds == ["reasoning", "function_call", "function_call_output"]
    assert third["input"][: len(second["input"])] == second["input"]


def test_images_and_pdfs_go_as_inputs(using):
    with Responses() as server:
        show(using(server.model()), a_png=picture(), b_pdf=pdf("Total: 59"))
    kinds = [part["type"] for part in server.requests[0]["input"][-1]["content"]]
    assert kinds == ["input_text", "input_image", "input_file"]


def test_cached_and_reasoning_tokens_are_kept_and_priced(using):
    used = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 800}}
    used |= {"output_tokens": 100, "output_tokens_details": {"reasoning_tokens": 95}}
    with Responses(Response([message("Hi")], more={"usage": used})) as server:
        run = using(server.model()).say("Hello")
    counts = [run[f"{kind}_tokens"] for kind in ("input", "cached", "output", "reasoning")]
    assert (counts, run["cost"] > 0) == ([1000, 800, 100, 95], True)


@pytest.mark.parametrize(
    ("answer", "status", "sentence"),
    [
        (incomplete("content_filter"), "failed", "refused to answer"),
        (incomplete("max_output_tokens"), "failed", "ran out of output tokens"),
        (Response([message("Half an")], None), "waiting", "cut off"),
        (failed("server_error"), "waiting", "model's"),
        (failed("insufficient_quota"), "failed", "quota"),
    ],
)
def test_trouble_gets_a_sentence_and_leaves_no_half_message(using, answer, status, sentence):
    with Responses(answer) as server:
        run = (chat := using(server.model())).say("Go")
    assert sentence in run["detail"]
    assert (run["status"], chat.contents(), len(server.requests)) == (status, ["Go"], 1)


def test_a_full_context_is_summarised(using):
    first, summary, two = (Response([message(text)]) for text in ("One", "They counted.", "Two"))
    with Responses(first, failed("context_length_exceeded"), summary, two) as server:
        (chat := using(server.model())).say("words " * 200)
        chat.say("Again")
    assert (chat.contents()[-1], "They counted." in str(server.requests[-1])) == ("Two", True)
