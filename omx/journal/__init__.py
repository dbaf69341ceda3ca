"""Keeps what each operation changed, so that undo can take it back."""
