"""From files, folders and arrays to pixels. Nothing here loads torch."""
