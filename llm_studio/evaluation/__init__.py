"""Held-out results and the verdict. Nothing here needs torch."""
