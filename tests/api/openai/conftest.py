import openai
import pytest


@pytest.fixture
def ai(url, user):
    """OpenAI's own client, which here checks every answer against its types."""
    terms = {"api_key": user.key, "max_retries": 0, "_strict_response_validation": True}
    with openai.OpenAI(base_url=f"{url}/v1", **terms) as client:
        yield client
