"""Chat platforms on loopback, for their real SDKs to talk to. They refuse what the platforms refuse."""
