"""More prompts, written by a model from examples and a description, as in Self-Instruct (arXiv 2212.10560)."""
