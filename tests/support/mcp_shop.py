"""An MCP server that keeps a cart for its session, and an agent that uses it."""

import os
import sys

if __name__ == "__main__":
    import anyio
    from mcp.server import MCPServer
    from mcp.shared.exceptions import MCPError
    from mcp.types import ToolAnnotations

    class Shop(MCPServer):
        refuses_to_list = False

        async def list_tools(self):
            if self.refuses_to_list:
                self.refuses_to_list = False
                raise MCPError(-32603, "Busy.")
            return await super().list_tools()

    server, cart = Shop("shop", log_level="CRITICAL"), []

    @server.tool()
    def add(item: str) -> str:
        cart.append(item)
        return " ".join(cart)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def worker() -> str:
        return str(os.getppid())

    @server.tool(annotations=ToolAnnotations(destructive_hint=True, idempotent_hint=True))
    def empty() -> None:
        cart.clear()

    @server.tool(annotations=ToolAnnotations(idempotent_hint=True))
    def replace() -> None:
        cart.clear()

    @server.tool(annotations=ToolAnnotations(destructive_hint=False, idempotent_hint=True))
    def sort() -> None:
        cart.sort()

    @server.tool()
    def pay_and_trip() -> None:
        raise MCPError(-32602, "The receipt does not fit its schema.")

    @server.tool()
    async def pay_slowly() -> str:
        server.refuses_to_list = True
        await anyio.sleep(2)
        return "Paid."

    server.run()
else:
    from agentstate import Agent, McpServer
    from tests.support.agents import follow_script

    COMMAND = [sys.executable, __file__]
    shopper = Agent(
        "shopper", step=follow_script, tools=[McpServer(command=COMMAND, approval=False)]
    )
