import pytest
from langgraph_sdk import get_sync_client


@pytest.fixture
def sdk(url, user):
    with get_sync_client(url=f"{url}/langgraph", api_key=user.key) as client:
        yield client


@pytest.fixture
def thread(sdk):
    return sdk.threads.create()["thread_id"]
