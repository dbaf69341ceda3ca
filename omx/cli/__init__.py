"""Parses the command line and prints the results, with one short module for each command."""
