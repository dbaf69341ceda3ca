"""Turns a snapshot and a request into a plan. Nothing here reads or writes a file."""
