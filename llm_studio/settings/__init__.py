"""The typed config, loading it, and sweeps."""
