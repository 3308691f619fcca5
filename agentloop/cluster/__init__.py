"""What only several workers on PostgreSQL need."""
