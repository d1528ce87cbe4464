"""`up --reload`. Each process loads the agents anew by itself, so none restarts: open pages stay
open, and a run that is at work goes on with the code that it has."""

import os
import threading
from collections.abc import Callable

VARIABLE = "AGENTSTATE_RELOAD"  # How the supervisor tells its children.


def enable() -> None:
    os.environ[VARIABLE] = "1"


def is_enabled() -> bool:
    return VARIABLE in os.environ


def follow(report: Callable[[str], None] | None) -> None:
    if is_enabled():
        threading.Thread(target=_watch, args=[report or (lambda news: None)], daemon=True).start()


def _watch(report: Callable[[str], None]) -> None:
    import watchfiles

    from agentstate.runtime.definitions import registry, sources

    while True:
        registry.agents()
        # Not what is below them, which may be a virtual environment or the database.
        folders = sources.folders()
        changes = watchfiles.watch(
            *folders, recursive=False, watch_filter=watchfiles.PythonFilter(), step=100
        )
        for _ in changes:
            try:
                report(f"Reloaded {', '.join(registry.reload())}.")
            except registry.AgentsError as error:
                report(f"{error} The agents from before keep serving.")
            if sources.folders() != folders:
                break
