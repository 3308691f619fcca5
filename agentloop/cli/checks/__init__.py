"""What `agentloop doctor` looks at, one subject to a file."""
