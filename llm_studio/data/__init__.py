"""File -> table -> column mapping -> examples; the audit and the held-out split."""
