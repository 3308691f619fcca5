"""Moves the start of the live window, and writes what stands for the messages before it."""
