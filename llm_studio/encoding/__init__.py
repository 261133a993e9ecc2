"""Example -> token ids, last-answer labels, truncation."""
