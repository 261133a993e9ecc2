"""The search for good settings: its space, its sampling and pruning with Optuna, and the confirmation of its winner."""
