"""Reads projects and the machine into snapshots. Nothing here changes a file or creates a folder."""
