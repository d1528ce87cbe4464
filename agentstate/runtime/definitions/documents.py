"""An agent's tools for a collection of documents."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from agentstate.core import names
from agentstate.runtime.definitions.tools import Tool, ToolContext

MAX_PASSAGES = 8  # With more, a result could be too long for its message.

Limit = Annotated[int, Field(ge=1, le=MAX_PASSAGES)]
Number = Annotated[int, Field(ge=1, le=10**6)]


class DocumentTool(Tool):
    reads_documents = True

    def __init__(self, function: Callable[..., Any], collection: str) -> None:
        super().__init__(function, name=f"{function.__name__}_{collection}", effect="read")
        self.description = self.__doc__ = self.description.format(collection=collection)

    def is_same_as(self, other: Tool | None) -> bool:
        """Two agents or toolboxes may each declare the same collection."""
        return isinstance(other, DocumentTool) and other.name == self.name


class Documents:
    """Gives an agent the tools `search_COLLECTION(query, limit=5)` and
    `read_COLLECTION(document, start=1, picture=None)`.

    Each gives up to 8 passages, as `{collection, note, passages}`. A graph's node calls them as
    this object's `search` and `read`.
    """

    def __init__(self, collection: str) -> None:
        if not re.fullmatch(names.COLLECTION, collection):
            raise ValueError(f"The name {collection!r} is not 1 to 50 letters, digits, - or _.")

        def search(ctx: ToolContext, query: str, limit: Limit = 5) -> Any:
            """Search the organisation's documents in the collection "{collection}".

            Do so before you answer a question that they may cover.

            Args:
                query: A question or some keywords, in any language.
                limit: How many passages to give.
            """
            from agentstate.runtime.context import passages  # It needs Django to be set up.

            return passages.search(ctx._call, collection, query, limit)

        def read(
            ctx: ToolContext, document: str, start: Number = 1, picture: Number | None = None
        ) -> Any:
            """Read on in a document of the collection "{collection}".

            Args:
                document: Its name, as a search gave it.
                start: The `passage` to begin with.
                picture: The number of a PDF's page, or of an Office file's picture, to look at.
            """
            from agentstate.runtime.context import passages

            return passages.read(ctx._call, collection, document, start, picture)

        self.search, self.read = DocumentTool(search, collection), DocumentTool(read, collection)
