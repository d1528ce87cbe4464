"""The processes that `agentstate up` runs: the web server, workers and the sweeper."""

import logging
import os
import socket
import sys
import threading
import warnings

import django

THREADS = 64  # Runs mostly wait for a model or a tool, so a worker holds many.


def web(listener: str) -> None:
    import uvicorn

    config = uvicorn.Config(
        "agentstate.asgi:application",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,  # Event streams never end by themselves.
    )
    # Nor is it an error that they have to be cut when the server stops.
    server = uvicorn.Server(config)
    logging.getLogger("uvicorn.error").addFilter(lambda record: not server.should_exit)
    server.run([socket.socket(fileno=int(listener))])


def worker() -> None:
    from agentstate.celery import app
    from runtime import registry

    if any(agent.chosen_model for agent in registry.agents().values()):
        import runtime.asking  # noqa: F401  Slow to import: not on the first user's time.

    # Running as root is the operator's choice, and no pickled message is accepted.
    warnings.filterwarnings("ignore", "You're running the worker with superuser privileges")
    app.worker_main(
        [
            "--quiet",
            "worker",
            "--pool=threads",
            f"--concurrency={THREADS}",
            f"--hostname=worker-{os.getpid()}@%h",
            "--without-gossip",
            "--without-mingle",
            "--without-heartbeat",
        ]
    )


def sweeper() -> None:
    import agentstate.celery  # noqa: F401  Runs are woken through it.
    from agentstate.sweeper import sweep_forever

    sweep_forever()


def _exit_with_parent(pipe: int) -> None:
    """Only the supervisor holds the pipe's other end, so this read ends when it dies."""
    os.read(pipe, 1)
    os._exit(1)


if __name__ == "__main__":
    lifeline, name, *arguments = sys.argv[1:]
    threading.Thread(target=_exit_with_parent, args=[int(lifeline)], daemon=True).start()
    django.setup()
    match name:
        case "web":
            web(*arguments)
        case "worker":
            worker()
        case "sweeper":
            sweeper()
