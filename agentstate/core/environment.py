"""Reads settings from the environment. A wrong value stops the start, and is named."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from agentstate.core.variables import VARIABLES

T = TypeVar("T")


def text(name: str) -> str:
    return os.environ.get(name) or VARIABLES[name].default


def is_set(name: str) -> bool:
    return bool(os.environ.get(name))


def parsed(name: str, parse: Callable[[str], T], shape: str) -> T:
    """Read and parse a setting. The error does not quote the value, which may hold a password."""
    try:
        return parse(text(name))
    except (ValueError, LookupError) as error:
        raise ImproperlyConfigured(f"{name} should be {shape}.") from error


def number(name: str) -> int:
    def parse(value: str) -> int:
        if not 0 < int(value) < 2**31:
            raise ValueError
        return int(value)

    return parsed(name, parse, "a positive whole number")


def choice(name: str, *choices: str) -> str:
    """Read a setting that must be one of `choices`. The first is the default."""
    return parsed(
        name, lambda value: choices[choices.index(value or choices[0])], " or ".join(choices)
    )


def words(value: str) -> list[str]:
    return value.replace(",", " ").split()


def origin(value: str) -> str:
    """Normalise an address as people copy it to the form of a browser's `Origin` header."""
    site = urlsplit(value.lower())
    if not (site.scheme and site.hostname) or site.path.strip("/") or "*" in value:
        raise ValueError
    usual_port = {"http": ":80", "https": ":443"}.get(site.scheme, "")
    return f"{site.scheme}://{site.netloc.removesuffix(usual_port)}"


def cache_folder() -> Path:
    if chosen := text("AGENTSTATE_CACHE"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        return Path("/var/cache/agentstate")
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "agentstate"
