"""Naming a model, loading it, its adapters, and the hardware that it runs on."""
