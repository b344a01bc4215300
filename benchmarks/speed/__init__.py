"""fixcore against its rivals and its floor. docs/benchmarks.md has the results."""
