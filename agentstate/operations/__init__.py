"""What an operator does to an installation: install, back up, check, and grant SQL access."""
