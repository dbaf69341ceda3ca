"""The off switch for coding-agent plugins. The Python API is `omx.api`."""

__version__ = "0.1.0"
