"""What the state machine's rules choose from."""

from hypothesis import strategies as st

INDEX = st.integers(0, 11)
PEOPLE = st.lists(st.integers(0, 5), min_size=1, unique=True)
CRASH = st.none() | st.integers(0, 8)
ORDER = st.integers(0, 1)


def pick(items, index):
    return items[index % len(items)] if items else None


def is_review(request):
    return bool(request["queue"]) or request["by"] is not None
