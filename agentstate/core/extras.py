"""The optional dependencies, and the command that adds one to this very installation."""

import shlex
import sys
from importlib import metadata
from importlib.util import find_spec

from django.core.exceptions import ImproperlyConfigured

# The extra that brings each of these modules.
EXTRAS = {
    "langchain_core": "langgraph",
    "langgraph": "langgraph",
    "opentelemetry.exporter": "otel",
    "storages": "s3",
}


def require(module: str, setting: str) -> None:
    if not find_spec(module):
        raise ImproperlyConfigured(f"{setting} needs more packages. {advice(module)}")


def advice(module: str) -> str:
    """How to install a missing module, if an extra has it.

    The command names the packages themselves: our own name on PyPI is someone else's.
    """
    if not (extra := EXTRAS.get(module)):
        return ""
    listed = (line.partition(";") for line in metadata.requires("django-agentstate") or [])
    packages = [package.strip() for package, _, marker in listed if f"'{extra}'" in marker]
    python = sys.executable
    pip = [python, "-m", "pip", "install"]
    installer = pip if find_spec("pip") else ["uv", "pip", "install", "--python", python]
    return f"Add the extra {extra} with: {shlex.join([*installer, *packages])}"
