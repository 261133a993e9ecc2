"""The front ends: the command line, the JSON API and the Wave pages."""
