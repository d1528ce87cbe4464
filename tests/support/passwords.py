import os
from pathlib import Path


def current():
    """As a cloud's client would give a short-lived one."""
    return Path(os.environ["PASSWORD_FILE"]).read_text()
