"""Refusals. Each carries a sentence that is fit to show to the person who asked."""


class Refused(Exception):
    pass


class Invalid(Refused):
    def __init__(self, sentence: str, *, field: str | None = None) -> None:
        super().__init__(sentence)
        self.field = field


class NotAllowed(Refused):
    pass


class Conflict(Refused):
    """The request was valid when it was made, but the state has changed since."""


class StartupError(Exception):
    """A problem that the operator must fix before a command can run."""
