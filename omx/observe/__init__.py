"""Reading a workspace into a Snapshot. Nothing here changes a file or creates a folder."""
