import pytest


@pytest.fixture(autouse=True)
def by_words(settings):
    """Most of these tests need no model, which takes seconds to load."""
    from tests.support import jobs

    settings(AGENTSTATE_EMBEDDINGS="", AGENTSTATE_MULTILINGUAL_EMBEDDINGS="")
    yield
    jobs.cancel_all("indexing")


@pytest.fixture
def office(team, user, admin, load):
    from tests.support.documents import Office

    return Office(team, admin, load)
