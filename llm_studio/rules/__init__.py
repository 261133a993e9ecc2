"""Rules, checked on one answer at a time: by a pattern, a count, a parser or an LLM's yes or no."""
