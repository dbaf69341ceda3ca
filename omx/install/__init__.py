"""Puts the skill, the stop word and the halt route into a client's files, and takes them out again."""
