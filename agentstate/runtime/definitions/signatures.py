"""Reads a callable's name, description and parameters. It may be a function, a method, a partial
or an object with `__call__`."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, get_type_hints

import docstring_parser


def name_of(function: Callable[..., Any]) -> str:
    if name := getattr(function, "__name__", None):
        return str(name)
    return name_of(function.func) if isinstance(function, partial) else type(function).__name__


def is_async(function: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(definition(function))


def mentions(function: Callable[..., Any], attribute: str) -> bool:
    """True if the function's own code uses this attribute name.

    Functions it calls are not checked.
    """
    code = getattr(inspect.unwrap(definition(function)), "__code__", None)
    return bool(code and attribute in code.co_names)


def is_unbound_method(function: Callable[..., Any]) -> bool:
    """True if the function is defined in a class and is not yet bound to a `self`."""
    holder = str(getattr(function, "__qualname__", "")).rpartition(".")[0]
    is_in_a_class = bool(holder) and not holder.endswith("<locals>")
    first = next(iter(inspect.signature(function).parameters), None)
    return inspect.isfunction(function) and first == "self" and is_in_a_class


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that a caller must give. Keywords that a partial has fixed are left out."""
    fixed = function.keywords if isinstance(function, partial) else {}
    named = list(inspect.signature(function).parameters.values())
    return [
        parameter
        for parameter in named[is_unbound_method(function) :]
        if parameter.name not in fixed
    ]


def named_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The parameters by name. Cached, unless the callable is unhashable, as a dataclass may be."""
    read = _named_parameters if isinstance(function, Hashable) else _named_parameters.__wrapped__
    return read(function)


def hint_of(function: Callable[..., Any], annotation: Any, known: dict[str, Any]) -> Any:
    """Evaluate one annotation. `known` has names that may be imported only for type checkers."""
    names = known | getattr(inspect.unwrap(definition(function)), "__globals__", {})
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    return get_type_hints(holder, names, include_extras=True)["hint"]


def documentation(function: Callable[..., Any]) -> str:
    while isinstance(function, partial) and "__doc__" not in vars(function):
        function = function.func
    is_object = not (inspect.isroutine(function) or isinstance(function, partial | type))
    of_call = is_object and type(function).__call__.__doc__
    return inspect.cleandoc(of_call) if of_call else inspect.getdoc(function) or ""


def split(docstring: str) -> tuple[str, dict[str, str]]:
    """A docstring without its list of arguments, and what that list says of each."""
    parsed = docstring_parser.parse(docstring)
    described = {
        parameter.arg_name: parameter.description
        for parameter in parsed.params
        if parameter.description
    }
    if not described:
        return docstring, {}
    parsed.meta = [section for section in parsed.meta if section not in parsed.params]
    return docstring_parser.compose(parsed).strip(), described


@lru_cache(maxsize=4096)
def _named_parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def definition(function: Callable[..., Any]) -> Any:
    """The function that finally runs, behind partials, classes and callable objects."""
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, type):
        return function.__init__  # type: ignore[misc]
    is_plain = inspect.isroutine(function) or hasattr(function, "__wrapped__")
    return function if is_plain else type(function).__call__
