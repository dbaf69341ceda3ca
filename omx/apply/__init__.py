"""Carrying out a Plan. This is the only layer that changes a workspace."""
