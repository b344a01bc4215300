"""A user's images as training reads them, their splits, and batches."""
