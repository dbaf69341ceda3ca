"""Turns what a command saw and did into results, and results into text."""
