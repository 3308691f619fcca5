"""Prompts that come back at a set time."""
