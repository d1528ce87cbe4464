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
    """The request made sense once, but things have moved on."""


class StartupError(Exception):
    """Something that the operator must mend before a command can run."""
