"""The time and memory from an image file to its label."""
