"""Plumbing that knows nothing of fixations."""
