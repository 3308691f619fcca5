"""Brings a nanobot folder over."""
