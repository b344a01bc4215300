"""What a predictor is given: its options, and an image on its way to a backend."""
