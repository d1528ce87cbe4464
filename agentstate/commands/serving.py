"""The processes of a production installation. Any number of each may run, on any machines."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from agentstate.commands import options
from agentstate.core.refusals import StartupError
from agentstate.server import processes, startup, supervisor

SHARED = ["DATABASE_URL", "REDIS_URL", "AGENTSTATE_SECRET_KEY", "AGENTSTATE_STORAGE"]


def _common(command: Callable[..., None]) -> Any:
    about = "Serve this process's Prometheus metrics here: on loopback, or with a token everywhere."
    metrics = click.option("--metrics-port", type=click.IntRange(1, 65535), help=about)
    return click.command()(options.agents(metrics(command)))


@_common
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
def web(host: str, port: int, **common: Any) -> None:
    """Serve the pages and the APIs."""
    with supervisor.listen(port, host) as listener, _ready("web", **common):
        processes.web(listener)


@_common
@click.option(
    "--runs",
    type=click.IntRange(1, 2000),
    default=processes.THREADS,
    show_default=True,
    help="How many runs it holds at once.",
)
def worker(runs: int, **common: Any) -> None:
    """Run agents. On SIGTERM it hands each run over at its next checkpoint."""
    with _ready("worker", **common):
        processes.worker(runs)


@_common
def scheduler(**common: Any) -> None:
    """Do what happens by the clock: wake runs, run schedules, enforce deadlines, seal, embed."""
    with _ready("scheduler", **common):
        processes.scheduler()


@contextmanager
def _ready(role: str, sources: tuple[str, ...], metrics_port: int | None) -> Iterator[None]:
    if unset := [name for name in SHARED if not os.environ.get(name)]:
        raise StartupError(f"Set {', '.join(unset)}: all processes must have the same.")
    options.use_agents(sources)
    os.environ.setdefault("AGENTSTATE_LOG_FORMAT", "json")
    with startup.opened(broker="unchecked", is_serving=True):
        from agentstate.server import monitoring

        options.check_agents()
        if metrics_port:
            try:
                monitoring.serve(metrics_port, with_backlog=role == "scheduler")
            except OSError as error:
                raise StartupError(f"Cannot use --metrics-port: {error.strerror}.") from error
        yield
