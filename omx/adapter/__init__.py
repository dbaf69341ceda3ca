"""Defines what an adapter can say about a host or a client, and loads adapters."""
