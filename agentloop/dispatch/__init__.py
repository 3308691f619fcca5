"""Decides what runs when: lanes, slots, ticks, recovery and commands."""
