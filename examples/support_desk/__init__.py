"""A customer-support service on FastAPI and agentloop."""
