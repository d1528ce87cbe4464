import os
import shlex
from pathlib import Path

import click

from agentstate.core.refusals import Conflict, StartupError

TEMPLATES = Path(__file__).with_name("project")
# Not agents.py, which would hide the package of the OpenAI Agents SDK.
FILES = ["my_agents.py", "test_my_agents.py", "conftest.py", ".env", ".gitignore"]


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
def init(folder: Path) -> None:
    """Write a small project into FOLDER: an agent, its test and a .env."""
    if taken := [name for name in FILES[:-1] if os.path.lexists(folder / name)]:
        raise Conflict(
            f"{', '.join(taken)} would be overwritten, so nothing was written. "
            "Name a new folder: agentstate init FOLDER."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".env").touch(0o600)  # It will hold keys.
        for name in FILES:
            with (folder / name).open("a") as file:  # A .gitignore may be there already.
                template = (TEMPLATES / f"{name.lstrip('.')}.txt").read_text()
                file.write(f"\n{template}" if file.tell() else template)
    except OSError as error:
        raise StartupError(f"Cannot write to {folder}: {error.strerror}.") from error
    steps = [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]
    steps += ["agentstate up --reload", "pytest"]
    click.echo(f"Wrote {', '.join(FILES)}. Next:\n\n" + "".join(f"  {step}\n" for step in steps))
