"""The thesis's experiments, rerun. docs/thesis.md has the results."""
