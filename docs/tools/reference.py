"""Writes the manual's pages on the Python names, the commands and the settings, from the code."""

import inspect
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import django
import docstring_parser
from django.utils.module_loading import import_string

from agentstate import record_tools
from agentstate.commands import main
from agentstate.core.variables import GROUPS, Variable
from agentstate.runtime.definitions.tools import Tool

FOLDER = Path(__file__).parent.parent / "reference"
NOTICE = "<!-- bin/manual writes this page from the code. -->"

MODULES = ["agentstate", "agentstate.testing", "agentstate_client"]
MODULES += ["agentstate_client.langgraph", "agentstate_client.openai_agents"]
GIVEN_BY_CTX = ["agentstate.runtime.context.remembering.Memory"]
GIVEN_BY_CTX += ["agentstate.runtime.context.track_record.Record"]
# Public names that cannot have a docstring of their own, and those that only we construct.
WITHOUT_DOCSTRING = {
    "Sensitive": "`Sensitive[T]` marks a parameter, a result or a field, to be stored as a mask.",
    "record_tools": "Tools with which a model asks its `Record`, and for a preference: "
    + ", ".join(f"`{tool.name}`" for tool in record_tools)
    + ".",
}
NOT_CONSTRUCTED = {"Turn", "ToolContext", "Message", "Memory", "Record", "Chat", "Harness"}
# The public methods and properties of classes that have others too.
MEMBERS = {
    "Message": ["data"],
    "Memory": ["is_on", "remember", "recall", "get", "forget", "prefer", "preference"],
    "Client": ["start", "send", "messages", "events", "deliver", "remember", "recall"],
    "Session": ["submit", "resume"],
}
MEMBERS["Client"] += ["request", "tool"]


def python_page() -> Iterator[str]:
    yield "# Python"
    yield "In a signature, `name=` is an optional argument that is empty by default."
    for module in map(import_module, MODULES):
        yield f"## {module.__name__}"
        public = getattr(module, "__all__", ["Session"])
        named = {name: getattr(module, name) for name in public if name != "agentstate"}
        if module.__name__ == "agentstate":
            named |= {path.rpartition(".")[2]: import_string(path) for path in GIVEN_BY_CTX}
        for name in sorted(named, key=str.lower):
            yield f"### {name}"
            yield from _described(name, named[name])


def _described(name: str, thing: Any) -> Iterator[str]:
    if name in WITHOUT_DOCSTRING:
        yield WITHOUT_DOCSTRING[name]
        return
    if isinstance(thing, Tool):
        yield f"A tool for an agent: `{name}({', '.join(thing.__signature__.parameters)})`."
        return
    docstring = docstring_parser.parse(inspect.getdoc(thing), docstring_parser.Style.GOOGLE)
    told = {entry.arg_name: entry.description or "" for entry in docstring.params}
    has_table = told and name not in NOT_CONSTRUCTED
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if not (has_table or is_error or name in NOT_CONSTRUCTED or name == "AsyncClient"):
        yield f"`{name}{_signature(thing)}`"
    yield from map(_one_line, re.split(r"\n\n+", _description(thing)))
    if has_table:
        yield _arguments(name, Tool if name == "tool" else thing, told)
    elif members := [*_attributes(thing, told), *_members(name, thing)]:
        yield "\n".join(f"- `{member}`: {_one_line(text)}" for member, text in members)


def _description(thing: Any) -> str:
    return re.split(r"\n+(?:Args|Attributes):", inspect.getdoc(thing) or "")[0]


def _arguments(name: str, thing: Any, told: dict[str, str]) -> str:
    parameters = dict(inspect.signature(thing).parameters)
    parameters.pop("function", None)
    if differing := parameters.keys() ^ told.keys():
        raise ValueError(f"The docstring and the signature of {name} differ in {differing}.")
    shown = [_with_default(parameter, if_any=True) for parameter in parameters.values()]
    texts = (told[parameter] for parameter in parameters)
    return _table(["argument", "meaning"], zip(map("`{}`".format, shown), texts, strict=True))


def _attributes(thing: Any, told: dict[str, str]) -> Iterable[tuple[str, str]]:
    if missing := told.keys() - inspect.get_annotations(thing).keys():
        raise ValueError(f"{thing.__name__} has no {missing}.")
    return told.items()


def _members(name: str, thing: Any) -> Iterator[tuple[str, str]]:
    own = [member for member in vars(thing) if name in NOT_CONSTRUCTED and member[0] != "_"]
    for member in MEMBERS.get(name, own):
        found = getattr(thing, member)
        shown = member if isinstance(found, property) else f"{member}{_signature(found)}"
        if not (docstring := inspect.getdoc(found)):
            raise ValueError(f"{name}.{member} has no docstring.")
        yield shown, docstring


def _signature(thing: Any) -> str:
    parameters = inspect.signature(thing).parameters.values()
    shown = (_with_default(parameter) for parameter in parameters if parameter.name != "self")
    return f"({', '.join(shown)})"


def _with_default(parameter: inspect.Parameter, *, if_any: bool = False) -> str:
    """`name=default`, or `name=` if the default is empty. `if_any` leaves out that bare sign."""
    name, default = parameter.name, parameter.default
    if parameter.kind is parameter.VAR_KEYWORD:
        return f"**{name}"
    if default is parameter.empty:
        return name
    if default in (None, "", (), ...) or repr(default) == "<factory>":
        return name if if_any else f"{name}="
    shown = default.__name__ if inspect.isclass(default) else repr(default)
    return f"{name}={shown.removeprefix('datetime.')}"


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Each is a subcommand of `agentstate`, and of `manage.py`. It reads `.env` in the current "
        "folder, where a `$` is only a `$`. It works whether or not `up` is running. `--org` names "
        "an organisation other than `default`."
    )
    for name, command in _commands(main.agentstate):
        context = click.Context(command)
        yield f"## {name}"
        usage = " ".join([name, *command.collect_usage_pieces(context)[1:]])
        yield _one_line(f"`{usage}`: {command.help}" if usage != name else command.help or "")
        options = (option.get_help_record(context) for option in command.params)
        if lines := [_option(*record) for record in options if record and record[0][0] == "-"]:
            yield "\n".join(lines)


def _commands(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from _commands(command, f"{name} ")
        else:
            yield prefix + name, command


def _option(usage: str, about: str) -> str:
    usage = usage.replace("INTEGER RANGE", "N")
    about = re.sub(r"(\d+)<=x<=(\d+)", r"\1 to \2", about).replace("[", "(").replace("]", ")")
    return _one_line(f"- `{usage}` {'' if usage.startswith('--org') else about}")


def settings_page() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Settings are environment variables, or lines in `.env`. Commas separate a list. If one is "
        "wrong, agentstate does not start, and names it."
    )
    for title, variables in GROUPS.items():
        yield f"## {title}"
        rows = ((f"`{name}`", _meaning(variable)) for name, variable in variables.items())
        yield _table(["variable", "meaning"], rows)


def _meaning(variable: Variable) -> str:
    default = variable.otherwise or (variable.default and f"`{variable.default}`")
    return f"{variable.meaning} Default: {default}." if default else variable.meaning


def _table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_one_line, line))} |" for line in lines)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def pages() -> dict[Path, str]:
    made = {"python": python_page(), "commands": commands_page(), "settings": settings_page()}
    return {
        FOLDER / f"{name}.md": "\n\n".join([NOTICE, *paragraphs]) + "\n"
        for name, paragraphs in made.items()
    }


if __name__ == "__main__":
    django.setup()
    for path, text in pages().items():
        path.write_text(text)
