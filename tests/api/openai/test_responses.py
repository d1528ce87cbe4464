"""/v1, with OpenAI's own client, which here checks every answer against its types."""

import json
import threading

import openai
import pytest

from tests.support.cluster import eventually
from tests.support.provider import Says


@pytest.fixture
def ai(cluster):
    return openai.OpenAI(
        base_url=f"{cluster.url}/v1",
        api_key=cluster.key("demo-user"),
        _strict_response_validation=True,
    )


def texts(page):
    return [item.content[0].text for item in page]


def test_models_are_the_agents(ai):
    assert {"support", "scripted"} <= {model.id for model in ai.models.list()}
    assert ai.models.retrieve("support").owned_by == "agentstate"


def test_a_response_has_the_answer_and_the_calls_that_ran(ai):
    asked = json.dumps([["echo", {"value": 7}]])
    response = ai.responses.create(model="scripted", input=asked, metadata={"ticket": "4"})
    assert [item.type for item in response.output] == ["message", "mcp_call", "message"]
    assert (response.status, response.output[1].output, response.metadata) == (
        "completed",
        "7",
        {"ticket": "4"},
    )
    assert ai.responses.retrieve(response.id) == response
    assert texts(ai.responses.input_items.list(response.id)) == [asked]


def test_history_and_instructions_reach_the_model(cluster, ai, provider):
    cluster.member("no-memories")  # What other tests said as demo-user would be recalled.
    ai = ai.with_options(api_key=cluster.key("no-memories"))
    history = [
        {"role": "developer", "content": "Rhyme."},
        {"role": "user", "content": [{"type": "input_text", "text": "One"}]},
        {"role": "assistant", "content": "Fun"},
        {"role": "user", "content": "Two"},
    ]
    provider.script.append(Says("Blue", tokens=(30, 2)))
    response = ai.responses.create(model="modelled", input=history, instructions="Shout.")
    system, *sent = (message["content"] for message in provider.requests[-1]["messages"])
    assert (sent, "Shout.\n\nRhyme." in system) == (["One", "Fun", "Two"], True)
    assert (response.output_text, response.usage.total_tokens) == ("Blue", 32)


def test_a_stream_is_live_and_resumes_where_it_was_left(ai, provider):
    words, hold = (
        "The first half comes early, and 後半は遅れて届きます after a while.",
        threading.Event(),
    )
    provider.script.append(Says(words, hold=hold))
    seen = []
    with ai.responses.create(model="modelled", input="Go", stream=True, background=True) as stream:
        for event in stream:
            seen.append(event)
            if event.type == "response.output_text.delta":
                break
    hold.set()
    name = seen[0].response.id
    seen += ai.responses.retrieve(name, stream=True, starting_after=seen[-1].sequence_number)
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    assert "".join(event.delta for event in seen if event.type.endswith(".delta")) == words
    assert (seen[-1].type, seen[-1].response.output_text) == ("response.completed", words)
    assert list(ai.responses.retrieve(name, stream=True)) == seen


def test_the_stream_helper_puts_the_response_together(ai):
    with ai.responses.stream(model="scripted", input="Hello") as stream:
        final = stream.get_final_response()
    assert final.output_text == ai.responses.retrieve(final.id).output_text != ""


def test_a_response_that_waits_for_approval_is_in_progress_and_can_be_cancelled(ai):
    waiting = ai.responses.create(model="scripted", input='[["urgent"]]')
    assert waiting.status == "in_progress"
    assert [ai.responses.cancel(waiting.id).status for _ in range(2)] == ["cancelled"] * 2
    queued = ai.responses.create(model="scripted", input="Hi", background=True)
    eventually(lambda: ai.responses.retrieve(queued.id).status == "completed")
    with pytest.raises(openai.BadRequestError, match="Cannot cancel a completed"):
        ai.responses.cancel(queued.id)


def test_an_older_previous_response_makes_a_branch(ai):
    first = ai.responses.create(model="counter", input="1")
    second = ai.responses.create(model="counter", input="5", previous_response_id=first.id)
    other = ai.responses.create(model="counter", input="1", previous_response_id=first.id)
    third = ai.responses.create(model="counter", input="1", previous_response_id=second.id)
    assert [response.output[-1].content[0].text for response in (second, other, third)] == [
        "6",
        "2",
        "7",
    ]


def test_conversations_and_their_items(ai):
    made = ai.conversations.create(items=[{"role": "user", "content": "a"}], metadata={"k": "v"})
    (added,) = ai.conversations.items.create(
        made.id, items=[{"role": "assistant", "content": "b"}]
    ).data
    assert ai.responses.create(
        model="reciter", input="c", conversation=made.id
    ).output_text.startswith("3 ")
    before = list(ai.conversations.items.list(made.id, order="asc", limit=1))
    assert texts(before)[:3] == ["a", "b", "c"]
    assert ai.conversations.items.retrieve(added.id, conversation_id=made.id) == added

    ai.conversations.items.delete(added.id, conversation_id=made.id)
    assert list(ai.conversations.items.list(made.id))[::-1] == [before[0], *before[2:]]
    assert ai.conversations.update(made.id, metadata={"k": "w"}).metadata == {"k": "w"}
    assert ai.conversations.delete(made.id).deleted
    with pytest.raises(openai.NotFoundError):
        ai.conversations.retrieve(made.id)


@pytest.mark.parametrize(
    ("given", "param"),
    [
        ({"temperature": 0}, "temperature"),
        ({"store": False}, "store"),
        ({"tools": [{"type": "web_search"}]}, "tools"),
        ({"instructions": "Be rude."}, "instructions"),
        ({"input": [{"type": "reasoning"}]}, "input[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content"),
        ({"input": []}, "input"),
        ({"input": 5}, "input"),
        ({"metadata": {"k": 1}}, "metadata"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(ai, given, param):
    with pytest.raises(openai.BadRequestError) as refused:
        ai.responses.create(**{"model": "scripted", "input": "Hi"} | given)
    assert (refused.value.param, refused.value.type) == (param, "invalid_request_error")


def test_wrong_keys_models_and_others_ids_get_openais_errors(cluster, ai):
    mine = ai.responses.create(model="scripted", input="Hi")
    with pytest.raises(openai.AuthenticationError, match="API key is wrong"):
        ai.with_options(api_key="wrong").models.list()
    with pytest.raises(openai.NotFoundError, match="gpt-9"):
        ai.responses.create(model="gpt-9", input="Hi")
    other = ai.with_options(api_key=cluster.key("demo-admin"))
    for reach in (
        {"previous_response_id": mine.id},
        {"conversation": mine.conversation.id},
        {"conversation": "x"},
    ):
        with pytest.raises(openai.NotFoundError):
            other.responses.create(model="scripted", input="Hi", **reach)


def test_a_long_wait_is_never_silent_so_the_client_does_not_send_it_again(ai, provider):
    provider.script.append(Says("At last", hold=(hold := threading.Event())))
    with ai.responses.with_streaming_response.create(model="modelled", input="Hi") as response:
        first = next(chunks := response.iter_bytes())
        hold.set()
        assert (first.strip(), json.loads(b"".join(chunks))["status"]) == (b"", "completed")
