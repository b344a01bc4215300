"""fixcore against its rivals and its floor. docs/performance.md has the results."""
