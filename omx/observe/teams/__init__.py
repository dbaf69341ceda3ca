"""Reads the hosts' teams, and proves which panes and processes are their workers."""
