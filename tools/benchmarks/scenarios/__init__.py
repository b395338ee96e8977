"""One module for each scenario, with a docstring and `run(bench)`. tools/bench finds them by itself."""
