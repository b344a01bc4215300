"""The routes of the thesis and of RAM: digits, Catch and small images, on which a model learns to look from rewards."""
