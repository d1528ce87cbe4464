"""`agentstate documents`."""

import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agentstate.accounts import scope
from agentstate.commands import options
from agentstate.core.refusals import Invalid, Refused
from agentstate.server import startup

if TYPE_CHECKING:
    from agentstate.documents.audiences import Readers
    from agentstate.documents.models import Collection

# What Office and Windows leave in a folder. Hidden files and folders are passed over too.
_LITTER = ("~$", ".", "thumbs.db", "desktop.ini", "__macosx")

collection_name = click.argument("name", metavar="COLLECTION")


@click.group()
def documents() -> None:
    """The organisation's documents, which agents answer from."""


@documents.command()
@collection_name
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--for", "holders", multiple=True, metavar="HOLDER", help="Only this member or group."
)
@click.option("--customers", is_flag=True, help="Every customer may read them too.")
@click.option("--prune", is_flag=True, help="Delete documents whose files have left these folders.")
@options.org
def add(
    name: str, paths: list[Path], holders: list[str], customers: bool, prune: bool, org: str
) -> None:
    """Add files or folders, and index what has changed.

    With no --for, a new document has its collection's readers: at first, every member. Exits with
    1 if a file could not be read.
    """
    with startup.opened():
        from agentstate.accounts import grants
        from agentstate.documents import collections
        from agentstate.documents.audiences import Readers

        organisation = options.organisation_named(org)
        with scope.of_organisation(organisation.pk):
            readers = Readers(frozenset(map(grants.named, holders)), not holders, customers)
        collection = collections.ensure(organisation.pk, name, by=None)
        batch = _Batch(collection, readers if holders or customers else None)
        for path in paths:
            batch.add(path)
        _index(collection)
        batch.report(prune)
    sys.exit(1 if batch.problems else 0)


@documents.command("list")
@collection_name
@options.org
def list_(name: str, org: str) -> None:
    """List a collection's documents, with their readers."""
    with startup.opened(), scope.of_organisation(options.organisation_named(org).pk):
        from agentstate.documents import audiences, search

        listed = search.collection_named(name).documents.select_related("latest", "audience")
        for document in listed.order_by("name"):
            version = document.latest_version
            about = [
                f"version {version.number}",
                version.status,
                version.problem or version.not_read,
            ]
            readers = audiences.readers_in(document.audience)
            click.echo("\t".join([document.name, str(readers), *about]).rstrip())


@documents.command()
@collection_name
@click.argument("names", nargs=-1, required=True, metavar="DOCUMENT...")
@options.org
def remove(name: str, names: list[str], org: str) -> None:
    """Delete documents, with all their versions."""
    with startup.opened(), scope.of_organisation(options.organisation_named(org).pk):
        from agentstate.documents import collections, search

        collection = search.collection_named(name)
        for wanted in map(collections.clean_name, names):
            if not (document := collection.documents.filter(name=wanted).first()):
                raise Invalid(f"{name} has no document called {wanted}. Nothing was deleted.")
            collections.remove_document(document, by=None)


class _Batch:
    def __init__(self, collection: "Collection", readers: "Readers | None") -> None:
        self.collection, self.readers = collection, readers
        self.changes: dict[str, str] = {}  # By each document's name.
        self.problems: dict[str, str] = {}
        self.whole_folders: set[str] = set()

    def add(self, path: Path) -> None:
        if not path.is_dir():
            self._add_file(path, path.name, "")
            return
        folder, unlisted = path.resolve().name, list[OSError]()
        for file in _files_in(path, unlisted):
            self._add_file(file, file.relative_to(path).as_posix(), folder)
        self.problems |= {str(error.filename): f"{error.strerror}." for error in unlisted}
        self.whole_folders |= set() if unlisted else {folder}

    def _add_file(self, path: Path, name: str, folder: str) -> None:
        from agentstate.documents import collections

        try:
            if (name := collections.clean_name(name)) in self.changes:
                raise Invalid("Another of these files has the same name.")
            self.changes[name] = ""
            if not path.is_file():
                raise Invalid("It is a link to a folder or to nothing, or is no ordinary file.")
            with path.open("rb") as file:
                upload = collections.Upload(name, file, folder, self.readers)
                self.changes[name] = collections.add(self.collection, upload, by=None)[1]
        except (Refused, OSError) as error:
            cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
            self.problems[click.format_filename(path)] = cause

    def report(self, prune: bool) -> None:
        from agentstate.documents import audiences, collections

        counts = Counter[str]()
        with scope.of_organisation(self.collection.organisation_id):
            missing = [
                document
                for folder in sorted(self.whole_folders)
                for document in collections.missing_from(self.collection, folder, self.changes)
            ]
            for document in self.collection.documents.select_related("latest").order_by("name"):
                version = document.latest_version
                if not (change := self.changes.get(document.name)):
                    continue
                if version.problem:
                    kept = " Its earlier version stays in use." if document.current_id else ""
                    self.problems[document.name] = version.problem + kept
                else:
                    counts[change] += 1
                    if version.not_read and change != collections.Change.UNCHANGED:
                        click.echo(f"{document}: {version.not_read}", err=True)
            added = self.collection.documents.filter(name__in=self.changes).exclude(current=None)
            open_to = [audiences.readers_in(d.audience) for d in added.distinct("audience")]
        for where, problem in self.problems.items():
            click.echo(f"{where}: {problem}", err=True)
        for document in missing:
            if prune:
                collections.remove_document(document, by=None)
            fate = "so it was deleted" if prune else "but is still in use. --prune deletes it"
            click.echo(f"{document} has left its folder, {fate}.", err=True)
        done = [f"{counts[change]:,} {change}" for change in collections.Change]
        done += [f"{len(self.problems):,} could not be read"] if self.problems else []
        click.echo(f"{', '.join(done)}.")
        if open_to:
            click.echo(f"Open to {'; some to '.join(map(str, open_to))}.")


def _files_in(folder: Path, unlisted: list[OSError]) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, onerror=unlisted.append):
        folders[:] = sorted(name for name in folders if not name.lower().startswith(_LITTER))
        links = [name for name in folders if Path(parent, name).is_symlink()]
        wanted = [name for name in files if not name.lower().startswith(_LITTER)]
        yield from (Path(parent, name) for name in sorted([*wanted, *links]))


def _index(collection: "Collection") -> None:
    """Do the indexing here, unless a worker takes it. If this is stopped, the workers go on."""
    from agentstate.documents import indexing

    def show(progress: indexing.Progress) -> None:
        bar.update(int(1000 * progress.share) - bar.pos)

    with click.progressbar(length=1000, label="Indexing", file=sys.stderr) as bar:
        problem = indexing.finish(collection, show)
    if problem:
        click.echo(f"{problem} The server will try again.", err=True)
