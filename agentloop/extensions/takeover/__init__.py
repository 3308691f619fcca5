"""A person answers in the agent's place."""
