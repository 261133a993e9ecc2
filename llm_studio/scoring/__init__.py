"""Sequences -> log-probabilities: the scorer, its fast paths and its memory budget."""
