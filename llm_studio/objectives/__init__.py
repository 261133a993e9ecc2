"""Pure functions from answer scores to losses and metrics."""
