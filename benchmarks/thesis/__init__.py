"""The thesis's experiments, rerun. docs/benchmarks.md has the results."""
