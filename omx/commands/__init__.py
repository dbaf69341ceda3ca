"""Holds one module for each command. Each takes a request and returns a result, and prints nothing."""
