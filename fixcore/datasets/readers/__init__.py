"""A reader for each format. Each gives records, and knows nothing of the photos that are there."""
