"""Real photos, from their labels alone, against dense networks."""
