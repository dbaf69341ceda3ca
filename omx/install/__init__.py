"""Edits a client's files to add or remove omx's skills and hooks. It never touches a host's state."""
