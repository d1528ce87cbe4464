from accounts.errors import Conflict, NotAllowed, Refused


def status_of(refusal: Refused) -> int:
    return 403 if isinstance(refusal, NotAllowed) else 409 if isinstance(refusal, Conflict) else 400
