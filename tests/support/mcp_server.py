"""An MCP server with tools that behave, and tools that do not."""

import os
import time

import anyio
from mcp.server import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("warehouse", log_level="ERROR")
reads = server.tool(annotations=ToolAnnotations(read_only_hint=True))


@reads
def stock(item: str) -> str:
    """How many there are."""
    return f"7 of {item}"


@server.tool()
def ship(item: str) -> str:
    return f"Shipped {item}."


@reads
async def hang() -> None:
    await anyio.sleep(60)


@reads
async def nap() -> str:
    await anyio.sleep(3)
    return "Rested."


@reads
def die() -> None:
    time.sleep(0.05)
    os._exit(1)


@server.tool()
def die_shipping() -> None:
    die()


@reads
def change() -> str:
    server.remove_tool("ship")
    server.add_tool(lambda item, express: "Shipped otherwise.", name="ship")
    return "Changed."


if __name__ == "__main__":
    server.run()
