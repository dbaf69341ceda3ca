"""Carries out a plan. This is the only layer that changes a project, or stops a process."""
