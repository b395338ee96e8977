"""Pure functions from events to results, traces, history and progress."""
