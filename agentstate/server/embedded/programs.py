"""Installs conda-forge's builds of the services into a cache folder."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from agentstate.core.environment import cache_folder
from agentstate.core.refusals import StartupError

# A data folder opens only with the major version of PostgreSQL that made it.
PACKAGES = ["postgresql 18.*", "pgvector >=0.8", "valkey-server 9.*"]
PREFIX = "postgresql18-valkey9"


def program(name: str) -> Path:
    return installed(PREFIX, PACKAGES) / "bin" / name


def installed(name: str, packages: list[str]) -> Path:
    prefix = cache_folder() / name
    if not (prefix / "installed").exists():
        # As root, PostgreSQL runs as another user, who must be able to read its programs.
        umask = os.umask(0o022)
        try:
            _install(prefix, packages)
        except Exception as error:  # Rattler's errors share no base class.
            raise StartupError(
                f"Could not install from conda-forge into {prefix} "
                f"({' '.join(str(error).split())}); try again, or set DATABASE_URL and REDIS_URL."
            ) from error
        finally:
            os.umask(umask)
    return prefix


def _install(prefix: Path, packages: list[str]) -> None:
    cache = prefix.parent
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            shutil.rmtree(prefix, ignore_errors=True)  # What an interrupted install left.
            asyncio.run(_download(prefix, packages))
            (prefix / "installed").touch()


async def _download(prefix: Path, packages: list[str]) -> None:
    import rattler  # Large, and needed once.

    cache, names = prefix.parent, ", ".join(package.split()[0] for package in packages)
    print(f"First start: looking up {names} on conda-forge...", file=sys.stderr)
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    size = sum(record.size or 0 for record in records) / 2**20
    print(f"Downloading {len(records)} packages ({size:.0f} MiB) to {cache}...", file=sys.stderr)
    await rattler.install(records, prefix, cache_dir=cache / "packages")
    print("Installed.", file=sys.stderr)
