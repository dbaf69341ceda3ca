"""Sandboxes, stand-in workers and drivers for the real hosts."""
