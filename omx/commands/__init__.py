"""Holds a module for each command, which takes a request, returns a result and prints nothing.

A helper of one command begins with its name, as `watch_limits` does. The other modules are shared.
"""
