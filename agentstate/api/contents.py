"""Parses a message's text, files and calls from any of the protocols' formats."""

import base64
import binascii
import mimetypes
from dataclasses import replace
from typing import Any

from agentstate.conversations.messages import Call, Message
from agentstate.core.refusals import Invalid
from agentstate.runtime.frontends import named_chats
from agentstate.runtime.frontends.incoming import MAX_MESSAGES, Said

_LEFT_OUT = {"reasoning", "thinking", "tool_use", "tool_call"}  # Parts of an earlier reply.


class Transcript:
    """Collects a request's messages. A call is kept only if its result follows."""

    def __init__(self, given: Any, field: str) -> None:
        if not isinstance(given, list) or len(given) > MAX_MESSAGES:
            raise Invalid(f"'{field}' is a list of up to {MAX_MESSAGES:,} items.", field=field)
        self.numbered = [(item, f"{field}[{index}]") for index, item in enumerate(given)]
        self.everything: list[Said] = []
        self.calls: dict[str, Call] = {}

    @property
    def said(self) -> list[Said]:
        return [sent for sent in self.everything if sent.message.role != "system"]

    @property
    def instructions(self) -> str:
        told = [sent.text for sent in self.everything if sent.message.role == "system"]
        return "\n\n".join(filter(None, told))

    def add(self, role: Any, content: Any, field: str, client_id: Any = None) -> None:
        text, files = read(content, field)
        if files and role != "user":
            raise Invalid(f"'{field}.content' may hold only text.", field=f"{field}.content")
        message = Message("system" if role == "developer" else role, text)
        if text or role == "user":
            self.everything.append(Said(_named(message, client_id), files))

    def add_result(self, call_id: Any, content: Any, field: str, client_id: Any = None) -> None:
        if call := self.calls.pop(str(call_id), None):
            asking = Message("assistant", calls=(call,))
            result = asking.result(0, "succeeded", read(content, field)[0])
            self.everything += [Said(asking), Said(_named(result, client_id))]

    def add_calls(self, calls: Any, field: str) -> None:
        for call in calls if isinstance(calls, list) else [calls] if calls else []:
            match call:
                case {"id": str(key), "function": {"name": str(tool), "arguments": str(text)}}:
                    self.calls[key] = Call(tool, text, key)
                case {"id": str(key), "name": str(tool), "args": dict(arguments)}:
                    self.calls[key] = Call(tool, arguments, key)
                case _:
                    raise Invalid(f"'{field}' has a malformed tool call.", field=field)


def read(content: Any, field: str) -> tuple[str, tuple[tuple[str, bytes], ...]]:
    """The text, and the files' names and contents."""
    texts, files, field = [], [], f"{field}.content"
    for part in content if isinstance(content, list) else [content or ""]:
        match part:
            case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
                texts.append(text)
            case {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case {"type": str(kind)} if kind in _LEFT_OUT:
                pass
            case _:
                files.append(_file(part, field))
    return "\n".join(texts), tuple(files)


def _file(part: Any, field: str) -> tuple[str, bytes]:
    match part:
        case {"type": "file", "file": dict(inner)}:
            return _file(inner | {"type": "input_file"}, field)
        case (
            {"image_url": {"url": str(url)}}
            | {"image_url": str(url)}
            | {"file_data": str(url)}
            | {"file_url": str(url)}
            | {"source": {"type": "url", "value": str(url)}}
            | {"url": str(url)}
        ):
            head, _, data = url.partition(",")
            if not (head.startswith("data:") and head.endswith(";base64")):
                raise Invalid(
                    f"'{field}': send a file as a base64 data: URL. None is fetched.", field=field
                )
            kind = head.removeprefix("data:").partition(";")[0]
        case (
            {"source": {"type": "data", "value": str(data), "mimeType": str(kind)}}
            | {"data": str(data), "mimeType": str(kind)}
            | {"data": str(data), "mime_type": str(kind)}
            | {"base64": str(data), "mime_type": str(kind)}
        ):
            pass
        case _:
            raise Invalid(f"'{field}' may hold text, and images and files in base64.", field=field)
    try:
        return _file_name(part, kind), base64.b64decode("".join(data.split()), validate=True)
    except (binascii.Error, ValueError) as error:
        raise Invalid(f"'{field}' has a file that is not valid base64.", field=field) from error


def _file_name(part: Any, media_type: str) -> str:
    match part:
        case {"filename": str(name)} | {"metadata": {"filename": str(name)} | {"name": str(name)}}:
            return name
    stem = "image" if media_type.startswith("image/") else "file"
    return stem + (mimetypes.guess_extension(media_type) or "")


def _named(message: Message, client_id: Any) -> Message:
    if not client_id:
        return message
    named_chats.check_name(str(client_id))
    return replace(message, client_id=str(client_id))
