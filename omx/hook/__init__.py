"""The prompt hook, which answers a stop word with no model call, and its installer."""
