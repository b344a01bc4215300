"""The figures of docs/results.md: the bundled models, their rivals, and training on folders."""
