import pytest

from agentstate import Agent


@pytest.fixture
def using(user, load):
    from tests.support.agents import echo, look  # This file is read before Django is set up.

    def chat_with(model=None, **options):
        return user.chat(load(Agent("quirky", model=model, tools=[echo, look], **options)))

    return chat_with
