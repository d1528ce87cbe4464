#!/usr/bin/env python
"""The `agentstate` command, which also runs Django's own (`makemigrations`, `shell`...)."""

from agentstate.cli import main

if __name__ == "__main__":
    main()
