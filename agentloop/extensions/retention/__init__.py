"""Removes messages that are older than `retention_days`."""
