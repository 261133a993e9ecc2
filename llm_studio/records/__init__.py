"""Job folders, and the typed records in them. Nothing here needs torch."""
