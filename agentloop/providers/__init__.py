"""Models: one protocol, a client for each kind of API, and one retry layer above them."""
