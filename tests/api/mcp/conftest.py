import pytest

from agentstate import Agent, McpServer
from agentstate.runtime.concurrency import event_loops


@pytest.fixture
def using(user, load):
    from agentstate.runtime.definitions import mcp_sessions
    from tests.support.agents import follow_script

    servers = []

    def chat_with(step=follow_script, **options):
        servers.append(McpServer(**options))
        return user.chat(load(Agent("mcp", step=step, tools=servers[-1:])))

    yield chat_with
    for server in servers:
        server.close()
    for session in [*mcp_sessions._open.values()]:
        event_loops.wait_for(session.close(), mcp_sessions.LOOP)
