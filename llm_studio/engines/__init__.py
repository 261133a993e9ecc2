"""The engines, which run an experiment on this machine or on a cluster."""
