from agentstate.core.refusals import Conflict, NotAllowed, Refused
from agentstate.http.throttling import TooMany

_STATUSES = {NotAllowed: 403, Conflict: 409, TooMany: 429}


def status_of(refusal: Refused) -> int:
    return next((code for kind, code in _STATUSES.items() if isinstance(refusal, kind)), 400)


def headers_of(refusal: Refused) -> dict[str, str]:
    return {"Retry-After": str(refusal.wait)} if isinstance(refusal, TooMany) else {}
