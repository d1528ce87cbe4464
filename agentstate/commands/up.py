import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import click

from agentstate.commands import options
from agentstate.core.refusals import StartupError
from agentstate.operations import installing
from agentstate.server import processes, reloading, startup, supervisor
from agentstate.server.embedded.folder import DataFolder
from agentstate.server.embedded.service import HOST


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@options.agents
@click.option("--workers", type=click.IntRange(0, 64), default=2, show_default=True)
@click.option("--demo", is_flag=True, help="Add the demo's agents and sign-ins.")
@click.option("--reload", is_flag=True, help="Take up changes to your agents as you save them.")
def up(port: int, sources: tuple[str, ...], workers: int, demo: bool, reload: bool) -> None:
    """Run the database, the web server, workers and the scheduler, until Ctrl-C."""
    supervisor.interrupt_on_termination()
    options.use_agents([*sources, *(["agentstate.demo.agents"] if demo else [])])
    url = os.environ.setdefault("AGENTSTATE_URL", local_url := f"http://{HOST}:{port}")
    folder = DataFolder.default()

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.enter_context(supervisor.sole_supervisor(folder))
        listener = stack.enter_context(supervisor.listen(port))
        folder.remember("url", lambda known: local_url)
        if os.environ.get("AGENTSTATE_METRICS_TOKEN"):  # Before Prometheus's client is imported.
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(_metrics_folder(folder))
        opened = stack.enter_context(startup.opened(folder, broker="checked", migrated=False))
        if reload:
            reloading.enable()
        processes.preload()
        try:
            sign_in = supervisor.in_child(partial(_set_up, folder, url, demo))
        except BrokenExecutor as error:
            raise StartupError(
                "Python crashed or was killed while it migrated the database or loaded your"
                " agents; set PYTHONFAULTHANDLER=1 to see where it crashes."
            ) from error
        greeting = f"\nagentstate is running at {url}\n\n{sign_in}"
        supervisor.supervise(
            listener=listener,
            workers=workers,
            services=opened.embedded,
            on_ready=lambda: click.echo(f"{greeting}Data is in {folder.path}. Ctrl-C stops it."),
        )


@contextmanager
def _metrics_folder(folder: DataFolder) -> Iterator[str]:
    """In memory. The processes map its files, and on a full disk a write to one is a SIGBUS."""

    def replace(left_by_a_kill: str | None) -> str:
        shutil.rmtree(left_by_a_kill or "", ignore_errors=True)
        return tempfile.mkdtemp(prefix="agentstate-metrics-", dir="/dev/shm")

    path = folder.remember("metrics", replace)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _set_up(folder: DataFolder, url: str, demo: bool) -> str:
    installing.migrate(is_serving=True)  # In the supervisor, its litter would be in every fork.
    options.check_agents()
    return _how_to_sign_in(folder, url, demo)


def _how_to_sign_in(folder: DataFolder, url: str, demo: bool) -> str:
    from agentstate.accounts import members
    from agentstate.demo.setup import prepare
    from agentstate.web.account.sign_in import first_admin_path

    if demo:
        sign_ins = prepare(password_for=lambda name: folder.secret(f"{name}_password")[:20])
        rows = [("Role", "Name", "Password"), *sign_ins]
        return "".join(f"  {role:<17}{name:<16}{word}\n" for role, name, word in rows) + "\n"
    if not members.has_admin():
        return f"Create the first admin with this one-time link:\n  {url}{first_admin_path()}\n\n"
    return ""
