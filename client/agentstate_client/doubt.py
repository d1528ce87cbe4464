"""Internal: whether an exception leaves open what became of an action. The server uses it too.

Every HTTP library and SDK has a family of exceptions of its own, so they are told by their names
and by the statuses that they carry.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import reduce
from typing import Any

_IN_DOUBT = re.compile(
    "Timeout|TimedOut|DeadlineExceeded|CancelledError"
    "|Connection|Disconnect|TransportError|ProtocolError|StreamTerminated|ServiceResponseError"
    "|IncompleteRead|ChunkedEncoding|PayloadError|SSLEOFError|OperationalError"
    "|ServerError|ServiceUnavailable|BadGateway"
    r"|^status (408|5\d\d|DEADLINE_EXCEEDED|UNAVAILABLE|UNKNOWN|INTERNAL|DATA_LOSS|CANCELLED)$"
)
_STATUS_PATHS = [
    "status_code",  # openai, anthropic, azure
    "status",  # aiohttp, urllib, twilio, grpclib
    "http_status",  # stripe
    "code",  # google.api_core; a method in grpc
    "response.status_code",  # requests, httpx
    "response.status",
    "response.ResponseMetadata.HTTPStatusCode",  # botocore
]
_RETRIES_SPENT = re.compile(r"too many (\d{3}) error responses")  # urllib3 has it only in words.


def signs(error: BaseException | None, depth: int = 20) -> Iterator[str]:
    """The class names and statuses of an error and its causes, up to any `DidNotHappen`."""
    names = [kind.__name__ for kind in type(error).__mro__]
    if error is None or not depth or "DidNotHappen" in names:
        return
    yield from names
    yield from (f"status {status}" for status in _statuses(error))
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    wrapped = [argument for argument in error.args if isinstance(argument, BaseException)]
    for cause in [error.__cause__ or error.__context__, *grouped, *wrapped]:
        yield from signs(cause, depth - 1)


def is_in_doubt(found: Iterable[str]) -> bool:
    return any(map(_IN_DOUBT.search, found))


def _statuses(error: BaseException) -> Iterator[int | str]:
    for path in _STATUS_PATHS:
        with suppress(Exception):  # Most have no such attribute, and a property may raise anything.
            status = reduce(_part, path.split("."), error)
            status = status() if callable(status) else status
            if isinstance(status, int):
                yield int(status)
            elif isinstance(status, Enum):
                yield status.name
    with suppress(Exception):
        yield from _RETRIES_SPENT.findall(str(error))


def _part(whole: Any, name: str) -> Any:
    return whole[name] if isinstance(whole, Mapping) else getattr(whole, name)
