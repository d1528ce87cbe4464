#!/usr/bin/env python
"""The `agentstate` command, which also runs Django's own (`makemigrations`, `shell`...)."""

from agentstate.commands.main import main

if __name__ == "__main__":
    main()
