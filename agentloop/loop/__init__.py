"""From a stored message to its reply: lanes, ticks, turns and commands."""
