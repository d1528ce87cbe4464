"""Responses that wait, are cut off or deleted, and their shape by the Open Responses schema."""

import json

import openai
import openresponses_types as schema
import pytest

from tests.support.every_kind import ASK, CLOSE, PAY, REFUND
from tests.support.provider import Fails, Says


def ask(ai, content, model="function", **more):
    text = content if isinstance(content, str) else json.dumps(content)
    return ai.responses.create(model=model, input=text, **more)


@pytest.mark.parametrize(
    "script",
    [Says("Hello there", tokens=(3, 2)), Says("Half a", ending="length"), Fails(401)],
    ids=["completed", "incomplete", "failed"],
)
def test_responses_and_events_follow_the_published_schema(ai, provider, script, request):
    provider.script.append(script)
    with ai.responses.with_streaming_response.create(model="model", input="Hi", stream=True) as raw:
        lines = [
            line.removeprefix("data: ") for line in raw.iter_lines() if line.startswith("data")
        ]
    for line in lines:
        kind = json.loads(line)["type"].title().replace(".", "").replace("_", "")
        getattr(schema, f"{kind}StreamingEvent").model_validate_json(line, strict=True)
    last = json.loads(lines[-1])
    assert last["type"] == f"response.{request.node.callspec.id}"
    whole = ai.responses.with_raw_response.retrieve(last["response"]["id"]).text
    assert schema.ResponseResource.model_validate_json(whole, strict=True).status in last["type"]


def test_a_reply_that_was_cut_off_is_incomplete(ai, provider):
    provider.script.append(Says("Half a", ending="length"))
    cut = ask(ai, "Hi", "model")
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_harmless_parameters_are_taken(ai):
    harmless = {
        "user": "u",
        "safety_identifier": "s",
        "prompt_cache_key": "k",
        "truncation": "disabled",
    }
    done = ask(ai, "Hi", include=["reasoning.encrypted_content"], **harmless)
    assert {name: getattr(done, name) for name in harmless} == harmless
    listed = ai.conversations.items.list(
        done.conversation.id, include=["message.output_text.logprobs"]
    )
    assert len(listed.data) == 2


def test_the_same_text_again_is_another_response_unless_the_client_says_it_retries(ai, bank):
    first = ask(ai, PAY)
    assert ask(ai, PAY, extra_headers={"X-Stainless-Retry-Count": "1"}).id == first.id
    assert (ask(ai, PAY).id != first.id, len(bank.payments)) == (True, 2)


def test_a_stream_says_that_it_waits_for_a_reviewer_and_then_goes_on(ai, reviewer):
    texts = []
    with ai.responses.stream(model="function", input=json.dumps(REFUND)) as stream:
        for event in stream:
            if event.type == "response.output_text.done":
                texts.append(event.text)
                if "/approvals/" in event.text:
                    reviewer.decide(reviewer.pending()[0])
        final = stream.get_final_response()
    assert [text[:11] for text in texts] == ["Because you", "Waiting for", "Done."]
    assert final.output_text == "Because you asked.Done."


def decision(request_id, approve=True):
    return [
        {"type": "mcp_approval_response", "approval_request_id": request_id, "approve": approve}
    ]


@pytest.mark.parametrize("approve", [True, False])
def test_a_confirmation_is_answered_by_its_id(ai, bank, approve):
    asked = (waiting := ask(ai, CLOSE)).output[-1]
    assert (waiting.status, asked.type, asked.name) == (
        "in_progress",
        "mcp_approval_request",
        "close_account",
    )
    for _ in range(2):
        done = ai.responses.create(
            model="function", input=decision(asked.id, approve), previous_response_id=waiting.id
        )
        assert (done.status, len(bank.payments)) == ("completed", int(approve))


def test_a_review_is_not_answered_by_its_id_even_by_a_reviewer(ai, reviewer, bank):
    ai = ai.with_options(api_key=reviewer.key)
    waiting = ask(ai, REFUND)
    request = reviewer.pending()[0]["id"]
    assert f"/approvals/{request}/" in ai.responses.retrieve(waiting.id).output_text
    with pytest.raises(openai.PermissionDeniedError, match="not yours to answer"):
        ai.responses.create(model="function", input=decision(f"mcpr_{request}"))
    assert bank.payments == []


def test_a_reference_to_anothers_item_is_not_found(ai, team):
    other = ai.with_options(api_key=team.add("user").key)
    for item in [*ask(ai, ASK).output, *ask(ai, REFUND).output]:
        history = [{"type": "item_reference", "id": item.id}, {"role": "user", "content": "Hi"}]
        with pytest.raises(openai.NotFoundError):
            other.responses.create(model="function", input=history)


def test_deleting_responses_takes_their_chat_with_the_last_of_them(ai, user):
    first = ask(ai, "One")
    second = ask(ai, REFUND, previous_response_id=first.id)
    ai.responses.delete(second.id)
    with pytest.raises(openai.NotFoundError):
        ai.responses.retrieve(second.id)
    assert (user.pending(), ai.responses.retrieve(first.id).status) == ([], "completed")
    ai.responses.delete(first.id)
    assert user.chats() == []


def test_deleting_a_response_leaves_a_conversation_that_was_asked_for_or_is_held(ai, user, admin):
    ai.responses.delete(ask(ai, "One", conversation=ai.conversations.create().id).id)
    assert len(user.chats()) == 1
    held = ask(ai, "Two")
    admin.post(f"members/{user.name}/hold/", held=True)
    with pytest.raises(openai.ConflictError, match="legal hold"):
        ai.responses.delete(held.id)
