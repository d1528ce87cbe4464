"""Models behind a gateway or a fallback, and one that an admin has connected."""

import pytest
from pydantic_ai.models.fallback import FallbackModel

from agentstate import Agent
from agentstate.operations import doctor
from agentstate.runtime.llm import models
from tests.support.provider import KEY, Fails, Says

TOO_LARGE = "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 41000."


@pytest.mark.parametrize("name", ["gpt-4o", "anthropic/claude-sonnet-4-5"])
def test_the_budget_binds_a_known_model_behind_a_gateway(user, admin, load, provider, name):
    admin.put("organisation/budget/", monthly_budget=1)
    provider.script.append(Says("Hi", tokens=(1_000_000, 0)))
    chat = user.chat(load(Agent("priced", model=f"openai-chat:{name}")))
    assert chat.say("One")["cost"] > 1
    assert "monthly budget" in chat.say("Two")["detail"]


@pytest.mark.parametrize(
    ("failures", "status", "words"),
    [
        ([Fails(401), Fails(401)], "failed", "refused the API key"),
        (
            [Fails(401), Fails(429, {"Retry-After": "3600"})],
            "waiting",
            "limiting requests. Trying again at",
        ),
        ([Fails(400), Fails(400)], "failed", "refused the request"),
    ],
)
def test_a_fallbacks_errors_are_handled_as_any_models(
    user, load, provider, failures, status, words
):
    provider.script += failures
    run = user.chat(load(Agent("two", model=FallbackModel("openai-chat:a", "openai-chat:b")))).say(
        "Hi"
    )
    assert (run["status"], words in run["detail"], len(provider.requests)) == (status, True, 2)


def test_a_request_that_is_too_large_for_the_rate_limit_is_shortened(user, provider):
    (chat := user.chat("modelled")).say("word " * 3000)
    provider.script.append(
        Fails(429, body={"error": {"message": TOO_LARGE, "code": "rate_limit_exceeded"}})
    )
    assert chat.say("More")["status"] == "completed"
    assert len(str(provider.requests[-1])) < len(str(provider.requests[1]))


def test_the_doctor_asks_a_model_that_was_connected_on_the_page(
    admin, provider, settings, superuser
):
    settings(AGENTSTATE_MODEL="")
    superuser.execute("DELETE FROM accounts_modelconnection")
    address = provider.environment["OPENAI_BASE_URL"]
    admin.submit(
        "/settings/model/",
        provider="openai-chat",
        name="mine",
        base_url=address,
        api_key=KEY,
        save="",
    )
    assert "openai-chat:mine" in doctor.model()
    provider.script.append(Fails(401))
    with pytest.raises(doctor.CheckFailed, match="refused the API key"):
        doctor.model()


def test_a_prompt_that_ollama_would_cut_is_shortened_and_asked_again(user, provider, monkeypatch):
    def context_once_loaded(model):
        return 4096 if provider.requests else None

    monkeypatch.setattr(models, "ollama_context_size", context_once_loaded)
    provider.script += [Says("From half the prompt."), Says("From all of it.")]
    (chat := user.chat("modelled")).say("word " * 5000)
    assert chat.contents()[-1] == "From all of it."
    assert len(str(provider.requests[-1]["messages"])) < 3 * 4096
