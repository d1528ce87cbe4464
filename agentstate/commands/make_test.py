from typing import IO
from uuid import UUID

import click

from agentstate.accounts import scope
from agentstate.commands import options
from agentstate.core.refusals import Invalid
from agentstate.server import startup


@click.command("make-test")
@click.argument("chat", type=click.UUID)
@click.argument("file", type=click.File("w", encoding="utf-8", atomic=True), default="-")
@options.agents
@click.option("--agent", "name", help="The agent to test, if not the chat's own.")
@options.org
def make_test(
    chat: UUID, file: IO[str], sources: tuple[str, ...], name: str | None, org: str
) -> None:
    """Write a pytest test that goes through CHAT again, to FILE or to standard output."""
    options.use_agents(sources)
    with startup.opened():
        from agentstate.runtime.definitions import registry
        from agentstate.runtime.rehearsal import candidates, chats, pytests

        options.check_agents()
        organisation = options.organisation_named(org)
        with scope.of_organisation(organisation.pk):
            conversation = chats.named(organisation.pk, chat)
            if not (name := name or conversation.agent):
                raise Invalid("This chat was imported. Say which agent to test, with --agent.")
            if not (agent := registry.agents().get(name)):
                raise Invalid(f"No file defines an agent called {name}. Name one with --agents.")
            candidates.refuse_graphs(agent)
            source, why = pytests.write(conversation, agent, *registry.import_path(agent))
    file.write(source)
    if why:
        click.echo(f"The test ends before the chat does. {why}", err=True)
