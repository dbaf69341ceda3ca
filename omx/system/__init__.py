"""Wraps files, locks, git, tmux and processes. Nothing here knows about modes."""
