"""What a run tells the outside: open pages, other processes, traces and metrics."""
