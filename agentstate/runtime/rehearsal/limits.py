"""A rehearsal's defaults and limits. The command reads them before Django is set up."""

DEFAULT_CHATS, MAX_CHATS = 100, 10_000
DEFAULT_TOKENS, MAX_TOKENS = 2_000_000, 10**12
MAX_TRIES = 20
MAX_PARALLEL = 32
MAX_UNFINISHED = 10  # That pages have started, in one organisation.
