import sys
from collections.abc import Callable
from typing import IO, Any

import click

from agentstate.commands import options
from agentstate.core.refusals import Refused, StartupError
from agentstate.runtime.rehearsal import limits
from agentstate.server import startup

Command = Callable[..., None]

UNFINISHED = 2
_FILE = click.File("w", encoding="utf-8", atomic=True, lazy=False)


def _count(name: str, default: int, most: int, about: str) -> Callable[[Command], Command]:
    kind = click.IntRange(1, most)
    return click.option(name, type=kind, default=default, show_default=True, help=about)


@click.command()
@click.argument("agent")
@options.agents
@_count("--last", limits.DEFAULT_CHATS, limits.MAX_CHATS, "How many of the latest chats.")
@click.option("--chat", "chat_ids", type=click.UUID, multiple=True, help="Only this chat.")
@click.option("--set", "set_name", metavar="NAME", help="Only the chats of this set.")
@click.option("--imported/--no-imported", default=True, help="Take imported chats too.")
@_count("--repeat", 1, limits.MAX_TRIES, "Tries at each turn, to tell a change from noise.")
@_count("--parallel", 1, limits.MAX_PARALLEL, "Chats at a time.")
@_count("--tokens", limits.DEFAULT_TOKENS, limits.MAX_TOKENS, "The budget.")
@click.option("--json", "json_file", type=_FILE, help="Write the report here as JSON.")
@click.option("--junit", "junit_file", type=_FILE, help="Write it here as JUnit XML.")
@options.org
def rehearse(
    agent: str,
    sources: tuple[str, ...],
    parallel: int,
    tokens: int,
    json_file: IO[str] | None,
    junit_file: IO[str] | None,
    org: str,
    **choices: Any,
) -> None:
    """Try a new version of AGENT on recorded chats. No tool runs.

    Exits with 1 if an action with effects would differ. Exits with 2 if it could not finish, had no
    turn to try, or the candidate failed.
    """
    options.use_agents(sources)
    try:
        with startup.opened():
            from agentstate.commands import rehearsal_reports, rehearsing

            options.check_agents()
            report = rehearsing.run(agent, org, tokens, parallel, rehearsing.Choices(**choices))
            rehearsal_reports.write(report, json_file, junit_file)
    except (Refused, StartupError) as error:
        click.echo(f"agentstate: {error}", err=True)
        sys.exit(UNFINISHED)
    sys.exit(1 if report.totals["in_actions"] else 0 if report.is_conclusive else UNFINISHED)
