"""What an agent's code can look up: memory, its track record, and past effects."""
