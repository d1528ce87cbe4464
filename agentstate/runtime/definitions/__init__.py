"""What an engineer declares: agents and tools. It can be imported before Django is set up."""
