"""Installs conda-forge's builds of the services into a cache folder."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from agentstate.embedded.folder import StartupError

# A data folder opens only with the major version of PostgreSQL that made it.
PACKAGES = ["postgresql 18.*", "pgvector >=0.8", "valkey-server 9.*"]
PREFIX = "postgresql18-valkey9"


def program(name: str) -> Path:
    cache = _cache_folder()
    if not (cache / PREFIX / "installed").exists():
        # As root, PostgreSQL runs as another user, who must be able to read its programs.
        umask = os.umask(0o022)
        try:
            _install(cache)
        except Exception as error:  # Rattler's errors share no base class.
            raise StartupError(
                f"Could not install PostgreSQL and Valkey from conda-forge into {cache} "
                f"({' '.join(str(error).split())}); try again, or set DATABASE_URL and REDIS_URL."
            ) from error
        finally:
            os.umask(umask)
    return cache / PREFIX / "bin" / name


def _cache_folder() -> Path:
    if chosen := os.environ.get("AGENTSTATE_CACHE"):
        return Path(chosen).expanduser().resolve()
    if os.geteuid() == 0:
        return Path("/var/cache/agentstate")
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "agentstate"


def _install(cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (cache / PREFIX / "installed").exists():
            shutil.rmtree(cache / PREFIX, ignore_errors=True)  # What an interrupted install left.
            asyncio.run(_download(cache))
            (cache / PREFIX / "installed").touch()


async def _download(cache: Path) -> None:
    import rattler  # Large, and needed once.

    print("First start: looking up PostgreSQL, pgvector and Valkey...", file=sys.stderr)
    records = await rattler.solve(
        ["conda-forge"],
        PACKAGES,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    size = sum(record.size or 0 for record in records) / 2**20
    print(f"Downloading {len(records)} packages ({size:.0f} MiB) to {cache}...", file=sys.stderr)
    await rattler.install(records, cache / PREFIX, cache_dir=cache / "packages")
    print("Installed.", file=sys.stderr)
