"""What chooses an agent's next step: a model, a function or a graph."""
