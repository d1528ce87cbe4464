"""Sensitive values. A conversation stores a mask in the place of each, and the value encrypted.

So whatever is made from its messages and calls, such as the audit record, search, views and
exports, has only masks. Masking loses nothing: agents, tools and reviewers get the values back.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol, Self

from django.utils.crypto import salted_hmac

from agentstate.accounts import scope
from agentstate.conversations.changes import is_deleted_or_erased
from agentstate.conversations.messages import Message
from agentstate.core import database, encryption, exact, redaction

MASK = re.compile(r"\[masked [0-9a-f]{12}\]")
SHORTEST = 4  # A shorter value is masked only where it is marked.
LONG = 8  # From this length on, a value is also found with other spacing, and in another case.

_AROUND_MASKS = re.compile(f"({MASK.pattern})")
_SEPARATOR = r"[\s\-]"
_NOT_IN_A_WORD = r"(?!(?<=[A-Za-z0-9])[A-Za-z0-9])"
_STORE = """
INSERT INTO conversations_sensitivevalue (
    organisation_id, owner_id, conversation_id, sender_id, mask, pair
) SELECT organisation_id, owner_id, id, %s, new.mask, new.pair
FROM conversations_conversation, unnest(%s::text[], %s::text[]) new (mask, pair) WHERE id = %s
ON CONFLICT DO NOTHING RETURNING mask
"""

Scalar = str | int | float | bool

_PAIRS = """
SELECT pair FROM conversations_sensitivevalue
WHERE conversation_id = %s AND (%s::text[] IS NULL OR mask = ANY (%s::text[]))
"""


class Place(Protocol):
    """Anything that belongs to a conversation: a branch, a run, a call or a request."""

    @property
    def organisation_id(self) -> int: ...

    @property
    def conversation_id(self) -> Any: ...


class Masks:
    """The sensitive values of one conversation that have been loaded or added so far."""

    def __init__(self, place: Place, sender_id: int | None = None) -> None:
        self._sender_id = sender_id  # For whom a worker uses these.
        self._organisation_id, self._conversation_id = place.organisation_id, place.conversation_id
        self._values: dict[str, Scalar] = {}

    @classmethod
    def of(cls, place: Place, sender_id: int | None = None) -> Self:
        """Load the conversation's sensitive values. Needs the organisation's scope."""
        (masks := cls(place, sender_id)).catch_up()
        return masks

    def catch_up(self) -> None:
        self._load()

    def __bool__(self) -> bool:
        return bool(self._values)

    def mask_all(self, values: list[Scalar], sender_id: int | None) -> tuple[list[str], bool]:
        """A mask for each value, and whether any of them is new to the conversation."""
        masks = [self._name(value) for value in values]
        return masks, self._store(dict(zip(masks, values, strict=True)), sender_id)

    def mask(self, value: Any) -> Any:
        """A copy of a JSON value, with a mask wherever it holds a known value."""
        if not (self._values and (pattern := self._pattern_for(value))):
            return value
        used: dict[str, Scalar] = {}

        def mask_of(found: Scalar) -> str:
            used[mask := self._name(found)] = found
            return mask

        def in_text(text: str) -> str:
            """Mask the text between existing masks.

            Repeat, since a new mask can isolate a short value.
            """
            parts = _AROUND_MASKS.split(text)
            parts[::2] = [pattern.sub(lambda found: mask_of(found[0]), part) for part in parts[::2]]
            return text if (masked := "".join(parts)) == text else in_text(masked)

        def in_scalar(scalar: Scalar) -> Scalar:
            if isinstance(scalar, str):
                return in_text(scalar)
            is_known = not isinstance(scalar, bool) and pattern.fullmatch(exact.dumps(scalar))
            return mask_of(scalar) if is_known else scalar

        masked = _each_scalar(value, in_scalar)
        self._store(used)  # Each time: an earlier transaction may have been rolled back.
        return masked

    def unmask(self, value: Any) -> Any:
        """Replace masks with their values.

        A mask with no value in the conversation stays as it is.
        """
        if not (masks := masks_in(value)):
            return value
        if unread := masks - self._values.keys():
            with scope.of_organisation(self._organisation_id):
                self._load([*unread])

        def in_scalar(scalar: Scalar) -> Scalar:
            if not isinstance(scalar, str):
                return scalar
            return self._values[scalar] if scalar in self._values else self._fill(scalar)

        return _each_scalar(value, in_scalar)

    def mask_text(self, text: str) -> str:
        """Mask text. If the text is JSON, the result is still valid JSON."""
        return _as_data(text, self.mask) if self._values else text

    def unmask_text(self, text: str) -> str:
        return _as_data(text, self.unmask) if MASK.search(text) else text

    def mask_message(self, message: Message) -> Message:
        if not self._values:
            return message
        files = tuple(
            replace(file, preview=self.mask(file.preview), table=self.mask(file.table))
            for file in message.attachments
        )
        return replace(_each_text(message, self.mask_text), attachments=files)

    def unmask_message(self, message: Message) -> Message:
        texts = [message.content, message.reasoning, message.note, message.mcp_result]
        texts += [call.text for call in message.calls]
        has_mask = MASK.search("\n".join(filter(None, texts)))
        return _each_text(message, self.unmask_text) if has_mask else message

    def _name(self, value: Scalar) -> str:
        """The mask for a value.

        It is the same on every worker, and reveals nothing about the value.
        """
        named = exact.dumps([str(self._conversation_id), value])
        return f"[masked {salted_hmac('mask', named, algorithm='sha256').hexdigest()[:12]}]"

    def _store(self, values: dict[str, Scalar], sender_id: int | None = None) -> bool:
        if not values:
            return False
        for mask, value in values.items():
            self._learn(mask, value)
        pairs = [encryption.encrypt(pair) for pair in values.items()]
        with scope.of_organisation(self._organisation_id):
            if self._sender_id and is_deleted_or_erased(self._conversation_id, self._sender_id):
                return False
            new = database.fetch_all(_STORE, [sender_id, [*values], pairs, self._conversation_id])
        return bool(new)

    def _load(self, only: list[str] | None = None) -> None:
        for (pair,) in database.fetch_all(_PAIRS, [self._conversation_id, only, only]):
            with suppress(encryption.UnknownKey):
                self._learn(*encryption.decrypt(pair))

    def _learn(self, mask: str, value: Scalar) -> None:
        if mask not in self._values and len(text := _as_text(value)) >= LONG:
            redaction.keep_out_of_logs(text, mask)
        self._values[mask] = value

    def _fill(self, text: str) -> str:
        return MASK.sub(lambda found: _as_text(self._values.get(found[0], found[0])), text)

    def _pattern_for(self, value: Any) -> re.Pattern[str] | None:
        """A pattern for the known sensitive values that may occur in `value`, or None."""
        known = [*self._values.values()]  # A copy, since another thread may add to them.
        texts = {_as_text(secret) for secret in known if not isinstance(secret, bool)}
        held = _squeezed("\0".join(map(_as_text, _scalars(value))))
        present = [
            text for text in texts if len(text.strip()) >= SHORTEST and _squeezed(text) in held
        ]
        if not present:
            return None
        longest_first = sorted(present, key=lambda text: (-len(text), text))
        return re.compile("|".join(map(_pattern, longest_first)))


class UnsavedMasks(Masks):
    """Masks for a rehearsal, whose new sensitive values are not stored in the conversation."""

    def _store(self, values: dict[str, Scalar], sender_id: int | None = None) -> bool:
        for mask, value in values.items():
            self._learn(mask, value)
        return False


def unmask(value: Any, place: Place) -> Any:
    return Masks(place).unmask(value) if place.conversation_id else value


def masks_in(value: Any) -> set[str]:
    texts = (scalar for scalar in _scalars(value) if isinstance(scalar, str))
    return {mask for text in texts for mask in MASK.findall(text)}


def _pattern(text: str) -> str:
    """A pattern for a value.

    It allows separators, as people type IBANs and card numbers in groups.
    """
    squeezed = _squeezed(text)
    if LONG <= len(squeezed) <= 64 and squeezed.isascii():
        spaced = f"{_SEPARATOR}?".join(map(re.escape, squeezed))
        return f"{re.escape(text)}|(?i:{spaced})"
    if len(text) >= LONG:
        return re.escape(text)
    return f"{_NOT_IN_A_WORD}{re.escape(text)}{_NOT_IN_A_WORD}"


def _squeezed(text: str) -> str:
    return re.sub(_SEPARATOR, "", text).lower()


def _as_text(value: Scalar) -> str:
    return value if isinstance(value, str) else exact.dumps(value)


def _as_data(text: str, change: Callable[[Any], Any]) -> str:
    data = exact.parsed(text)
    if not isinstance(data, dict | list):
        return _as_text(change(text))
    changed = change(data)
    return text if changed == data else exact.dumps(changed)


def _scalars(value: Any) -> Iterator[Scalar]:
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _scalars(item)
    elif value is not None:
        yield value


def _each_scalar(value: Any, change: Callable[[Scalar], Scalar]) -> Any:
    def key(name: str) -> str:
        """Change a key only if it looks like data. Code finds its fields by their names."""
        return name if name.replace("_", "").isalpha() else _as_text(change(name))

    if isinstance(value, dict):
        return {key(name): _each_scalar(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [_each_scalar(item, change) for item in value]
    return None if value is None else change(value)


def _each_text(message: Message, change: Callable[[str], str]) -> Message:
    return replace(
        message,
        content=message.content and change(message.content),
        reasoning=change(message.reasoning),
        note=change(message.note),
        mcp_result=change(message.mcp_result),
        calls=tuple(replace(call, arguments=change(call.text)) for call in message.calls),
        citations=tuple(replace(cited, text=change(cited.text)) for cited in message.citations),
    )
