"""Imports the files and modules in which an engineer declares agents."""

import importlib
import importlib.util
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from agentstate.core import errors, extras

_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_OURS = {"agentstate", "agentstate_client", "__main__", "__mp_main__"}

_projects: set[Path] = set()  # The folders from which the sources import their own modules.
_failed_in: set[Path] = set()  # Files whose modules are not loaded, since they raised.


class AgentsError(Exception):
    pass


def load(source: str) -> ModuleType:
    try:
        if _is_file(source):
            return _load_file(Path(source).resolve())
        _add_project(Path.cwd())
        return importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise AgentsError(f"Cannot load agents from {source}: {_cause(error, source)}") from error


def loaded(source: str) -> tuple[str, ModuleType]:
    """A loaded source's module, with the name under which code beside it would import it."""
    path = Path(source).resolve()
    return (path.stem, sys.modules[_name_of(path)]) if _is_file(source) else (source, load(source))


def files() -> set[Path]:
    """The engineer's modules that are loaded."""
    return {*_modules().values()}


def folders() -> set[Path]:
    """The folders that hold the engineer's modules."""
    parents = [file.parent for file in files() | _failed_in]
    return {folder for folder in [*_projects, *parents] if folder.is_dir()}


@contextmanager
def afresh() -> Iterator[None]:
    """Reimport the engineer's modules in this block. On failure, restore the old ones."""
    before = {name: sys.modules[name] for name in _modules()}
    for name, file in _modules().items():
        del sys.modules[name]
        # Bytecode is believed if the file has the same size, and was saved in the same second.
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(file))).unlink()
    importlib.invalidate_caches()
    try:
        yield
    except AgentsError:
        sys.modules.update(before)
        raise


def _modules() -> dict[str, Path]:
    files = {
        name: vars(module).get("__file__")
        for name, module in sys.modules.copy().items()
        if isinstance(module, ModuleType) and name.partition(".")[0] not in _OURS
    }
    return {name: Path(file) for name, file in files.items() if file and _is_theirs(file)}


def _is_theirs(file: str) -> bool:
    def is_in(among: list[Path] | set[Path]) -> bool:
        return file.startswith(tuple(f"{folder}/" for folder in among))

    return is_in(_projects) and file.endswith(".py") and not is_in(_INSTALLED)


def _add_project(folder: Path) -> None:
    if folder not in _projects:
        _projects.add(folder)
        sys.path.append(str(folder))


def _is_file(source: str) -> bool:
    return source.endswith(".py") or "/" in source


def _name_of(path: Path) -> str:
    """A prefixed module name.

    A file called agents.py would otherwise hide the OpenAI Agents SDK.
    """
    return f"agentstate_agents_{path.stem}"


def _load_file(path: Path) -> ModuleType:
    name = _name_of(path)
    spec = importlib.util.spec_from_file_location(name, path)
    if not (spec and spec.loader and path.is_file()):
        raise FileNotFoundError("there is no such Python file")
    _add_project(path.parent)  # For the modules beside it.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _cause(error: BaseException, source: str) -> str:
    """Describe an import error, with the last place in the engineer's own files that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [
        (frame.filename, frame.lineno, frame.line) for frame in frames if frame.name == "<module>"
    ]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno, error.text))
        error = type(error)(error.msg)  # Without the place, which follows.
    sentence = " ".join(errors.describe(error).split()).rstrip(".")
    if not (theirs := [place for place in places if _is_theirs(place[0])] or places[:1]):
        return f"{sentence}."
    file, number, line = theirs[-1]
    _failed_in.add(Path(file))
    is_source = Path(file).stem == Path(source).name.removesuffix(".py").rpartition(".")[2]
    where = f"{sentence} ({'' if is_source else f'{Path(file).name}, '}line {number})"
    if isinstance(error, ModuleNotFoundError):
        return f"{where}. {extras.advice(error.name or '')}".rstrip()
    return f"{where}: `{line.strip()}`." if line and isinstance(error, SyntaxError) else f"{where}."
