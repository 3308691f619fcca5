"""Models: one protocol, three clients, and one retry layer above them."""
