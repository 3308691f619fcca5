"""Real `serve` processes on one store, under faults and under load."""
