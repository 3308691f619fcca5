"""Cases of work that was attempted, patterns across them, and the bank of both that a turn consults."""
