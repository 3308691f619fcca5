"""Calls that wait for an owner's approval."""
