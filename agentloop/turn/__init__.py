"""One turn, and what records it."""
