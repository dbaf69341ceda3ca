"""A host's skill: rendered from its adapter, and installed where its clients look."""
